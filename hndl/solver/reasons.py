"""Say where a number came from, in the author's terms."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..shapes import format_shape
from ..text import listing
from .facts import DTYPE, RANK, Fact, NodeState, Tensor
from .nouns import noun

_LONGEST_CHAIN = 8
_MOST_STEPS = 200


def derivation(facts: Iterable[Fact]) -> list[Fact]:
    """The facts behind these, causes before effects and without mere copies. A long history loses its far end."""
    seen: set[Fact] = set()
    ordered: list[Fact] = []
    stack = [(fact.origin, False) for fact in reversed(list(facts))]
    while stack:
        fact, expanded = stack.pop()
        if expanded:
            ordered.append(fact)
        elif fact not in seen and len(seen) < _MOST_STEPS:
            seen.add(fact)
            stack.append((fact, True))  # to be added once its causes have been
            stack += [(cause.origin, False) for cause in reversed(fact.causes)]
    return ordered


def shown(fact: Fact) -> str:
    """A fact's value, as a config would write it."""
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
        text = f"{shown(fact)} is {fact.key} of {fact.node}"
        call = fact.node.call
        if fact.key in call.written:
            return text
        return f"{text}, by its policy {call.policy}" if call.policy else f"{text}, by default"

    is_input = isinstance(fact.holder, Tensor) and fact.holder.producer is not fact.node
    verb = "needs" if is_input else "gives"
    if fact.key == RANK:
        return f"{fact.node} {verb} {fact.value} axes"
    if fact.key == DTYPE:
        return f"{fact.node} {verb} {fact.value}"
    return f"{fact.node} {verb} {measure(fact, shown(fact) + _how(fact))}"


def _how(fact: Fact) -> str:
    if fact.rule:
        return f" = {fact.rule}" if fact.causes else f", {fact.rule}"
    if sizes := _sizes_behind(fact):
        return f", from {listing([shown(size) for size in sizes])}"
    return ""


def _sizes_behind(fact: Fact) -> list[Fact]:
    """The causes that are about tensors, and not arguments."""
    return [cause for cause in fact.causes if isinstance(cause.holder, Tensor)]


def trace(fact: Fact) -> str:
    """A number's history in one line: `24 comes from 25 (input x) → 12 (max_pool, line 2) → 24 (upsample, line 3)`."""
    chain = [fact.origin]
    while isinstance(fact.key, int) and len(sizes := _sizes_behind(chain[-1])) == 1:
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
    while fact.is_copy:
        if fact.node and fact.node is not fact.origin.node:
            nodes.append(fact.node)
        fact = fact.causes[0]
    return list(dict.fromkeys(reversed(nodes)))


def they_keep(nodes: list[NodeState]) -> str:
    """The start of a sentence about `keepers`."""
    verb = "keeps" if len(nodes) == 1 else "keep"
    return f"{listing(nodes, most=3)} {verb}"


def explain(node: NodeState) -> str:
    """Why each inferred argument and each output size of a node is what it is."""
    call = node.call
    inputs = ", ".join(format_shape(tensor.shape) for tensor in node.inputs)
    outputs = ", ".join(format_shape(tensor.shape) for tensor in node.outputs)
    lines = [f"{call.id}: {node.by_line} {inputs} → {outputs}"]
    explained: dict[Fact, str] = {}
    for subject, fact in _subjects(node):
        title = f"{subject} = {shown(fact)}"
        if fact.origin in explained:
            lines.append(f"  {title}: the same as {explained[fact.origin]}")
            continue
        explained[fact.origin] = subject
        steps = [sentence(step) for step in derivation([fact]) if step.kind != "written" or _worth_telling(step, fact)]
        if len(steps) > 2 * _LONGEST_CHAIN:
            steps[3:-_LONGEST_CHAIN] = ["..."]
        if kept := [other for other in keepers(fact) if other is not node]:
            steps.append(f"{they_keep(kept)} it")
        lines += [f"  {title}", *(f"    {step}" for step in steps)]
    return "\n".join(lines)


def _subjects(node: NodeState) -> Iterator[tuple[str, Fact]]:
    """The inferred arguments and the output sizes, each with its name."""
    for name, fact in node.facts.items():
        if fact.kind == "derived":
            yield str(name), fact
    for tensor in node.outputs:
        tensor_name = "the output" if tensor.port == "out" else tensor.port
        for axis in range(1, tensor.get(RANK)):
            yield f"{noun(tensor.facts[axis])} of {tensor_name}", tensor.facts[axis]


def _worth_telling(argument: Fact, subject: Fact) -> bool:
    """An argument is not if it has its default, or if it is a pair, which the formula spells out anyway."""
    assert argument.node
    spelled_out = argument.key in argument.node.call.written and not isinstance(argument.value, tuple)
    return argument is subject.origin or spelled_out
