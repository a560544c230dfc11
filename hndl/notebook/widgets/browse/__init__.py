"""`browse`: choose a checkpoint, its layers and its readout, and get the cell."""

from .widget import Browser, browse

__all__ = ["Browser", "browse"]
