"""Work out every size of a `Graph`, remembering why each is what it is."""

from .results import Analysis, Node, Port
from .solve import Solution, solve

__all__ = ["Analysis", "Node", "Port", "Solution", "solve"]
