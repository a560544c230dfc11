"""Group steps into blocks, by the module calls that they came from.

Calls of one class with the same layers and wiring become one `def`. The others are written out where they stand.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from torch import nn

from ...tracing.flow import Flow, Scope
from .call_tree import Call, call_tree
from .calls import is_looped
from .loops import with_loops
from .naming import Names, identifier, name_blocks, stem_and_number
from .observing import is_pytorch_class
from .parameters import make_block, outline
from .program import Block, Body, Program, Statement
from .steps import KEPT, Network, Step, Wire, common_scope

_DEEPEST = 6
"""The language allows 8 levels of blocks and loops."""


def flat_program(network: Network) -> Program:
    """With no blocks or loops."""
    statements = _named(list(map(_statement, network.steps)), "")
    return Program([], Body(network.inputs, statements, list(network.outputs.values())))


def structured_program(network: Network, flow: Flow, names: Names) -> Program:
    top = call_tree(network.steps, flow)
    calls = list(top.inner_calls())
    last_use = _last_uses(network)
    written_out = set(_between_sharers(network.steps))
    repeats = collections.Counter(type(call.scope.module) for call in calls)
    blocks: list[Block] = []
    depths: dict[object, int] = collections.defaultdict(int)

    by_height = collections.defaultdict(list)
    for call in calls:
        by_height[call.height].append(call)
    for _, level in sorted(by_height.items()):
        alike: dict[tuple[type, Hashable], list[tuple[Call, Body]]] = collections.defaultdict(list)
        for call in level:
            call.statements = _own_statements(call)
            if len(call.statements) > 1 or isinstance(call.statements[0].callee, Block):
                body = _body(call, last_use)
                if call.scope not in written_out and _depth(body, depths) <= _DEEPEST:
                    alike[type(call.scope.module), outline(body)].append((call, body))
        for group in alike.values():
            first, body = group[0]
            kind = type(first.scope.module)
            if not _is_worth_a_block(first, body, len(group), repeats[kind]):
                continue
            block, arguments = make_block(kind, first.scope.path, [body for _, body in group], names)
            blocks.append(block)
            depths[block] = _depth(body, depths)
            for (call, body), values in zip(group, arguments):
                call.statements = [Statement(block, body.inputs, body.outputs, values, call.scope.path)]

    statements = _named(with_loops(_own_statements(top), last_use), "")
    name_blocks(blocks, names)
    return Program(blocks, Body(network.inputs, statements, list(network.outputs.values())))


def _statement(step: Step) -> Statement:
    return Statement(step.op, step.inputs, step.outputs, step.arguments, step.path, step)


def _last_uses(network: Network) -> dict[Wire, int]:
    """The position of the last step that takes each wire or reads its shape."""
    found = {
        wire: position for position, step in enumerate(network.steps) for wire in (*step.inputs, *step.read_wires())
    }
    return found | dict.fromkeys(network.outputs.values(), len(network.steps))


def _between_sharers(steps: Sequence[Step]) -> Iterator[Scope]:
    """`share` and `tie` name a node, so the two must stand in one body."""
    for step in steps:
        for owner in step.linked_steps():
            around_both = set(common_scope(step.scope, owner.scope).lineage())
            yield from (scope for each in (step, owner) for scope in each.scope.lineage() if scope not in around_both)


def _own_statements(call: Call) -> list[Statement]:
    statements = [
        statement
        for part in call.parts
        for statement in (part.statements if isinstance(part, Call) else [_statement(part)])
    ]
    if len(statements) == 1 and statements[0].path and call.scope.parent and statements[0].loop is None:
        return [replace(statements[0], path=call.scope.path)]  # the shorter name says the same
    return statements


def _body(call: Call, last_use: dict[Wire, int]) -> Body:
    made = [wire for statement in call.statements for wire in statement.outputs]
    inside = set(made)
    inputs = dict.fromkeys(wire for statement in call.statements for wire in statement.inputs if wire not in inside)
    outputs = [wire for wire in made if last_use.get(wire, -1) >= call.end]
    statements = [replace(each, path=call.renamed(each.path)) for each in with_loops(call.statements, last_use)]
    statements = _named(statements, call.scope.path)
    return Body(list(inputs), statements, outputs)


def _depth(body: Body, depths: dict[object, int]) -> int:
    return 1 + max(depths[statement.callee] + bool(statement.loop) for statement in body.statements)


def _is_worth_a_block(call: Call, body: Body, calls: int, calls_of_class: int) -> bool:
    statements = body.statements
    loops = any(map(is_looped, statements))
    if len(statements) < 2:
        return False
    if not is_pytorch_class(call.scope.module):
        return calls > 1 or (calls_of_class > 1 and len(statements) > 3 and not loops)
    if not isinstance(call.scope.module, nn.Sequential):
        return calls > 1
    # An `nn.Sequential` inside a block of the user's is just how that block lists its layers.
    outer = call.scope.parent
    is_part_of_a_block = outer and outer.parent and not is_pytorch_class(outer.module)
    has_blocks = any(isinstance(statement.callee, Block) for statement in statements)
    return calls > 1 and (loops or not is_part_of_a_block) and (len(statements) > 2 or has_blocks)


def _named(statements: Sequence[Statement], prefix: str) -> list[Statement]:
    """Name each layer and block after its path inside the module at `prefix`."""
    taken: set[str] = set()
    named = []
    for statement in statements:
        name = _name_of(statement, prefix) if statement.path or (statement.step and statement.step.weights) else ""
        if statement.step and statement.step.owner:
            name = ""
        wanted = name
        while name and name in taken:
            name = f"{wanted}_{len(taken)}" if name == wanted else f"{name}_"
        taken.add(name)
        named.append(replace(statement, name=name))
    return named


def _name_of(statement: Statement, prefix: str) -> str:
    path = statement.path
    if prefix and f"{path}.".startswith(f"{prefix}."):
        path = path[len(prefix) + 1 :]
    if not path or path.isdigit():
        what = statement.callee if isinstance(statement.callee, str) else "block"
        path = f"{'layer' if what == KEPT else what}{path}"
    name = identifier(path)
    stem, number = stem_and_number(name)
    return f"{name}_" if stem == "n" and number is not None else name  # the automatic ids are n0, n1 and so on
