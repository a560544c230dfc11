"""`compare`. `contenders` reads what is compared, and `differences` and `latency` each find one thing about it."""

from .comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
