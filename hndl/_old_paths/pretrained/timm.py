"""Where released pickles look for these."""

from hndl.pretrained.backends.timm import Run, Timm

__all__ = ["Run", "Timm"]
