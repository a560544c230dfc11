"""What one forward pass shows about a layer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

PROJECTION = "projection"
DECONVOLUTION = "deconvolution"

Labels = Callable[[], torch.Tensor]
"""Gives a tensor shaped like some activation, which holds for each element the row of the weight that made it."""


class Part(NamedTuple):
    """One of the tensors that a concatenation joins."""

    size: int
    """Along the axis on which they are joined."""
    after: int
    """As in `Use`."""
    inputs: frozenset[int]
    """The positions of the module's inputs that reach it."""


@dataclass(eq=False)
class Use:
    """The first use of a layer's weight, or of some of its rows."""

    position: int
    """How many uses came earlier."""
    after: int
    """The uses whose results reach this one, as a set of bits by `position`."""
    operation: str = ""
    """`PROJECTION` for a matrix product or a convolution, `DECONVOLUTION`, or nothing for any other."""
    is_added: bool = False
    """Whether it is added or joined to the data, as a class token is."""
    is_buffer: bool = False
    transposed: bool = False
    gain: float = 1.0
    """The weight is multiplied by this before it is used, as in an equalized layer."""
    offset: float = 0.0
    """This is added to the weight before it is used, as in a zero-centred norm."""
    marks: set[str] = field(default_factory=set)
    """What tells it from a parallel layer: the input that it reads, its activation, its place in a concatenation."""
    settings: dict[str, object] = field(default_factory=dict)
    """What changes its result but not its tensors, such as `stride`."""
    roles: dict[str, list[Labels]] = field(default_factory=dict)
    """For each role that some of its result plays, the rows that this comes from."""
    parts: tuple[Part, ...] = ()
    """If the features that it reads were concatenated, their parts in order."""
    alive: int = 0
    """The fewest activations that were alive since the use before. Inside a residual branch, it is at least 2."""
    is_cut: bool = False
    """Whether its roles may each have only a part of the weight's rows."""

    def rows(self, role: str) -> torch.Tensor:
        return torch.cat([labels().unique() for labels in self.roles[role]]).unique().long()
