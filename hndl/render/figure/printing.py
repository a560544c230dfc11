"""Turn a figure's SVG into a PDF or a PNG.

Typst's compiler does both. It comes as a wheel for every common system, needs no system library, embeds the fonts that
it uses, and keeps text as text.
"""

from __future__ import annotations

import math
import struct
import zlib
from typing import Literal
from xml.etree import ElementTree

_PIXELS_PER_INCH = 96
_POINTS_PER_INCH = 72
_PRINT_RESOLUTION = 300
_MOST_PIXELS = 40_000_000
_LONGEST_SIDE = 16_000
"""In pixels. Many programs cannot open a longer picture."""
_LONGEST_PAGE = 200
"""In inches, as far as Acrobat goes."""
_HEADER_END = 33
"""A PNG starts with 8 bytes of signature and a header chunk of 25."""

# The figure comes in as data, so nothing of the user's is ever read as Typst's markup.
_DOCUMENT = b"""
#let length(name) = float(sys.inputs.at(name)) * 1pt
#set document(date: none)
#set page(width: length("width"), height: length("height"), margin: 0pt, fill: white)
#place(image(bytes(sys.inputs.svg), format: "svg", width: 100%, height: 100%))
"""


def to_pdf(svg: str) -> bytes:
    """One page of the figure's own size. It raises `ImportError` without the package `typst`."""
    width, height = _inches(svg)
    scale = min(1, _LONGEST_PAGE / max(width, height))
    return _compile(svg, "pdf", width * scale, height * scale)


def to_png(svg: str) -> bytes:
    """At 300 dots per inch, or fewer where that would make too large a picture."""
    width, height = _inches(svg)
    resolution = min(_PRINT_RESOLUTION, _LONGEST_SIDE / max(width, height), math.sqrt(_MOST_PIXELS / (width * height)))
    dots_per_inch = math.floor(resolution)
    return _with_resolution(_compile(svg, "png", width, height, dots_per_inch), dots_per_inch)


def _with_resolution(png: bytes, dots_per_inch: int) -> bytes:
    """Add the chunk that tells a word processor the picture's size on paper, which Typst leaves out."""
    dots_per_metre = round(dots_per_inch / 0.0254)
    fields = struct.pack(">IIB", dots_per_metre, dots_per_metre, 1)
    chunk = struct.pack(">I", len(fields)) + b"pHYs" + fields + struct.pack(">I", zlib.crc32(b"pHYs" + fields))
    return png[:_HEADER_END] + chunk + png[_HEADER_END:]


def _inches(svg: str) -> tuple[float, float]:
    root = ElementTree.fromstring(svg)
    return int(root.attrib["width"]) / _PIXELS_PER_INCH, int(root.attrib["height"]) / _PIXELS_PER_INCH


def _compile(
    svg: str, format: Literal["pdf", "png"], width: float, height: float, resolution: int | None = None
) -> bytes:
    import typst

    inputs = {"svg": svg, "width": str(width * _POINTS_PER_INCH), "height": str(height * _POINTS_PER_INCH)}
    result = typst.compile(_DOCUMENT, format=format, ppi=resolution, sys_inputs=inputs)
    assert isinstance(result, bytes)  # it is a list only for several pages
    return result
