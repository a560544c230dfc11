"""A figure's colours and type. Lengths are in CSS pixels, so the titles' 12 are 9 points in print."""

from __future__ import annotations

import unicodedata
from typing import NamedTuple

from .kinds import Kind

INK = "#16191d"
SOFT_INK = "#454c55"
WIRE = "#333940"
ERROR = "#c01818"
WHITE = "#ffffff"
FRAME_LINE = "#8b939d"
FRAME_FILLS = ("#f5f6f8", WHITE)
"""Frames inside each other take turns."""

FILLS: dict[Kind, str] = {
    "other": WHITE,
    "activation": "#fdf1bd",
    "normalization": "#c7edc6",
    "spatial": "#f8c9cd",
    "convolution": "#a3ccf2",
    "sequence": "#eeac66",
    "linear": "#b3a2e2",
}
"""From light to dark, in steps of about 5 in CIE lightness, so that they stay apart when printed in grey."""

STACK_OFFSET = 3
"""A repeated box has another behind it, this far down and to the right."""

FONT_FAMILY = "Arial, Helvetica, 'Liberation Sans', 'DejaVu Sans', sans-serif"

# In ems, rounded up: the wider of Arial and DejaVu Sans, which is among the widest fonts that stand in for it.
_WIDTHS = {
    0.3: "'Iijl",
    0.35: " ,./:;\\|·",
    0.4: "()-[]ft",
    0.45: "!r",
    0.5: '"*J`',
    0.55: "csz",
    0.6: "?L_kvxy–†‡§",
    0.65: "$0123456789FTabdeghnopqu{}¶",
    0.7: "ABEKPSVXYZ",
    0.75: "CNRU",
    0.8: "&DGHOQ",
    0.85: "#+<=>^w~×−↑",
    0.9: "M",
}
_WIDTH_OF = {character: width for width, characters in _WIDTHS.items() for character in characters}
_WIDEST_LETTER = 1.1
_WIDEST_SYMBOL = 1.4
_BOLD_FACTOR = 1.15


class Font(NamedTuple):
    size: float
    colour: str = INK
    is_bold: bool = False
    is_italic: bool = False

    @property
    def line_height(self) -> float:
        return self.size + 2

    def width(self, text: str) -> float:
        """The room that a text needs in any common sans-serif font."""
        ems = sum(map(_ems, text))
        return ems * self.size * (_BOLD_FACTOR if self.is_bold else 1)


def _ems(character: str) -> float:
    if character in _WIDTH_OF:
        return _WIDTH_OF[character]
    if unicodedata.combining(character):
        return 0
    return _WIDEST_SYMBOL if unicodedata.category(character) == "So" else _WIDEST_LETTER


TITLE = Font(12)
DETAIL = Font(10)
SHAPE = Font(10, SOFT_INK)
NAME = Font(10, SOFT_INK, is_italic=True)
HEADING = Font(10, SOFT_INK, is_bold=True)
COUNT = Font(12, is_bold=True)


class Text(NamedTuple):
    """One line."""

    text: str
    font: Font

    @property
    def width(self) -> float:
        return self.font.width(self.text)

    @property
    def height(self) -> float:
        return self.font.line_height
