"""`ResolvedPlan`: a network with every size settled, as a value that can be saved, compared and built."""

from .diff import Change, PlanDiff
from .plan import ResolvedPlan

__all__ = ["Change", "PlanDiff", "ResolvedPlan"]
