"""Write a plan as Python source that needs PyTorch, and not HNDL."""

from .program import to_python_source

__all__ = ["to_python_source"]
