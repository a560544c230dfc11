"""How each of PyTorch's functions is written in a config. A rule gets the translator and one recorded operation.

A rule need not refuse every unusual argument: each step's result is compared with the recorded one afterwards.
"""

from ..translator import Rule
from . import (
    arithmetic,
    attention,
    formulas,
    indexing,
    layers,
    moving,
    normalization,
    products,
    randomness,
    recurrence,
    resizing,
    writes,
)

_FAMILIES = (
    arithmetic,
    attention,
    formulas,
    indexing,
    layers,
    moving,
    normalization,
    products,
    randomness,
    recurrence,
    resizing,
    writes,
)
RULES: dict[str, Rule] = {name: rule for family in _FAMILIES for name, rule in family.RULES.items()}
