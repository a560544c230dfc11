"""A fault that `probe` reports."""

from __future__ import annotations

from typing import Literal, NamedTuple

Kind = Literal[
    "nan",
    "infinity",
    "constant",
    "unscaled",
    "labels",
    "symmetric",
    "exploding",
    "vanishing",
    "dead",
    "saturated",
    "linear",
    "dropout",
    "batch_norm",
    "leak",
    "frozen",
    "detached",
    "unused",
    "loss",
]


class Finding(NamedTuple):
    """`at` is the id of a reading, or `None` for the loss or the whole model. `help` is the remedy."""

    kind: Kind
    at: str | None
    message: str
    help: str
