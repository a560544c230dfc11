"""Where released pickles look for these."""

from hndl.torch.probe.statistics import Reading

__all__ = ["Reading"]
