"""Remedies for a calculation that gives a float where an integer is needed."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import NamedTuple

from ...text import shorten

_TRUE_DIVISION = re.compile(r"(?<!/)/(?!/)")


class Calculation(NamedTuple):
    """How an argument came to be a float."""

    cause: tuple[str, float] | None
    """The text and value of an operand that would still be a float, or be another number, if `/` were `//`."""
    repeated: bool
    """Whether it is in a loop or a block, where the same text gives other values too."""


def integer_remedy(text: str, value: float, calculation: Calculation) -> tuple[str, str | None]:
    """Help, and text to put in the argument's place if there is any that keeps its meaning."""
    if not calculation.cause:
        if _TRUE_DIVISION.search(text):
            better = _TRUE_DIVISION.sub("//", text)
            return f"write {shorten(better)}", better
        return "a negative power gives a float; divide with // instead", None

    operand, number = calculation.cause
    if operand == text:
        return f"make {shorten(text)} an integer where it is set: use no float there, and divide with //", None
    ratio = Fraction(number).limit_denominator(1000)
    example = f"n * {ratio.numerator}"
    if ratio.denominator > 1:
        example += f" // {ratio.denominator}"
    cause = f"{shorten(operand, 30)} is a float, and so is any result of it, even with //"
    remedy = f"{cause}; to scale n by {number:g} in integers, write {example}"
    exact = value.is_integer() and not calculation.repeated
    return remedy, str(int(value)) if exact else None
