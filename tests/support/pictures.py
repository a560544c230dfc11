"""What an SVG file must be for any program to draw it."""

import re
from xml.etree import ElementTree


def assert_plainly_painted(text):
    """Check that attributes alone give each shape and text its colours, and return those."""
    colours = set()

    def visit(element, inherited):
        tag = element.tag.partition("}")[2]
        assert tag in ("svg", "g", "rect", "path", "text") and not {"style", "class"} & set(element.attrib), (
            element.attrib
        )
        paint = {**inherited, **element.attrib}
        if tag not in ("svg", "g"):
            assert all(re.fullmatch("#[0-9a-f]{6}|none", paint[name]) for name in ("fill", "stroke"))
            colours.update((paint["fill"], paint["stroke"]))
        for child in element:
            visit(child, paint)

    visit(ElementTree.fromstring(text), {})
    return colours
