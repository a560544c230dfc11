"""The input's shape, as it is assigned in Python or typed into the page."""

from __future__ import annotations

import re
from numbers import Integral

from ....errors import HNDLError
from ....limits import Limits
from ....values import brief
from .tree import Sizes


def checked_sizes(shape: object) -> Sizes:
    """The sizes after the batch."""
    sizes = list(shape) if isinstance(shape, tuple | list) else []
    if not (2 <= len(sizes) <= 5 and sizes[0] == "B" and all(map(_is_size, sizes))):
        remedy = 'write "B" and then 1 to 4 positive sizes, as in ("B", 3, 224, 224)'
        raise HNDLError("E_ARGUMENT", f"{brief(shape)} is not an input's shape", help=remedy)
    return tuple(size if isinstance(size, str) else int(size) for size in sizes[1:])


def _is_size(size: object) -> bool:
    if isinstance(size, Integral) and not isinstance(size, bool):
        return 0 < int(size) <= Limits().max_dimension
    return isinstance(size, str)


def parse_shape(text: str, now: Sizes | None) -> tuple[int | str, ...]:
    """`3, 320, 256` or `[B, 3, 320, 256]`. Where the input is `now` an image, also `320x256` or `320`."""
    text = re.sub(r"(?<=[\d\s])[xX](?=[\d\s])", " ", text)
    words = re.findall(r"[^\s,×*()\[\]]+", text)
    if words[:1] == ["B"]:
        del words[0]
    sizes = [int(word) if re.fullmatch(r"-?[0-9]{1,18}", word) else word for word in words]
    if now and len(now) >= 3 and len(sizes) in (1, 2):
        return ("B", *now[:-2], sizes[0], sizes[-1])
    return ("B", *sizes)
