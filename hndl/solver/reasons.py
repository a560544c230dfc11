"""Say where a number came from, in the author's terms."""

from __future__ import annotations

from collections.abc import Iterable

from ..shapes import format_shape
from ..text import listing
from .facts import DTYPE, RANK, Fact, NodeState, Tensor
from .nouns import noun

_LONGEST_CHAIN = 8
_MOST_STEPS = 200


def derivation(facts: Iterable[Fact]) -> list[Fact]:
    """The facts behind these, causes before effects and without mere copies. A long history loses its far end."""
    seen: set[int] = set()
    ordered: list[Fact] = []
    stack = [(fact.origin, False) for fact in reversed(list(facts))]
    while stack:
        fact, expanded = stack.pop()
        if expanded:
            ordered.append(fact)
        elif id(fact) not in seen and len(seen) < _MOST_STEPS:
            seen.add(id(fact))
            stack += [(fact, True), *((cause.origin, False) for cause in reversed(fact.causes))]
    return ordered


def shown(fact: Fact) -> str:
    if isinstance(fact.holder, NodeState) and fact.holder.call.operator:
        return fact.holder.call.operator.args[str(fact.key)].show(fact.value)
    return str(fact.value)


def measure(fact: Fact, amount: object) -> str:
    """`the height 24`, or `24 on axis 1` where the axis has no name."""
    what = noun(fact)
    if isinstance(fact.holder, NodeState):
        return f"{what} = {amount}"
    return f"{amount} on axis {fact.key}" if what.startswith("size of") else f"the {what} {amount}"


def axis_name(fact: Fact) -> str:
    """`the height`, or `axis 1` where the axis has no name."""
    what = noun(fact)
    return what.removeprefix("size of ") if what.startswith("size of") else f"the {what}"


def _contract(fact: Fact) -> str:
    """A contract fact's rule holds the port's name and declared shape."""
    return f"the {fact.kind} {fact.rule}" if fact.kind == "input" else fact.rule


def declarer(fact: Fact) -> str:
    """What declared an output's fact: `output_shape`, `-o`, or `the output name`."""
    return fact.rule.rpartition(" [")[0] or fact.rule.removesuffix(" ?")


def sentence(fact: Fact) -> str:
    """One step of a derivation."""
    if fact.kind in ("input", "output"):
        return f"{fact.value} is {axis_name(fact)} of {_contract(fact)}"
    assert fact.node
    if fact.kind == "written":
        policy = fact.node.call.policy
        how = "" if fact.key in fact.node.call.written else f", by its policy {policy}" if policy else ", by default"
        return f"{shown(fact)} is {fact.key} of {fact.node}{how}"
    verb = "gives" if fact.holder is fact.node or getattr(fact.holder, "producer", None) is fact.node else "needs"
    if fact.key == RANK:
        return f"{fact.node} {verb} {fact.value} axes"
    if fact.key == DTYPE:
        return f"{fact.node} {verb} {fact.value}"
    sources = [shown(cause) for cause in fact.causes if isinstance(cause.holder, Tensor)]
    how = f" = {fact.rule}" if fact.rule and fact.causes else f", {fact.rule}" if fact.rule else ""
    if not how and sources:
        how = f", from {listing(sources)}"
    return f"{fact.node} {verb} {measure(fact, shown(fact) + how)}"


def trace(fact: Fact) -> str:
    """A number's history in one line: `24 comes from 25 (input x) → 12 (max_pool, line 2) → 24 (upsample, line 3)`."""
    chain = [fact.origin]
    while (
        isinstance(fact.key, int) and len(sizes := [c for c in chain[-1].causes if isinstance(c.holder, Tensor)]) == 1
    ):
        chain.append(sizes[0].origin)
    if len(chain) == 1:
        return sentence(chain[0])
    steps = [f"{shown(step)} ({_source(step)})" for step in reversed(chain)]
    if len(steps) > _LONGEST_CHAIN:
        steps[2 : 3 - _LONGEST_CHAIN] = ["..."]
    return f"{axis_name(fact)} goes {' → '.join(steps)}"


def _source(fact: Fact) -> str:
    if fact.node is None:
        return f"input {fact.rule.split()[0]}" if fact.kind == "input" else declarer(fact)
    return str(fact.node).replace(" (", ", ").removesuffix(")")


def keepers(fact: Fact) -> list[NodeState]:
    """The nodes that passed a number on unchanged, after the one that set it."""
    nodes = []
    while fact.origin is not fact:
        if fact.node and fact.node is not fact.origin.node:
            nodes.append(fact.node)
        fact = fact.causes[0]
    return list(dict.fromkeys(reversed(nodes)))


def explain(node: NodeState) -> str:
    """Why each inferred argument and each output size of a node is what it is."""
    call = node.call
    shapes = [
        ", ".join(format_shape(node.ports[port].shape) for port in ports) for ports in (call.inputs, call.outputs)
    ]
    lines = [f"{call.id}: {node.by_line} {shapes[0]} → {shapes[1]}"]
    subjects = [(f"{name} = {shown(fact)}", fact) for name, fact in node.facts.items() if fact.kind == "derived"]
    for port in call.outputs:
        axes = [node.ports[port].facts[axis] for axis in range(1, node.ports[port].get(RANK))]
        subjects += [
            (f"{noun(fact)} of {'the output' if port == 'out' else port} = {fact.value}", fact) for fact in axes
        ]
    explained: dict[int, str] = {}
    for title, fact in subjects:
        if id(fact.origin) in explained:
            lines.append(f"  {title}: the same as {explained[id(fact.origin)]}")
            continue
        explained[id(fact.origin)] = title.partition(" = ")[0]
        steps = [sentence(step) for step in derivation([fact]) if step.kind != "written" or _worth_telling(step, fact)]
        if len(steps) > 2 * _LONGEST_CHAIN:
            steps[3:-_LONGEST_CHAIN] = ["..."]
        if kept := [other for other in keepers(fact) if other is not node]:
            steps.append(f"{listing(kept, most=3)} {'keeps' if len(kept) == 1 else 'keep'} it")
        lines += [f"  {title}", *(f"    {step}" for step in steps)]
    return "\n".join(lines)


def _worth_telling(argument: Fact, subject: Fact) -> bool:
    assert argument.node
    spelled_out = argument.key in argument.node.call.written and not isinstance(argument.value, tuple)
    return argument is subject.origin or spelled_out
