"""Choose the fixes to offer for each problem."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from ..errors import CertainFix, Diagnostic, Fix
from ..language.flags import Flags
from ..solver.problems import Problem
from . import advice
from .advice import Step
from .outputs import other_outputs
from .sizes import nearest_sizes
from .trials import Candidate, Trials, Verdict

_MOST_FIXES = 3
_MOST_PAIRS = 6
_LOOKAHEAD = 3
"""How many mistakes deep a fix is followed. Beyond that, it is enough that the next one has a fix to try."""

Test = Callable[[Problem, Candidate], bool]


@dataclass
class _WorkingFixes:
    fixes: list[Fix] = field(default_factory=list)
    explained: bool = False
    """Whether one of them adds the layer that was most likely forgotten."""


class FixSearch:
    """Finds the fixes of one config. `output_flags` are the flags that name its outputs, if those can be edited."""

    def __init__(self, trials: Trials, output_flags: Flags | None = None, depth: int = 0) -> None:
        self._trials = trials
        self._output_flags = output_flags
        self._depth = depth

    def diagnostics(self) -> list[Diagnostic]:
        """Each problem's diagnostic, with the fixes that work and help in words for the rest."""
        problems = self._trials.solution.problems
        # Every problem has its turn at edits before one may spend the budget on a search for sizes.
        edits = [self._edits(problem, self._cures) for problem in problems]
        return [_finished(problem, self._all_fixes(problem, found)) for problem, found in zip(problems, edits)]

    def _all_fixes(self, problem: Problem, curing: _WorkingFixes) -> list[Fix]:
        """Fixes that leave nothing new come first. Without those, one may uncover mistakes that have fixes too."""
        if curing.fixes:
            return curing.fixes + self._sizes(problem, curing, self._cures)
        uncovering = self._edits(problem, self._uncovers)
        return (
            self._sizes(problem, uncovering, self._cures)
            or self._edits(problem, self._leads_on).fixes
            or self._sizes(problem, uncovering, self._leads_on)
        )

    def _cures(self, problem: Problem, candidate: Candidate) -> bool:
        return self._trials.of(problem, candidate).verdict is Verdict.CURES

    def _uncovers(self, problem: Problem, candidate: Candidate) -> bool:
        return self._trials.of(problem, candidate).verdict is Verdict.UNCOVERS

    def _leads_on(self, problem: Problem, candidate: Candidate) -> bool:
        """Whether the fix works, and whatever it uncovers can be mended by fixes in turn."""
        outcome = self._trials.of(problem, candidate)
        if outcome.variant is None:
            return outcome.verdict is Verdict.CURES
        # What a patch or another size leaves wrong with the sizes is the same mistake, met further on.
        clashes_again = any(other.clashes and not other.output for other in outcome.uncovered)
        if candidate.is_patch and problem.clashes and clashes_again:
            return False
        if not candidate.fix.edits and any(other.suspects for other in outcome.uncovered):
            return False
        onward = FixSearch(outcome.variant, self._output_flags, self._depth + 1)
        return all(map(onward._has_fix, outcome.uncovered))

    def _has_fix(self, problem: Problem) -> bool:
        def is_promising(problem: Problem, candidate: Candidate) -> bool:
            if self._depth >= _LOOKAHEAD or self._trials.exhausted:
                return True
            return self._leads_on(problem, candidate)

        found = self._edits(problem, is_promising, most=1)
        return bool(found.fixes or self._sizes(problem, found, self._cures))

    def _edits(self, problem: Problem, works: Test, most: int = _MOST_FIXES) -> _WorkingFixes:
        found = _WorkingFixes()
        for own in problem.diagnostic.fixes:
            if isinstance(own, CertainFix) or works(problem, Candidate(own)):
                found.fixes.append(Fix(own.title, own.edits))
        for candidate in other_outputs(problem, self._trials.graph, self._output_flags):
            if works(problem, candidate):
                found.fixes.append(candidate.fix)
        if self._trials.exhausted and not self._depth and not self._trials.has_tried(problem):
            return found  # working out edits that cannot be tried would only take time

        steps = advice.steps_of(problem, self._trials.source)
        only_patches = not found.fixes
        for step in steps:
            # Once the likely cause is mended, changing numbers until the error goes away would only mislead.
            if len(found.fixes) >= most or (found.explained and step.advice.arguments):
                continue
            if fix := self._tried(problem, (step,), works):
                found.fixes.append(fix)
                found.explained |= step.explains
                only_patches &= step.is_patch
        if only_patches and not (found.fixes and most == 1):
            combined = (self._tried(problem, together, works) for together in self._combinations(problem, steps))
            if fix := next(filter(None, combined), None):
                found.fixes.insert(0, fix)
        return found

    def _tried(self, problem: Problem, steps: tuple[Step, ...], works: Test) -> Fix | None:
        candidate = advice.candidate(steps, problem, self._trials.source)
        return candidate.fix if candidate and works(problem, candidate) else None

    def _combinations(self, problem: Problem, steps: list[Step]) -> Iterator[tuple[Step, ...]]:
        """Several steps at once, for a clash that no single one mends."""
        groups = advice.alike(steps)
        yield from groups

        def eases(problem: Problem, candidate: Candidate) -> bool:
            return self._trials.of(problem, candidate).verdict is Verdict.EASES

        if problem.clashes > 1:
            remedies = [*((step,) for step in steps), *groups]
            partial = [remedy for remedy in remedies if self._tried(problem, remedy, eases)]
            yield from list(advice.pairs(partial))[:_MOST_PAIRS]

    def _sizes(self, problem: Problem, found: _WorkingFixes, works: Test) -> list[Fix]:
        # Advice that names a port has found the cause, even where it cannot be made into an edit.
        if found.explained or any(item.likely and item.port for _, item in problem.advice):
            return []
        return nearest_sizes(problem, self._trials, lambda candidate: works(problem, candidate), bool(found.fixes))


def _finished(problem: Problem, fixes: list[Fix]) -> Diagnostic:
    diagnostic = problem.diagnostic
    edited = any(fix.edits for fix in fixes)
    words = [diagnostic.help]
    for _, item in problem.advice:
        is_edit = item.insert or item.arguments
        if not is_edit or (item.likely and not edited):
            words.append(item.text)
    if not any(words) and not fixes:
        words.append(problem.last_resort)
    return replace(diagnostic, fixes=tuple(fixes), help="; ".join(dict.fromkeys(filter(None, words))))
