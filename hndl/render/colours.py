"""The colour of each kind of operation. style.css has a class for each, and a test holds the two together."""

from __future__ import annotations

COLOURS = {
    "blue": "#3b82f6",
    "violet": "#8b5cf6",
    "orange": "#f97316",
    "green": "#22a55e",
    "yellow": "#d9a400",
    "teal": "#14b8a6",
    "pink": "#ec4899",
    "grey": "#8a8f98",
    "red": "#ef4444",
}

_BY_CATEGORY = {
    "convolution": "blue",
    "vision": "blue",
    "core": "violet",
    "memory": "violet",
    "sequence": "orange",
    "normalization": "green",
    "activation": "yellow",
    "spatial": "teal",
    "pretrained": "pink",
    "custom": "pink",
}


def colour_of(category: str) -> str:
    """The name of the colour for an operator's category."""
    return _BY_CATEGORY.get(category, "grey")
