"""Time a forward pass of each network. They take turns, so that a busy moment costs them all alike."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...torch.freezing import in_eval_mode
from ...tracing.tensors import first_tensor
from .contenders import Contender

_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 50
_SECONDS_EACH = 0.3


def latencies(contenders: Sequence[Contender], batch_size: int) -> list[float | None]:
    """The median seconds in eval mode, after one pass to warm up. A module on the meta device has `None`."""
    runnables = [contender.runnable(batch_size) for contender in contenders]
    with contextlib.ExitStack() as stack, torch.no_grad():
        times: dict[Callable[[], Any], list[float]] = {}
        for module, work in filter(None, runnables):
            stack.enter_context(in_eval_mode(module))
            _seconds(work)
            times[work] = []
        deadline = time.perf_counter() + _SECONDS_EACH * len(times)
        for number in range(_MOST_ROUNDS):
            if number >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
                break
            for work, found in times.items():
                found.append(_seconds(work))
    return [statistics.median(times[each[1]]) if each else None for each in runnables]


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    result = first_tensor(work())
    if result is not None and result.device.type == "cuda":
        torch.cuda.synchronize(result.device)
    elif result is not None and result.device.type == "mps":
        torch.mps.synchronize()
    return time.perf_counter() - start
