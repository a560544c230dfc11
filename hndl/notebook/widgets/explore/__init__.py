"""`explore`: change a network's constants and sizes, and watch its shapes and costs."""

from .entry import explore

__all__ = ["explore"]
