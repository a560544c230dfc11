"""Solve a config with one fix applied, and judge what the fix did."""

from __future__ import annotations

import enum
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..caching import cached_property
from ..errors import MAX_PROBLEMS, Fix, HNDLError, Span
from ..graph import Contract, Graph
from ..language.source import Source
from ..solver import Solution
from ..solver.problems import Problem

Rerun = Callable[[Graph, str | None, Contract], tuple[Solution, Source | None]]
"""Solves a variant of a graph, from new text and a contract. The text is `None` when only the contract changes."""

# A trial costs about as much as analysing the config, so work is counted in nodes solved.
_TRIAL_OVERHEAD = 8
_PROBLEM_COST = 4
_TRACE_COST = 750
_SHORT = 200
_BUDGET_OF_A_SHORT_CONFIG = 3_000
_TRIALS_OF_A_LONG_CONFIG = 2

_MARGIN = 10
"""The lines after a problem that a trial keeps, in a config with too many problems to try it whole."""
_STATEMENT = re.compile(r"[^\s#)\]}]")
_BROKEN_LINE = "?"
"""Stands for the rest of a config. After a line that does not parse, nothing is reported as unused or open."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fix that is still to be tried."""

    fix: Fix
    contract: Contract | None = None
    """The shapes to try it with, if it changes them."""
    inserted: tuple[str, ...] = ()
    """The operators that it adds."""
    is_patch: bool = False
    """Whether it adds a layer only to make the sizes fit."""
    edits_flags: bool = False
    """Whether its edits are to a line of flags. That may not be in the source, so `contract` stands for them."""


class Verdict(enum.Enum):
    FAILS = enum.auto()
    EASES = enum.auto()
    """The problem stays, but fewer axes clash."""
    UNCOVERS = enum.auto()
    """The problem goes, and others appear in the part of the network that it hid."""
    CURES = enum.auto()


class Outcome(NamedTuple):
    verdict: Verdict
    uncovered: tuple[Problem, ...] = ()
    variant: Trials | None = None
    """The config with the fix applied, to try fixes for the uncovered problems on."""


@dataclass
class _Budget:
    left: int


