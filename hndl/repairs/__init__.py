"""Try likely remedies on a copy of the network, and offer only those that work."""

from .search import FixSearch
from .trials import Trials

__all__ = ["Trials", "FixSearch"]
