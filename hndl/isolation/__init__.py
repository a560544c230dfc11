"""Keep HNDL's work from changing what the process shares: random generators, warning filters and PyTorch's settings.

A widget, the editor and a training cell run on different threads. Saving a setting and putting it back is not safe
there: it takes back what another thread did meanwhile, and two that overlap leave the wrong value for good.
"""
