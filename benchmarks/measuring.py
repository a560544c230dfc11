"""Measure a candidate and its baseline side by side."""

from __future__ import annotations

import gc
import itertools
import os
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

CPU = torch.device("cpu")
Work = Callable[[], Any]


class Pair(NamedTuple):
    """Two ways to do the same work."""

    candidate: Work
    baseline: Work


class Result(NamedTuple):
    """`ratio` is the candidate's cost over the baseline's, and meets `target` when it is no larger."""

    work: str
    baseline: str
    target: float | None
    ratio: float
    costs: tuple[float, float]
    unit: str = "s"


def clock(device: torch.device = CPU) -> float:
    """CPU seconds, with those of finished subprocesses; on an accelerator, the time once it has caught up.

    Windows gets the time too, since it counts CPU time in steps of 16 ms and keeps none for finished subprocesses.
    """
    if device.type != "cpu":
        getattr(torch, device.type).synchronize()
        return time.perf_counter()
    if sys.platform == "win32":
        return time.perf_counter()
    import resource

    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(
    pair: Pair, rounds: int, device: torch.device = CPU, calls: int = 1, collect_first: bool = False
) -> tuple[float, tuple[float, float]]:
    """The median of the rounds' ratios, and each side's median time. The sides take turns at going first.

    With `collect_first`, garbage is collected before each timed run, so that a run pays only for its own.
    """
    for work in pair:
        work()
    gc.collect()
    times: tuple[list[float], list[float]] = ([], [])
    for number in range(rounds):
        for side in (number % 2, 1 - number % 2):
            if collect_first:
                gc.collect()
            start = clock(device)
            for _ in range(calls):
                pair[side]()
            times[side].append((clock(device) - start) / calls)
    ratio = statistics.median(ours / theirs for ours, theirs in zip(*times))
    return ratio, (statistics.median(times[0]), statistics.median(times[1]))


def mean_times(pair: Pair, rounds: int) -> tuple[float, float]:
    """Each side's mean time over an unbroken row of its own runs.

    A full garbage collection is rare and slow. A median would leave it out, and if the sides took turns, one would pay
    for the other's garbage.
    """
    means = []
    for work in pair:
        work()
        gc.collect()
        start = clock()
        for _ in range(rounds):
            work()
        means.append((clock() - start) / rounds)
    return means[0], means[1]


def timed_run_after_run(pair: Pair, rounds: int) -> tuple[float, tuple[float, float]]:
    """The ratio of the mean times, for a baseline that is a tenth of the candidate's size."""

    # Ten small runs leave as much garbage as a large one, so both sides meet Python's rare full collections.
    def ten_small_runs() -> None:
        for _ in range(10):
            pair.baseline()

    large, ten = mean_times(Pair(pair.candidate, ten_small_runs), rounds)
    return 10 * large / ten, (large, ten / 10)


def weighed(pair: Pair, peak: Callable[[Work], int]) -> tuple[float, tuple[float, float], str]:
    ours, theirs = map(peak, pair)
    return ours / theirs, (ours, theirs), "B"


def python_peak(work: Work) -> int:
    """The most bytes that Python's allocator held for `work` at once."""
    gc.collect()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def tensor_peak(work: Work, device: torch.device) -> int:
    """The most bytes that PyTorch's allocator held for `work` at once."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler prints between the rows
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorder:
        work()
    recorded: Any = recorder.profiler
    changes = sorted((e.start_ns(), e.nbytes()) for e in recorded.kineto_results.events() if e.name() == "[memory]")
    return max(itertools.accumulate(size for _, size in changes))
