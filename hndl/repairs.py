"""Try likely remedies on a copy of the network, and offer only those that work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .errors import Diagnostic, Edit, Fix, HNDLError, listing
from .graph import Call, Contract, Graph
from .language import edits
from .language.source import Source
from .operator.view import Advice
from .shapes import format_shape, public, same
from .solver import Solution
from .solver.problems import Problem, Suspect

_BUDGET = 6_000
"""Nodes solved in all trials together. It keeps a wrong network about as quick to analyse as a right one."""
_TRIAL_COST = 8
_TRACE_COST = 1_500
_MOST_FIXES = 3
_REACH = 64


class Workshop:
    """`rerun(text, contract)` solves a variant; `text` is `None` when only the contract changes."""

    def __init__(
        self, solution: Solution, source: Source | None, rerun: Callable[[str | None, Contract], Solution]
    ) -> None:
        self.graph: Graph = solution.graph
        self.source, self.rerun, self.budget = source, rerun, _BUDGET
        self.before = Counter(map(_kind, solution.errors))

    def finish(self, problem: Problem) -> Diagnostic:
        """The problem's diagnostic, with the fixes that were seen to work and help in words for the rest."""
        diagnostic = problem.diagnostic
        fixes = [fix for fix in diagnostic.fixes if self._cures(diagnostic, fix)]
        explained, patches = False, 0
        for call, advice, changes in self._offers(problem):
            # Once the likely cause is mended, changing numbers until the error goes away would only mislead.
            if (
                len(fixes) < _MOST_FIXES
                and not (explained and advice.arguments)
                and all(changes != f.edits for f in fixes)
            ):
                fix = Fix(
                    _placed(advice, call) if call.site and call.site.call.line != diagnostic.line else advice.text,
                    changes,
                )
                if self._cures(diagnostic, fix, inserted=advice.insert.partition("(")[0]):
                    fixes.append(fix)
                    patches += _is_patch(advice)
                    explained = explained or (advice.likely and bool(advice.insert))
        if len(fixes) == patches:
            fixes[:0] = [fix for fix in self._combinations(problem) if self._cures(diagnostic, fix)][:1]
        # Advice that names a port has found the cause, even where it cannot be made into an edit.
        if not explained and not any(advice.likely and advice.port for _, advice in problem.advice):
            fixes += self._other_sizes(problem, edited=bool(fixes))
        edited = any(fix.edits for fix in fixes)
        words = [a.text for _, a in problem.advice if not (a.insert or a.arguments) or (a.likely and not edited)]
        return replace(
            diagnostic, fixes=tuple(fixes), help="; ".join(dict.fromkeys(filter(None, (diagnostic.help, *words))))
        )

    def _offers(self, problem: Problem) -> list[tuple[Call, Advice, tuple[Edit, ...]]]:
        ordered = sorted(problem.advice, key=lambda item: _is_patch(item[1]))
        return [(call, advice, changes) for call, advice in ordered if (changes := self._edits(call, advice))]

    def _combinations(self, problem: Problem) -> Iterator[Fix]:
        """The same argument changed on several lines: two convolutions that both lack padding need both mended."""
        alike: dict[tuple[str, ...], dict[tuple[Edit, ...], str]] = {}
        for call, advice, changes in self._offers(problem):
            if any(advice.arguments.values()):
                alike.setdefault(tuple(advice.arguments), {})[changes] = _placed(advice, call)
        for titles in (titles for titles in alike.values() if len(titles) > 1):
            yield Fix(listing(list(dict.fromkeys(titles[key] for key in sorted(titles)))), sum(titles, ()))

    def _edits(self, call: Call, advice: Advice) -> tuple[Edit, ...]:
        if not self.source or not call.site or not call.site.editable:
            return ()
        if advice.insert:
            port = advice.port or next(iter(call.inputs))
            return edits.insert_before(self.source, call.site, port, advice.insert)
        rest = call.operator.positional_rest if call.operator else None
        return (
            edits.set_arguments(self.source, call.site, advice.arguments, call.inputs, rest) if advice.arguments else ()
        )

    def _cures(self, diagnostic: Diagnostic, fix: Fix, contract: Contract | None = None, inserted: str = "") -> bool:
        """Whether the problem goes away and no new one comes. Other, independent problems may remain."""
        traces = sum(bool(call.operator and call.operator.traced) for call in self.graph.calls)
        # An edit after a checkpoint finds its trace cached, but a new input size does not.
        resized = contract is not None and contract.inputs != self.graph.contract.inputs
        self.budget -= len(self.graph.calls) + _TRIAL_COST + (_TRACE_COST * traces if resized else 0)
        if self.budget < 0:
            return False
        try:
            trial = self.rerun(
                fix.apply(self.source.text) if self.source and fix.edits else None, contract or self.graph.contract
            )
        except HNDLError:
            return False
        # An inserted layer also becomes the current tensor, so a call beside it could start to read it by accident.
        if inserted and set(_readers(trial.graph, inserted) - _readers(self.graph, inserted)) != {1}:
            return False
        if diagnostic.severity == "warning" and any(p.diagnostic.message == diagnostic.message for p in trial.problems):
            return False
        others = self.before - Counter([_kind(diagnostic)] if diagnostic.severity == "error" else [])
        return not Counter(map(_kind, trial.errors)) - others

    def _other_sizes(self, problem: Problem, edited: bool) -> Iterator[Fix]:
        """The nearest sizes, below and above, of the input or output axis that a clashing number came from."""
        if problem.diagnostic.code not in ("E_CONSTRAINT", "E_RESHAPE"):
            return
        for suspect in list(dict.fromkeys(problem.suspects))[:2]:
            shapes = self.graph.contract.inputs if suspect.side == "input" else self.graph.contract.outputs
            shape = shapes.get(suspect.port) or ()
            # Only lengths and resolutions are a matter of choice; features, channels and classes belong to the data.
            # Three axes do not tell which is which, so there an edit that works is the better advice.
            if len(shape) < 3 or (len(shape) == 3 and edited) or (suspect.axis == 1 and len(shape) > 3):
                continue
            axes = [suspect.axis] if len(shape) == 3 else [a for a in range(2, len(shape)) if isinstance(shape[a], int)]
            equal = [axis for axis in axes if shape[axis] == shape[suspect.axis]]
            found = [fix for direction in (-1, 1) if (fix := self._nearest(problem, suspect, equal, direction))]
            if found:
                yield from found
                return

    def _nearest(self, problem: Problem, suspect: Suspect, axes: Sequence[int], direction: int) -> Fix | None:
        contract = self.graph.contract
        sides = {"input": contract.inputs, "output": contract.outputs}
        old: Any = sides[suspect.side][suspect.port]
        size = old[axes[0]]

        def moved(shapes: Mapping[str, Any], new_size: int) -> dict[str, Any]:
            """Ports of the same size move together, as a U-Net's output does with its input."""
            twins = {
                name: s
                for name, s in shapes.items()
                if s and len(s) == len(old) and all(same(s[a], size) for a in axes)
            }
            return {name: tuple(new_size if a in axes else n for a, n in enumerate(s)) for name, s in twins.items()}

        for distance in range(1, min(_REACH, max(8, size) if direction > 0 else size // 2) + 1):
            inputs, outputs = (moved(shapes, size + direction * distance) for shapes in sides.values())
            shown = [{name: tuple(map(public, s)) for name, s in side.items()} or None for side in (inputs, outputs)]
            port = "" if suspect.port in ("x", "out") else f" {suspect.port}"
            shape = format_shape((inputs if suspect.side == "input" else outputs)[suspect.port])
            title = f"the nearest {'smaller' if direction < 0 else 'larger'} {suspect.side}{port} that fits is {shape}"
            fix = Fix(title + (", with the other ports to match" if len(inputs) + len(outputs) > 1 else ""), (), *shown)
            variant = replace(contract, inputs={**contract.inputs, **inputs}, outputs={**contract.outputs, **outputs})
            if self._cures(problem.diagnostic, fix, variant):
                return fix
            if self.budget < 0:
                break
        return None


def _is_patch(advice: Advice) -> bool:
    """An extra layer that makes the shapes fit, as resize does, ranks below mending the line that set them."""
    return bool(advice.insert) and not advice.likely


def _readers(graph: Graph, alias: str) -> Counter[int]:
    """How many calls of an operator have each number of readers."""
    reads = Counter(ref.node for call in graph.calls for ref in call.inputs.values() if ref)
    return Counter(reads[call.id] for call in graph.calls if call.alias == alias)


def _placed(advice: Advice, call: Call) -> str:
    return advice.text if "line " in advice.text or not call.site else f"{advice.text} (line {call.site.call.line})"


def _kind(diagnostic: Diagnostic) -> tuple[str, str]:
    """What identifies a problem across an edit that may move its line."""
    return diagnostic.code, "".join(
        c for c in diagnostic.message if not c.isdigit()
    ) if "(line " in diagnostic.message else diagnostic.message
