"""Sizes that may vary, the conditions on them, and the shape pattern language."""

from .dim import Dim, Size, Undecidable, decide, evaluate, names_in, same, simplest
from .text import PublicSize, Shape, axis_letter, axis_noun, format_shape, parse_size, public, shown_shape

__all__ = [
    "Dim",
    "PublicSize",
    "Shape",
    "Size",
    "Undecidable",
    "axis_letter",
    "axis_noun",
    "decide",
    "evaluate",
    "format_shape",
    "names_in",
    "parse_size",
    "public",
    "same",
    "shown_shape",
    "simplest",
]
