"""One family of faults a file. `benchmarks/probe_training.py` holds their limits against real training."""
