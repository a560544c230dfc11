"""Change the `-o` flags, for layers that were added after the outputs that those name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from ..errors import Edit, Fix
from ..graph import Graph
from ..language.finishing import UNUSED
from ..language.flags import Flags, flag_spans
from ..solver.problems import Problem
from .trials import Candidate

_ASSIGNED = re.compile(r"(?:^|;)\s*([^\W\d]\w*)\s*=\s*$")
_LONGEST_TARGET = 200


def other_outputs(problem: Problem, graph: Graph, flags: Flags | None) -> Iterator[Candidate]:
    """Ways to make an unused result an output. `flags` are those that name the outputs, if they can be edited."""
    diagnostic = problem.diagnostic
    contract = graph.contract
    if not (flags and diagnostic.span and diagnostic.message.endswith(UNUSED)) or "out" in contract.outputs:
        return
    places = flag_spans(flags, "--output")
    span = diagnostic.span
    assigned = _ASSIGNED.search(span.text[: span.column - 1][-_LONGEST_TARGET:])
    name = assigned[1] if assigned else "out"

    after_last = places[-1]._replace(column=places[-1].end_column)
    addition = Fix(f"return it too: add -o {name}", (Edit(after_last, f" -o {name}"),))
    yield Candidate(addition, replace(contract, outputs={**contract.outputs, name: None}), edits_flags=True)

    if graph.calls[-1].id == diagnostic.node:  # and so it is the current tensor, the output where none is named
        title = f"return only this: remove the -o flag{'s' if len(places) > 1 else ''}"
        removal = Fix(title, tuple(Edit(place, "") for place in places))
        yield Candidate(removal, replace(contract, outputs={"out": None}, output_dtypes={}), edits_flags=True)