class Trials:
    """The trials made on one config. Those on its variants draw on the same budget."""

    def __init__(self, solution: Solution, source: Source | None, rerun: Rerun, budget: _Budget | None = None) -> None:
        self.solution = solution
        self.graph = solution.graph
        self.source = source
        self._rerun = rerun
        self._budget = budget or _Budget(self._allowance())
        self._outcomes: dict[int, dict[str, Outcome]] = {}

    def _allowance(self) -> int:
        """Enough for a thorough search where that takes a moment, and otherwise about the config's own cost."""
        size = len(self.graph.calls) + _TRIAL_OVERHEAD
        if self._is_cut_short:
            return max(size, _SHORT)
        return _BUDGET_OF_A_SHORT_CONFIG if size <= _SHORT else _TRIALS_OF_A_LONG_CONFIG * size

    @property
    def _is_cut_short(self) -> bool:
        """Whether there may be more problems than are reported."""
        return len(self.solution.problems) >= MAX_PROBLEMS

    @property
    def exhausted(self) -> bool:
        return self._budget.left <= 0

    def of(self, problem: Problem, candidate: Candidate) -> Outcome:
        """What `candidate` does to `problem`. It fails if there is no budget left to find out."""
        key = _key(candidate.fix)
        if outcome := self._outcomes.get(id(problem), {}).get(key):
            return outcome
        tracing = self._cost_of_tracing(candidate)
        if self._budget.left <= tracing:
            return Outcome(Verdict.FAILS)
        self._budget.left -= tracing
        outcome = self._run(problem, candidate)
        self._outcomes.setdefault(id(problem), {})[key] = outcome
        return outcome

    def has_tried(self, problem: Problem, candidate: Candidate | None = None) -> bool:
        """Whether this candidate, or else any, has been tried on the problem."""
        tried = self._outcomes.get(id(problem), {})
        return _key(candidate.fix) in tried if candidate else bool(tried)

    def _cost_of_tracing(self, candidate: Candidate) -> int:
        """An edit after a checkpoint finds its trace cached, but a new input size does not."""
        if not candidate.contract or candidate.contract.inputs == self.graph.contract.inputs:
            return 0
        traced = [call for call in self.graph.calls if call.operator and call.operator.traced]
        return _TRACE_COST * len(traced)

    def _run(self, problem: Problem, candidate: Candidate) -> Outcome:
        text = horizon = None
        if self.source and candidate.edits_flags:
            text = self.source.text
        elif self.source and candidate.fix.edits:
            text = candidate.fix.apply(self.source.text)
            if opening := self._opening(text, problem):
                text = opening + _BROKEN_LINE
                horizon = len(opening)
        try:
            solution, source = self._rerun(self.graph, text, candidate.contract or self.graph.contract)
        except HNDLError:
            self._budget.left -= len(self.graph.calls) + _TRIAL_OVERHEAD
            return Outcome(Verdict.FAILS)
        work = max(len(solution.nodes), _PROBLEM_COST * len(solution.problems))
        if text is None and len(solution.nodes) <= _SHORT and not self._is_cut_short:
            work //= 2  # no text was read, and a search for sizes takes many trials
        self._budget.left -= work + _TRIAL_OVERHEAD
        variant = Trials(solution, source or self.source, self._rerun, self._budget)
        return self._judge(problem, candidate, variant, horizon)

    def _opening(self, text: str, problem: Problem) -> str | None:
        """The text up to a little after the problem, where that may stand for the whole."""
        span = problem.diagnostic.span
        if not self._is_cut_short or not span or problem.output:
            return None
        if any(group.kind == "block" for call in self.graph.calls for group in call.groups):
            return None  # the call that reaches the problem may come anywhere after it
        lines = text.split("\n")
        ends = (index for index in range(span.end_line + _MARGIN, len(lines)) if _STATEMENT.match(lines[index]))
        end = next(ends, None)
        return None if end is None else "\n".join([*lines[:end], ""])

    def _judge(self, problem: Problem, candidate: Candidate, variant: Trials, horizon: int | None) -> Outcome:
        """`horizon` is the offset at which the variant's text was cut, if it was."""
        diagnostic = problem.diagnostic
        if any(_is_read_twice(self.graph, variant.graph, alias) for alias in candidate.inserted):
            return Outcome(Verdict.FAILS)
        messages = {other.diagnostic.message for other in variant.solution.problems}
        if diagnostic.severity == "warning" and diagnostic.message in messages:
            return Outcome(Verdict.FAILS)

        moved = self._mover(candidate)
        new = self._new_errors(problem, variant, moved, horizon)
        if not new and not variant.solution.errors:
            return Outcome(Verdict.CURES)
        place = _place(problem, moved)
        again = [other for other in new if _place(other, variant._offset) == place]
        # A mistake in the text may have another under it, as in x + y + z. One in the shapes has just not gone.
        if again and not diagnostic.fixes:
            is_eased = 0 < again[0].clashes < problem.clashes
            return Outcome(Verdict.EASES if is_eased else Verdict.FAILS)
        if not diagnostic.fixes and any(_is_in_the_text(other, variant.graph) for other in new):
            return Outcome(Verdict.FAILS)  # wrong shapes hide no mistake in the text, so the fix has made one
        if self._breaks_what_worked(new, variant, moved):
            return Outcome(Verdict.FAILS)
        return Outcome(Verdict.UNCOVERS, tuple(new), variant) if new else Outcome(Verdict.CURES)

    def _new_errors(self, problem: Problem, variant: Trials, moved: _Mover, horizon: int | None) -> list[Problem]:
        """The variant's errors, without the other problems of this config. Those are known by code and place."""
        others = [other for other in self.solution.problems if other is not problem]
        known = Counter(_place(other, moved) for other in others if other.diagnostic.severity == "error")
        if self._is_cut_short and (last := moved(self.solution.problems[-1].diagnostic.span)) is not None:
            horizon = min(last + 1, horizon or last + 1)
        new = []
        for other in variant.solution.problems:
            place = _place(other, variant._offset)
            offset = variant._offset(other.diagnostic.span)
            was_unreported = horizon is not None and (offset is None or offset >= horizon)
            if other.diagnostic.severity != "error":
                continue
            if known[place]:
                known[place] -= 1
            elif not was_unreported:
                new.append(other)
        return new

    @cached_property
    def _hidden(self) -> set[str]:
        """The nodes that have not been checked: those left open, those that failed, and all that come after one."""
        lost: set[str | None] = set()
        for node in self.solution.nodes:
            if node.status == "failed" or any(ref is None or ref.node in lost for ref in node.inputs.values()):
                lost.add(node.id)
        return {node.id for node in self.solution.nodes if node.id in lost or node.status != "resolved"}

    def _breaks_what_worked(self, new: list[Problem], variant: Trials, moved: _Mover) -> bool:
        """Whether a call or an output that had been checked is now wrong or open."""
        met = {port.name for port in self.solution.outputs if port.ref and port.ref.node not in self._hidden}
        met -= {other.output for other in self.solution.problems}
        if any(other.output in met for other in new):
            return True
        nodes = self.solution.nodes
        checked = {moved(node.span) for node in nodes} - {moved(node.span) for node in nodes if node.id in self._hidden}
        blamed = {other.diagnostic.node for other in new if not other.output}
        broken = (node for node in variant.solution.nodes if node.id in blamed or node.status == "open")
        return any(variant._offset(node.span) in checked for node in broken)

    def _offset(self, span: Span | None) -> int | None:
        if span is None:
            return None
        # Calls made in Python have no source, and no edits either, so any number that tells lines apart will do.
        return self.source.offset(span.line, span.column) if self.source else span.line

    def _mover(self, candidate: Candidate) -> _Mover:
        """Maps a span of this config to where it starts once the candidate's edits are made."""
        source = self.source
        changes = [
            (source.offset(span.end_line, span.end_column), len(text) - len(source.covered(span)))
            for span, text in (candidate.fix.edits if not candidate.edits_flags else ())
            if source
        ]

        def moved(span: Span | None) -> int | None:
            offset = self._offset(span)
            if offset is None:
                return None
            return offset + sum(growth for end, growth in changes if end <= offset)

        return moved


_Mover = Callable[[Span | None], int | None]


def _place(problem: Problem, offset: _Mover) -> tuple[str, str | int | None]:
    """What identifies a problem across an edit. An output's is blamed on whichever line set the size."""
    return problem.diagnostic.code, problem.output or offset(problem.diagnostic.span)


def _is_in_the_text(problem: Problem, graph: Graph) -> bool:
    """Whether it was found before solving."""
    diagnostic = problem.diagnostic
    return any((other.code, other.span) == (diagnostic.code, diagnostic.span) for other in graph.diagnostics)


def _key(fix: Fix) -> str:
    edits = [(span[:4], text) for span, text in fix.edits]
    return repr((edits, fix.input_shape, fix.output_shape))


def _is_read_twice(before: Graph, after: Graph, alias: str) -> bool:
    """An inserted layer also becomes the current tensor, so a call beside it could start to read it by accident."""
    return set(_readers(after, alias) - _readers(before, alias)) != {1}


def _readers(graph: Graph, alias: str) -> Counter[int]:
    """How many calls of an operator have each number of readers."""
    reads = Counter(ref.node for call in graph.calls for ref in call.inputs.values() if ref)
    return Counter(reads[call.id] for call in graph.calls if call.alias == alias)
