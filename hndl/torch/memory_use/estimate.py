"""`Memory`: what `plan.memory()` and `trace.memory()` give."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...errors import HNDLError
from ...render.numbers import size as size_text
from ...values import FrozenDict, brief
from ..runtime.free_axes import format_sizes
from .settings import Settings
from .step import Usage, needs_several_examples

_LARGEST_BATCH = 2**40


class Steps(NamedTuple):
    """One module's step, at any sizes."""

    usage_at: Callable[[Mapping[str, int]], Usage]
    batch: str | None
    """The name of the batch axis, if that is free."""
    allows: Callable[[Mapping[str, int]], bool] = lambda sizes: True


@dataclass(frozen=True, repr=False)
class Memory:
    """The memory that one step takes, in bytes.

    >>> from hndl import resolve
    >>> memory = resolve("linear(1000); relu(); linear(10)", input_shape=("B", 1000)).memory(B=64)
    >>> memory.weights, memory.gradients
    (4044040, 4044040)

    Attributes:
        peak: The most that is held at once. It is not the sum of the others, which are not all held together.
        weights: Parameters and buffers. A shared one counts once.
        gradients: Those of the parameters that train.
        optimizer: Its state, such as Adam's two averages.
        activations: The most that the forward pass holds beside the weights, with its inputs.
        sizes: The size of each free axis.
        device: `"cpu"` or `"cuda"`, whose kernels were assumed.
    """

    peak: int
    weights: int
    gradients: int
    optimizer: int
    activations: int
    sizes: Mapping[str, int]
    device: str
    _task: str
    _steps: Steps | None = field(default=None, compare=False)

    def largest_batch(self, bytes: float) -> int:
        """The largest batch whose peak is at most so many bytes, or 0 if none is. It simulates a few more steps.

        >>> from hndl import resolve
        >>> resolve("linear(256)", input_shape=("B", 256)).memory(optimizer=None).largest_batch(2**20)
        383
        """
        if isinstance(bytes, bool) or not isinstance(bytes, numbers.Real) or not 0 <= bytes < math.inf:
            remedy = "give a number of bytes, such as 24 * 2**30 for 24 GiB"
            raise HNDLError("E_ARGUMENT", f"the memory to fit cannot be {brief(bytes)}", help=remedy)
        if self._steps is None or self._steps.batch is None:
            remedy = 'name the batch in the input\'s shape, as in ("B", 3, 224, 224)'
            raise HNDLError("E_ARGUMENT", "this estimate has no free batch axis", help=remedy)
        if self.weights + self.gradients + self.optimizer > bytes:
            return 0
        return _largest_batch(self._steps, self._steps.batch, self, bytes)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_steps": None}  # which holds the module

    def __repr__(self) -> str:
        place = f", at {format_sizes(self.sizes)}" if self.sizes else ""
        lines = [f"Memory for {self._task}{place}"]
        for name in ("weights", "gradients", "optimizer", "activations", "peak"):
            lines.append(f"  {name:<12}{size_text(getattr(self, name)):>9}")
        return "\n".join(lines)


def estimate(steps: Steps, sizes: Mapping[str, int], settings: Settings, given: Collection[str]) -> Memory:
    """Simulate a step at `sizes`. A batch that is not among the `given` axes becomes 2 if 1 cannot train."""
    try:
        usage = steps.usage_at(sizes)
    except HNDLError as error:
        if not needs_several_examples(error) or steps.batch is None or steps.batch in given:
            raise
        sizes = {**sizes, steps.batch: 2}
        usage = steps.usage_at(sizes)
    return Memory(**usage._asdict(), sizes=FrozenDict(sizes), device=settings.device, _task=str(settings), _steps=steps)


def _largest_batch(steps: Steps, batch: str, known: Memory, limit: float) -> int:
    """The peak grows about in a line, so each guess is where the line through the last two meets the limit."""

    def allows(size: int) -> bool:
        return steps.allows({**known.sizes, batch: size})

    peaks = [(known.sizes[batch], known.peak)]
    fits = 0
    too_large = _LARGEST_BATCH
    while True:
        size, peak = peaks[-1]
        if peak <= limit:
            fits = size
        else:
            too_large = size
        size = _allowed_near(_guess(peaks, limit, fits, too_large), range(fits + 1, too_large), allows)
        if not size:
            return fits
        try:
            peaks.append((size, steps.usage_at({**known.sizes, batch: size}).peak))
        except HNDLError as error:
            if needs_several_examples(error):
                return 0
            raise


def _guess(peaks: list[tuple[int, int]], limit: float, fits: int, too_large: int) -> int:
    size, peak = peaks[-1]
    earlier_size, earlier_peak = peaks[-2] if len(peaks) > 1 else (0, 0)
    slope = (peak - earlier_peak) / (size - earlier_size)
    if slope > 0:
        guess = math.floor(size + (limit - peak) / slope)
        if fits <= guess <= too_large:
            return guess
    return min(64 * max(fits, 1), (fits + too_large) // 2) if fits else too_large // 2


def _allowed_near(guess: int, open_sizes: range, allows: Callable[[int], bool]) -> int:
    """The size among those still open that is nearest to the guess and meets the conditions, or else 0."""
    guess = min(max(guess, open_sizes.start), open_sizes.stop - 1)
    for distance in range(min(len(open_sizes), 4096)):
        for size in (guess - distance, guess + distance):
            if size in open_sizes and allows(size):
                return size
    return 0
