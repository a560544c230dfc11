"""Turn the advice of operators into edits of the source, alone or several together."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import Edit, Fix, Span
from ..graph import Call
from ..language import edits
from ..language.source import Source
from ..operator.view import Advice
from ..solver.problems import Problem
from ..text import listing
from .trials import Candidate


class Step(NamedTuple):
    """Advice, and the call that it is about."""

    call: Call
    advice: Advice

    @property
    def is_patch(self) -> bool:
        """An extra layer that makes the shapes fit, as resize does, ranks below mending the line that set them."""
        return bool(self.advice.insert) and not self.advice.likely

    @property
    def explains(self) -> bool:
        """Whether it adds the layer that was most likely forgotten."""
        return bool(self.advice.insert) and self.advice.likely

    @property
    def placed(self) -> str:
        """Its text, with its line."""
        if "line " in self.advice.text or not self.call.site:
            return self.advice.text
        return f"{self.advice.text} (line {self.call.site.call.line})"


def steps_of(problem: Problem, source: Source | None) -> list[Step]:
    """The advice that can be made into edits, best first, and each edit once."""
    found: dict[tuple[Edit, ...], Step] = {}
    for step in sorted(itertools.starmap(Step, problem.advice), key=lambda step: step.is_patch):
        if changes := _edits([step], source):
            found.setdefault(changes, step)
    return list(found.values())


def alike(steps: Sequence[Step]) -> list[tuple[Step, ...]]:
    """The same argument changed on several lines: two convolutions that both lack padding need both mended."""
    groups: dict[tuple[str, ...], dict[Span, Step]] = {}
    for step in steps:
        if any(step.advice.arguments.values()) and step.call.site:
            groups.setdefault(tuple(step.advice.arguments), {}).setdefault(step.call.site.call, step)
    return [tuple(group[span] for span in sorted(group)) for group in groups.values() if len(group) > 1]


def pairs(partial: Sequence[tuple[Step, ...]]) -> Iterator[tuple[Step, ...]]:
    """Two remedies together, where each mends some of the axes that clash."""
    for first, second in itertools.combinations(partial, 2):
        if _kinds(first).isdisjoint(_kinds(second)):
            yield (*first, *second)


def _kinds(steps: Sequence[Step]) -> set[str]:
    return {name for step in steps for name in step.advice.arguments or [step.advice.insert.partition("(")[0]]}


def candidate(steps: Sequence[Step], problem: Problem, source: Source | None) -> Candidate | None:
    """The fix that takes all these steps, unless their edits get in each other's way."""
    if not (changes := _edits(steps, source)):
        return None
    site = steps[0].call.site
    if len(steps) == 1 and site and site.call.line == problem.diagnostic.line:
        title = steps[0].advice.text
    else:
        title = listing(list(dict.fromkeys(step.placed for step in steps)))
    inserted = tuple(step.advice.insert.partition("(")[0] for step in steps if step.advice.insert)
    return Candidate(Fix(title, changes), inserted=inserted, is_patch=any(step.is_patch for step in steps))


def _edits(steps: Sequence[Step], source: Source | None) -> tuple[Edit, ...]:
    changes: list[Edit] = []
    settings: dict[Span, tuple[Call, dict[str, object]]] = {}
    for call, advice in steps:
        if not source or not call.site or not call.site.editable:
            return ()
        if advice.insert:
            port = advice.port or next(iter(call.inputs))
            changes += edits.insert_before(source, call.site, port, advice.insert)
        elif advice.arguments:
            _, arguments = settings.setdefault(call.site.call, (call, {}))
            arguments.update(advice.arguments)
    for call, arguments in settings.values():
        assert source and call.site
        rest = call.operator.positional_rest if call.operator else None
        changes += edits.set_arguments(source, call.site, arguments, call.inputs, rest)
    spans = sorted(edit.span for edit in changes)
    overlap = any(later[:2] < (earlier.end_line, earlier.end_column) for earlier, later in itertools.pairwise(spans))
    return () if overlap else tuple(changes)
