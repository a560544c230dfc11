"""Where released pickles look for these."""

from hndl.pretrained.backends.providers import Provided, Run

__all__ = ["Provided", "Run"]
