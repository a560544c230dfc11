"""Where released pickles look for these."""

from hndl.torch.probe.findings import Finding

__all__ = ["Finding"]
