"""Find the line of the user's code that is running."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType

import torch

from .flow import Place

_LIBRARY_FOLDERS = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)


@functools.lru_cache(maxsize=4096)
def is_library_file(file: str) -> bool:
    """Whether it is part of PyTorch or of HNDL."""
    return file.startswith(_LIBRARY_FOLDERS)


def current_place(outermost: FrameType | None) -> Place | None:
    """The innermost line of the user's that was reached from the frame `outermost`, if there is one."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not outermost:
        code = frame.f_code
        if not is_library_file(code.co_filename):
            return Place(code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
    return None
