"""Arrange steps by the module calls that they came from. A pass of a loop in a `forward` counts as a call too."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from torch import nn

from ...caching import cached_property
from ...tracing.flow import Flow, Place, Scope
from .naming import stem_and_number
from .program import Statement
from .steps import Step

_LONGEST_PASS = 40
_FEWEST_LOOPED = 8
"""A loop over fewer layers in all is shorter when it is written out."""


@dataclass(eq=False)
class Call:
    """The steps of one module call, as far as they stand together."""

    scope: Scope
    parts: list[Call | Step] = field(default_factory=list)
    end: int = 0
    """The position of the first step after it."""
    statements: list[Statement] = field(default_factory=list)
    """What stands for it in the call around it: one call of a block, or all of its own statements."""
    new_paths: Mapping[str, str] = field(default_factory=dict)
    """For a pass that takes its layers from several lists: a path inside the pass for each, such as `convs.3`."""

    @cached_property
    def height(self) -> int:
        return max((part.height + 1 for part in self.parts if isinstance(part, Call)), default=0)

    def inner_calls(self) -> Iterator[Call]:
        for part in self.parts:
            if isinstance(part, Call):
                yield part
                yield from part.inner_calls()

    def steps(self) -> Iterator[Step]:
        for part in self.parts:
            yield from part.steps() if isinstance(part, Call) else [part]

    def renamed(self, path: str) -> str:
        for old, new in self.new_paths.items():
            if f"{path}.".startswith(f"{old}."):
                return new + path.removeprefix(old)
        return path


def call_tree(steps: Sequence[Step], flow: Flow) -> Call:
    top = Call(flow.root)
    open_calls = [top]
    for position, step in enumerate(steps):
        lineage = list(step.scope.lineage())[::-1]
        while len(open_calls) > len(lineage) or open_calls[-1].scope is not lineage[len(open_calls) - 1]:
            open_calls.pop()
        for scope in lineage[len(open_calls) :]:
            call = Call(scope)
            open_calls[-1].parts.append(call)
            open_calls.append(call)
        open_calls[-1].parts.append(step)
        for call in open_calls:
            call.end = position + 1

    finder = _LoopFinder(steps, flow)
    for call in [top, *top.inner_calls()]:
        call.parts = list(finder.with_passes(call))
    return top


class _LoopFinder:
    """A loop shows as the same lines of code running again, on layers with other numbers."""

    def __init__(self, steps: Sequence[Step], flow: Flow) -> None:
        self._operations = flow.operations
        self._ends = {step: position + 1 for position, step in enumerate(steps)}
        self._sharers = {each for step in steps if step.linked_steps() for each in (step, *step.linked_steps())}
        self._kinds: dict[Hashable, type[nn.Module]] = {}

    def with_passes(self, call: Call) -> Iterator[Call | Step]:
        keys = list(map(self._key, call.parts))
        start = 0
        while start < len(keys):
            length, count = _repetition(keys, start)
            groups = [call.parts[start + number * length :][:length] for number in range(count)]
            passes = self._passes(call, groups, tuple(keys[start : start + length])) if count > 1 else []
            yield from passes
            if not passes:
                yield call.parts[start]
            start += length * count if passes else 1

    def _key(self, part: Call | Step) -> tuple[object, Place | None]:
        if isinstance(part, Call):
            return type(part.scope.module), part.scope.place
        if part.called:
            return type(part.called.module), part.called.place
        position = part.order[0]
        return part.op, self._operations[position].place if 0 <= position < len(self._operations) else None

    def _passes(self, call: Call, groups: Sequence[list[Call | Step]], code: Hashable) -> list[Call]:
        """A call for each group, or none if they are not the passes of a loop over numbered layers."""
        kind = self._kinds.setdefault(code, type("Layer", (nn.Module,), {"__module__": __name__}))
        passes = []
        for number, group in enumerate(groups):
            neighbour = groups[number - 1]
            items = [_item(_path(ours), _path(theirs)) for ours, theirs in zip(group, neighbour)]
            distinct = list(dict.fromkeys(filter(None, items)))
            if not distinct or any(stem_and_number(item)[1] is None for item in distinct):
                return []
            path = distinct[0]
            new_paths = {}
            if len(distinct) > 1:
                path = f"{call.scope.path}.layers.{stem_and_number(path)[1]}".lstrip(".")
                new_paths = {item: f"{path}.{_list_name(item)}" for item in distinct}
            last = group[-1]
            end = last.end if isinstance(last, Call) else self._ends[last]
            passes.append(Call(Scope(path, kind(), call.scope, place=None), group, end, new_paths=new_paths))
        shares_weights = any(step in self._sharers for each in passes for step in each.steps())
        return [] if shares_weights else passes


def _repetition(keys: Sequence[Hashable], start: int) -> tuple[int, int]:
    """The length of the shortest stretch that repeats from `start`, and how often it stands there."""
    for length in range(1, min(_LONGEST_PASS, (len(keys) - start) // 2) + 1):
        count = 1
        while keys[start + count * length : start + (count + 1) * length] == keys[start : start + length]:
            count += 1
        if count > 1 and length > 1 and count * length >= _FEWEST_LOOPED:
            return (length, count) if len(set(keys[start : start + length])) > 1 else (1, 1)
    return 1, 1


def _path(part: Call | Step) -> str:
    return part.scope.path if isinstance(part, Call) else part.path


def _item(path: str, in_another_pass: str) -> str:
    """The path as far as the first place where the two differ: `layers.3` of `layers.3.attn`."""
    names = path.split(".")
    for position, (ours, theirs) in enumerate(zip(names, in_another_pass.split("."))):
        if ours != theirs:
            return ".".join(names[: position + 1])
    return ""


def _list_name(item: str) -> str:
    return stem_and_number(item)[0].rstrip("._").rpartition(".")[2]
