"""Run deeply nested calls without crossing a boundary of the interpreter's stack.

Since 3.11, CPython keeps frames in chunks of 16 KiB, and maps and unmaps one each time that a call crosses into it.
A config's blocks nest deeply enough to do that hundreds of times, which can double the time that it takes to run.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SLOTS = 2**14
"""A frame of 128 KiB gets a chunk of twice that size, and the calls inside it use the rest."""


def with_stack_room(function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
    return function(*args, **kwargs)


with_stack_room.__code__ = with_stack_room.__code__.replace(co_stacksize=_SLOTS)
