"""Where released pickles look for these."""

from hndl.tracing.taps import Taps
from hndl.tracing.taps import _TapHook as _Hook
from hndl.tracing.taps import _TapState as _Pass

__all__ = ["Taps", "_Hook", "_Pass"]
