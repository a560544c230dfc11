"""Other sizes for the input or output axis that a clashing number came from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..errors import Fix
from ..graph import Contract
from ..shapes import format_shape, public, same
from ..solver.problems import Problem, Suspect
from .trials import Candidate, Trials

_REACH = 64
_MOST_SUSPECTS = 2


def nearest_sizes(problem: Problem, trials: Trials, works: Callable[[Candidate], bool], edited: bool) -> list[Fix]:
    """The nearest sizes that work, below and above. `edited` says that an edit has been found to work."""
    if problem.diagnostic.code not in ("E_CONSTRAINT", "E_RESHAPE"):
        return []
    contract = trials.graph.contract
    for suspect in list(dict.fromkeys(problem.suspects))[:_MOST_SUSPECTS]:
        shape = _sides(contract)[suspect.side].get(suspect.port) or ()
        # Only lengths and resolutions are a matter of choice; features, channels and classes belong to the data.
        # Three axes do not tell which is which, so there an edit that works is the better advice.
        if len(shape) == 3 and not edited:
            axes = [suspect.axis]
        elif len(shape) > 3 and suspect.axis != 1:
            axes = [axis for axis in range(2, len(shape)) if isinstance(shape[axis], int)]
        else:
            continue
        equal = [axis for axis in axes if shape[axis] == shape[suspect.axis]]
        found = []
        for direction in (-1, 1):
            for candidate in _candidates(contract, suspect, equal, direction):
                if works(candidate):
                    found.append(candidate.fix)
                    break
                if trials.exhausted and not trials.has_tried(problem, candidate):
                    break
        if found:
            return found
    return []


def _sides(contract: Contract) -> dict[str, Mapping[str, Any]]:
    return {"input": contract.inputs, "output": contract.outputs}


def _candidates(contract: Contract, suspect: Suspect, axes: Sequence[int], direction: int) -> Iterator[Candidate]:
    """The sizes on one side of the present one, nearest first."""
    old = _sides(contract)[suspect.side][suspect.port]
    size = old[axes[0]]

    def moved(shapes: Mapping[str, Any], new_size: int) -> dict[str, Any]:
        """Ports of the same size move together, as a U-Net's output does with its input."""
        return {
            name: tuple(new_size if axis in axes else kept for axis, kept in enumerate(shape))
            for name, shape in shapes.items()
            if shape and len(shape) == len(old) and all(same(shape[axis], size) for axis in axes)
        }

    half_or_double = max(8, size) if direction > 0 else size // 2
    farthest = min(_REACH, half_or_double)
    port = "" if suspect.port in ("x", "out") else f" {suspect.port}"
    subject = f"the nearest {'smaller' if direction < 0 else 'larger'} {suspect.side}{port}"
    for distance in range(1, farthest + 1):
        inputs = moved(contract.inputs, size + direction * distance)
        outputs = moved(contract.outputs, size + direction * distance)
        shape = (inputs if suspect.side == "input" else outputs)[suspect.port]
        title = f"{subject} that fits is {format_shape(shape)}"
        if len(inputs) + len(outputs) > 1:
            title += ", with the other ports to match"
        variant = replace(contract, inputs={**contract.inputs, **inputs}, outputs={**contract.outputs, **outputs})
        yield Candidate(Fix(title, (), _public(inputs), _public(outputs)), variant)


def _public(shapes: Mapping[str, Any]) -> dict[str, tuple[Any, ...]] | None:
    return {name: tuple(map(public, shape)) for name, shape in shapes.items()} or None
