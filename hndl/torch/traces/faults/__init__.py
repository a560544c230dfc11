"""Find the cause of a module's failure in the shapes and dtypes of the operation that failed.

A check takes an `Operation` and gives a `Fault`, or `None`. Those of `layers` also run before each operation on the
meta device, so they must never refuse what the CPU accepts. The others only explain an error that PyTorch raised.
"""
