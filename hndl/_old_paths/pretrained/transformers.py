"""Where released pickles look for these."""

from hndl.pretrained.backends.transformers import Run, Transformers

__all__ = ["Run", "Transformers"]
