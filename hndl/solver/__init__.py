"""Work out every size of a `Graph`, remembering why each is what it is."""

from pathlib import Path as _Path

from .nodes import Node, Port
from .sizes_so_far import GrowingSolver
from .solve import Solution, solve

__all__ = ["GrowingSolver", "Node", "Port", "Solution", "solve"]

# Released pickles name modules that have moved since.
__path__.append(str(_Path(__file__).parents[1] / "_old_paths" / "solver"))
