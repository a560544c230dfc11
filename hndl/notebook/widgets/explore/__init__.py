"""`explore`: move a network's constants and sizes, and watch its shapes and costs."""

from .widget import explore

__all__ = ["explore"]
