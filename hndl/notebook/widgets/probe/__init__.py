"""`probe`: what a real batch does inside a model, and what would keep the model from training."""

from .widget import probe

__all__ = ["probe"]
