"""Be called back as each row of a traced module runs, whether that is a layer or a function."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import torch
from torch import nn

from ...description import NodeInfo
from ...tracing.functions import FunctionCall, FunctionWatcher
from ...tracing.recorder import ModuleCall, Recorder, hookable_modules

_PASS = "<pass>"


class Site(NamedTuple):
    """What tells a call from all others in a pass, so that it can be found again in the next."""

    path: str
    call: int
    """Which call of the module at `path`, counted from 1."""
    function: str = ""
    """The function that the module calls. Without one, the site is the module's call itself."""
    turn: int = 0
    """Which call of that function in there, counted from 1."""


class Watched(NamedTuple):
    node: NodeInfo
    positions: tuple[int, ...]
    """Where the node's outputs are among the tensors that the call returns."""


class SiteWatcher(FunctionWatcher):
    """Calls `before` and `after` around each watched site.

    Args:
        caller: Each call of it is a pass. The paths start at its attribute `module`.
        sites: What to watch.
        after: It gets a node's outputs, as a list.
        before: It is called first.
    """

    def __init__(
        self,
        caller: nn.Module,
        sites: Mapping[Site, Watched],
        after: Callable[[NodeInfo, object], object],
        before: Callable[[NodeInfo], None] | None,
    ) -> None:
        super().__init__()
        modules = {_PASS: caller, **hookable_modules(caller.get_submodule("module"))}
        self._calls = Recorder(modules, before=self._start, after=self._finish, keep_values=False)
        self._sites = sites
        self._after = after
        self._before = before or (lambda node: None)
        self._counts: Counter[object] = Counter()
        self._site_of: dict[ModuleCall | None, Site] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with self._calls, self:
            yield

    def _start(self, call: ModuleCall) -> None:
        if call.path == _PASS:
            self._counts.clear()
            self._site_of.clear()
            return
        self._counts[call.path] += 1
        site = self._site_of[call] = Site(call.path, self._counts[call.path])
        if watched := self._sites.get(site):
            with torch._C.DisableTorchFunction():  # a hook runs inside this mode
                self._before(watched.node)

    def _finish(self, call: ModuleCall) -> None:
        if call in self._site_of and (watched := self._sites.get(self._site_of[call])):
            with torch._C.DisableTorchFunction():
                self._report(watched, call.output)

    def handle(self, call: FunctionCall) -> object:
        around = self._site_of.get(self._calls.current)
        if around is None:
            return call.run()
        name = call.name
        self._counts[around, name] += 1
        watched = self._sites.get(Site(around.path, around.call, name, self._counts[around, name]))
        if watched is None:
            return call.run()
        self._before(watched.node)
        result = call.run()
        self._report(watched, call.args[0] if result is None else result)  # `x[i] = y` returns nothing
        return result

    def _report(self, watched: Watched, result: object) -> None:
        tensors = tensors_in(result)
        self._after(watched.node, [tensors[position] for position in watched.positions])


def tensors_in(result: object) -> list[torch.Tensor]:
    """The tensors of a result, in the order in which a trace lists them."""
    if isinstance(result, torch.Tensor):
        return [result]
    return [tensor for item in _items(result).values() for tensor in tensors_in(item)]


def with_tensors(result: Any, tensors: Iterator[torch.Tensor]) -> Any:
    """A result of the same classes, with the next of `tensors` in place of each of its own."""
    if isinstance(result, torch.Tensor):
        return next(tensors)
    if not tensors_in(result):
        return result
    items = {key: with_tensors(item, tensors) for key, item in _items(result).items()}
    if isinstance(result, tuple | list):
        make = getattr(result, "_make", type(result))  # a named tuple takes its items one by one
        return make(list(items.values()))
    changed = copy.copy(result) if isinstance(result, MutableMapping) or not isinstance(result, Mapping) else {}
    for key, item in items.items():
        if isinstance(changed, MutableMapping):
            changed[key] = item
        else:
            object.__setattr__(changed, key, item)  # the dataclass may be frozen
    return changed


def _items(holder: object) -> Mapping[Any, object]:
    if isinstance(holder, tuple | list):
        return dict(enumerate(holder))
    if isinstance(holder, Mapping):
        return holder
    if dataclasses.is_dataclass(holder) and not isinstance(holder, type):
        fields = {field.name: getattr(holder, field.name, None) for field in dataclasses.fields(holder)}
        return fields if any(isinstance(item, torch.Tensor) for item in fields.values()) else {}
    return {}
