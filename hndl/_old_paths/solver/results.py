"""Where released pickles look for these."""

from hndl.plan.analysis import Analysis
from hndl.solver.nodes import Node, Port

__all__ = ["Analysis", "Node", "Port"]
