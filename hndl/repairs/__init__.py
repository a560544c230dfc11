"""Try likely remedies on a copy of the network, and offer only those that work."""

from .trials import Trials
from .workshop import Workshop

__all__ = ["Trials", "Workshop"]
