"""HNDL in IPython and Jupyter. `%load_ext hndl` adds `%%hndl` and `%hndl`."""

from .magic import load_ipython_extension

__all__ = ["load_ipython_extension"]
