"""Turn consecutive calls of one block into a loop."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from .naming import stem_and_number
from .program import PASSES, Block, Loop, Statement
from .steps import Axis, Wire, leaves_of

_MOST_SINGLE_CALLS = 4
"""Up to this many calls with different sizes keep a line and a name each."""

_PER_PASS = ("drop_prob", "p", "module")


def with_loops(statements: Sequence[Statement], last_use: Mapping[Wire, int]) -> list[Statement]:
    uses = collections.Counter(wire for statement in statements for wire in _wires_of(statement))
    runs: list[list[Statement]] = []
    for statement in statements:
        if runs and _continues(runs[-1][-1], statement, uses, last_use):
            runs[-1].append(statement)
        else:
            runs.append([statement])
    return [statement for run in runs for statement in _looped(run)]


def _wires_of(statement: Statement) -> list[Wire]:
    return [*statement.inputs, *(leaf.wire for leaf in leaves_of(statement.arguments) if isinstance(leaf, Axis))]


def _can_loop(statement: Statement) -> bool:
    is_numbered = stem_and_number(statement.path)[1] is not None
    return isinstance(statement.callee, Block) and len(statement.outputs) == 1 and is_numbered


def _continues(
    previous: Statement, statement: Statement, uses: Mapping[Wire, int], last_use: Mapping[Wire, int]
) -> bool:
    if statement.callee is not previous.callee or not _can_loop(statement) or not _can_loop(previous):
        return False
    [carried] = previous.outputs
    if statement.inputs != [carried, *previous.inputs[1:]] or uses[carried] != 1:
        return False
    if last_use[carried] >= last_use.get(statement.outputs[0], 0):  # something outside this body takes it too
        return False
    if stem_and_number(statement.path)[0] != stem_and_number(previous.path)[0]:
        return False
    changed = [value for name, value in statement.arguments.items() if value != previous.arguments[name]]
    changed += [value for name, value in previous.arguments.items() if value != statement.arguments[name]]
    return not any(isinstance(value, Axis) or _is_rows(value) for value in changed)


def _is_rows(value: object) -> bool:
    return (
        isinstance(value, tuple)
        and len(value) > 2
        or isinstance(value, tuple)
        and not all(isinstance(item, int) for item in value)
    )


def _looped(run: Sequence[Statement]) -> Iterator[Statement]:
    if not _can_loop(run[0]):
        yield from run
        return
    is_in_a_list = stem_and_number(run[0].path)[0].endswith(".") or run[0].path.isdigit()
    groups = [list(group) for _, group in itertools.groupby(run, key=lambda statement: statement.arguments)]
    has_few_changes = len(groups) <= max(1, len(run) // 2)
    is_short = len(run) <= _MOST_SINGLE_CALLS and not (is_in_a_list and _differ_in_rates_only(run))
    if has_few_changes or is_short:
        # One call from a list is a loop too, so that a stage of one block is like a stage of several.
        yield from (_loop(group) if is_in_a_list or len(group) > 1 else group[0] for group in groups)
    else:
        yield _loop(run)


def _differ_in_rates_only(run: Sequence[Statement]) -> bool:
    """Or in a module that is kept."""
    block = run[0].callee
    assert isinstance(block, Block)
    others = [parameter.name for parameter in block.parameters if parameter.role not in _PER_PASS]
    return all(statement.arguments[name] == run[0].arguments[name] for statement in run for name in others)


def _loop(passes: Sequence[Statement]) -> Statement:
    first = passes[0]
    varying = tuple(
        name for name, value in first.arguments.items() if any(each.arguments[name] != value for each in passes)
    )
    arguments = {name: value for name, value in first.arguments.items() if name not in varying}
    rows = [tuple(each.arguments[name] for name in varying) for each in passes]
    if len(varying) == 1:
        arguments[PASSES] = tuple(value for [value] in rows)
    else:
        arguments[PASSES] = tuple(rows) if varying else len(passes)
    loop = Loop(varying, stem_and_number(first.path)[1] or 0)
    return replace(first, outputs=passes[-1].outputs, arguments=arguments, loop=loop)
