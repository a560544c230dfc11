"""Turn a node's failure into a diagnostic, with the remedies that are worth trying."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import Diagnostic
from ..graph import Call
from ..language import venues
from ..operator.view import Advice
from ..shapes import axis_noun, names_in
from ..text import listing
from .facts import DTYPE, RANK, Fact, Failure, NodeState, Tensor
from .node_view import View
from .nouns import noun
from .reasons import derivation, keepers, they_keep, trace
from .store import Store

_MOST_NOTES = 4
_MOST_ADVISERS = 6


class Suspect(NamedTuple):
    """An axis of the contract that one of the clashing numbers came from."""

    side: str
    port: str
    axis: int


@dataclass
class Problem:
    """A diagnostic, with what `repairs/` needs to look for fixes."""

    diagnostic: Diagnostic
    advice: list[tuple[Call, Advice]] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    clashes: int = 0
    """How many axes clash, if that is what is wrong."""
    output: str = ""
    """The output whose declared shape is not met, if that is what is wrong."""
    last_resort: str = ""
    """Help for when no fix works and no operator has advice."""


def node_problem(node: NodeState, failure: Failure, store: Store) -> Problem:
    marked = next((fact for fact in failure.facts if fact.holder is node and node.span_of(fact.key)), None)
    notes = (*failure.notes, *_notes(_worth_a_note(node, failure.facts), store), *node.call.notes)
    if owner := node.call.options.share:
        notes += (f"this call runs the module of {owner} again",)
    span = node.span_of(marked.key) if marked else node.span
    diagnostic = Diagnostic(failure.code, failure.message, span, notes=notes, help=failure.help, node=node.call.id)
    problem = Problem(diagnostic, [(node.call, advice) for advice in failure.advice])
    problem.clashes = failure.clashes or _clashing_axes(node, failure)
    problem.last_resort = _last_resort(node, failure)
    _gather(problem, node, failure.facts, store)
    return problem


def _clashing_axes(node: NodeState, failure: Failure) -> int:
    """For a relation's own error about two inputs: on how many axes it names the sizes of both."""
    axes = Counter(fact.key for fact in failure.facts if fact.holder in node.inputs and isinstance(fact.key, int))
    return sum(1 for times in axes.values() if times > 1)


def _worth_a_note(node: NodeState, facts: tuple[Fact, ...]) -> list[Fact]:
    """The numbers of a failure whose history the reader needs."""
    chosen = []
    for fact in facts:
        # A number that this node worked out is in the message already; its note starts from what went in.
        for source in fact.origin.causes if fact.origin.node is node else (fact,):
            is_rank_of_input = source.key == RANK and source.origin.kind == "input"
            if source.origin.node is not node and not is_rank_of_input:
                chosen.append(source)
    # The caret marks an argument that is written; one that has its default needs words.
    for fact in facts:
        if fact.holder is node and fact.kind == "written" and fact.key not in node.call.written:
            chosen.append(fact)
    return chosen


def _last_resort(node: NodeState, failure: Failure) -> str:
    call = node.call
    if failure.clashes and len(call.inputs) > 1:
        return (
            "change the layers that set these sizes, or adapt one tensor first: resize or pad changes a height, a width"
            " or a length, and linear or a conv of kernel_size=1 changes features or channels"
        )
    if len(call.inputs) > 1 and any(fact.key == RANK for fact in failure.facts):
        return "add the missing axes with reshape, or remove the extra ones with flatten() or a pooling layer"
    assert call.operator
    return f"change the call, or the layers that lead to it; its form is {call.operator.signature}"


