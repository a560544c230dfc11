"""Run a network in training mode with nothing left to chance, so that two networks can be compared."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch._ops import OpOverload

from ...isolation.modes import DispatchMode
from ...isolation.randomness import own_randomness
from ...isolation.silence import warnings_ignored

aten = torch.ops.aten

_ALMOST_ONE = 1 - 2**-16

_FILLINGS = {
    **dict.fromkeys((aten.bernoulli, aten.bernoulli_), 1.0),
    **dict.fromkeys((aten.rand, aten.rand_like), _ALMOST_ONE),
    **dict.fromkeys((aten.randn, aten.randn_like), 0.5),
}


class FixedDraws(DispatchMode):
    """Makes every dropout keep all of its values, and still scale them. A missing or different rate then shows.

    A seed would not do: which value gets which draw depends on how a tensor lies in memory.
    """

    def __init__(self) -> None:
        super().__init__()
        self.count = 0
        """How many operations have drawn random numbers."""

    def __torch_dispatch__(self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in getattr(func, "tags", ()) or _drops_nothing(func, args, kwargs):
            return func(*args, **kwargs)
        self.count += 1
        if func.overloadpacket is aten.bernoulli_:
            return args[0].fill_(1)
        result = func(*args, **kwargs)
        filling = _FILLINGS.get(func.overloadpacket)
        return result if filling is None else result.fill_(filling)


def _drops_nothing(func: OpOverload, args: Any, kwargs: Any) -> bool:
    """A fused attention or recurrent kernel counts as random whatever its rate of dropout is."""
    declared = func._schema.arguments
    given = {each.name: each.default_value for each in declared} | dict(zip((each.name for each in declared), args))
    given |= kwargs
    return given.get("dropout_p", given.get("dropout")) == 0 or given.get("train") is False


@contextlib.contextmanager
def repeatable() -> Iterator[FixedDraws]:
    """Inside, a run gives the same result each time, and leaves the random state of the process as it was."""
    numpy = sys.modules.get("numpy")
    python_state = random.getstate()
    numpy_state = numpy.random.get_state() if numpy else None
    before = foreign_random_state()
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            warnings_ignored(),
            own_randomness(0),
            FixedDraws() as draws,
        ):
            yield draws
    finally:
        if foreign_random_state() != before:  # otherwise leave them alone: another thread may be about to draw
            random.setstate(python_state)
            if numpy:
                numpy.random.set_state(numpy_state)


def foreign_random_state() -> object:
    """It changes whenever Python's or NumPy's global generator is drawn from."""
    numpy = sys.modules.get("numpy")
    python_state = hash(random.getstate())
    if numpy is None:
        return python_state
    _, keys, position, *_ = numpy.random.get_state()
    return python_state, int(keys[0]), position
