"""`ResolvedPlan`: a network with every size settled, as a value that can be saved, compared and built."""

from .analysis import Analysis
from .diff import Change, PlanDiff
from .plan import ResolvedPlan

__all__ = ["Analysis", "Change", "PlanDiff", "ResolvedPlan"]