def output_problem(name: str, tensor: Tensor, failure: Failure, store: Store) -> Problem:
    """Blame the line that set the number, which is where a reader would change it."""
    fact = failure.facts[0]
    origin = fact.origin
    node = origin.node if origin.node and fact.key != RANK else tensor.producer
    written = node.span_of(origin.key) if node and origin.kind == "written" else None
    notes = [] if written or fact.key == RANK else _notes([fact], store)
    if isinstance(fact.key, int) and (kept := keepers(fact)):
        notes.append(f"{they_keep(kept)} this {noun(fact)}")
    diagnostic = Diagnostic(
        code=failure.code,
        message=failure.message,
        span=written or (node.span if node else None),
        label="set here" if written else "",
        notes=(*notes, *failure.notes),
        help=failure.help,
        node=node.call.id if node else None,
    )
    last_resort = "change the layers that set the size, or declare the shape that the network gives"
    problem = Problem(diagnostic, clashes=failure.clashes, output=name, last_resort=last_resort)
    _gather(problem, node, failure.facts, store)
    return problem


def _notes(facts: list[Fact], store: Store) -> list[str]:
    notes = list(dict.fromkeys(trace(fact) for fact in facts))[:_MOST_NOTES]
    free = set(names_in(*(fact.value for fact in facts)))
    if conditions := [str(condition) for condition in store.conditions.merged() if free & set(condition.names)]:
        notes.append(f"the network also needs {listing(conditions)}")
    return notes


def _gather(problem: Problem, blamed: NodeState | None, facts: tuple[Fact, ...], store: Store) -> None:
    """Ask the node that is blamed, and those that supplied its numbers, what they would change."""
    history = derivation(facts)
    suppliers = [fact.node for fact in reversed(history) if fact.node and fact.kind == "derived" and fact.key != DTYPE]
    for node in list(dict.fromkeys(filter(None, (blamed, *suppliers))))[:_MOST_ADVISERS]:
        operator = node.call.operator
        if operator and operator.advice:
            view = View(node, store)
            view.failed = node is blamed and node.failed
            try:
                offered = list(operator.advice(view) or ())
            except Exception:  # advice is a courtesy: a fault in it must not hide the error that it is about
                offered = []
            store.roll_back()
            # A node that only supplied a number is heard if it has an edit, which can be tried.
            problem.advice += [(node.call, item) for item in offered if view.failed or item.insert or item.arguments]
    for fact in reversed(history):
        if fact.kind in ("input", "output") and isinstance(fact.key, int) and fact.key and isinstance(fact.value, int):
            problem.suspects.append(Suspect(fact.kind, fact.role, fact.key))
        elif fact.kind == "written" and fact.node and (operator := fact.node.call.operator):
            name = str(fact.key)
            if operator.args[name].inferable and fact.node.span_of(name):
                advice = Advice(_leave_out(fact.node, name), arguments={name: None})
                problem.advice.append((fact.node.call, advice))


def _leave_out(node: NodeState, name: str) -> str:
    call = node.call
    assert call.site and call.operator
    if len(call.site.parts) > 1:
        return f"leave {name} out of {node.by_line} to have it inferred"
    what = "the width" if name == "out_features" else name
    return f"write {call.alias}() to have {what} inferred"


def open_problem(node: NodeState, *, reaches_output: bool) -> Problem:
    """A node whose output nothing fixes. If the size reaches one of the network's outputs, declaring that would do."""
    call = node.call
    assert call.operator
    tensor = next(tensor for tensor in node.outputs if not tensor.complete)
    missing = [name for name, arg in call.operator.args.items() if arg.inferable and name not in node.args]
    missing = [name for name in missing if call.operator.args[name].positional] or missing
    notes = [
        f"any {axis_noun(tensor.get(RANK), axis)} from {low} to {high} would fit"
        for axis, (low, high) in tensor.bounds.items()
        if high is not None and axis not in tensor.facts
    ]
    if missing:
        message = f"nothing fixes {listing(missing)} of {call.alias}, so its output {tensor} stays open"
        remedy = f"write a value for {listing(missing)}"
    else:
        message = f"nothing fixes the output of {call.alias}: {tensor}"
        remedy = "write the missing size here, or on a layer next to it"
    if reaches_output:
        remedy += f", or {venues.DECLARE_OUTPUT.python}"
    notes += call.notes
    return Problem(Diagnostic("E_AMBIGUOUS", message, node.span, notes=tuple(notes), help=remedy, node=call.id))
