"""Parameters that no gradient reaches: they are frozen, or the loss or a node cuts them off."""

from __future__ import annotations

from collections.abc import Iterator

from ....text import count, listing
from ..findings import Finding
from ..loss_trace import CRITERIA, STEPS
from ..recording import Recording
from ..wiring import GraphStep
from .weights import is_gate

_SOFT = "score the output itself, as cross_entropy and mse_loss do, and keep such steps for the accuracy"


def faults(recording: Recording) -> Iterator[Finding]:
    """Those that hold for any values."""
    if not recording.has_loss:
        return
    if not any(step.trains for step in recording.graph.steps):
        yield _frozen(recording)
    if recording.loss is None:
        return
    if cut := _cut_in_loss(recording):
        yield cut
        return
    yield from _ignored_outputs(recording)
    yield from _cuts_in_network(recording)
    yield from _unused_parameters(recording)


def flat_places(recording: Recording) -> Iterator[Finding]:
    """Where a gradient arrives and exactly 0 goes on. Many other faults have this effect, so it is a last resort."""
    if recording.output_gradients and not any(recording.output_gradients.values()):
        if recording.loss == 0:
            message = "The loss is exactly 0, and so is every gradient"
            remedy = "check that it does not compare the output with itself, and that no mask or weight is all 0"
        else:
            message = "The loss has no slope at this output, so every gradient is 0"
            remedy = "look in it for a clamp, a step or a factor of 0"
        yield Finding("loss", None, message, remedy)
        return

    graph = recording.graph
    gates = [step for step in graph.steps if is_gate(recording, step)]
    for step in reversed(graph.steps):
        if not any(map(recording.gradient, step.outputs)) or step.category == "regularization":
            continue
        blocked = [at for at in step.inputs if at in recording.reached and not recording.gradient(at)]
        starved = _training_before(recording, blocked)
        if starved and not any(gate is step or _opens(recording, gate, step) for gate in gates):
            message = f"No gradient passes {recording.where(step.at)}, so {_cannot_learn(starved)}"
            remedy = "it is flat at these values: look for rounding, a clamp or a factor of 0"
            yield Finding("vanishing", step.at, message, remedy)
            return


def _opens(recording: Recording, gate: GraphStep, blocker: GraphStep) -> bool:
    """Whether the blocker multiplies by the gate's values, and the gate has a gradient to open by."""
    has_gradient = bool(recording.readings[gate.at].parameter_gradient)
    return has_gradient and len(blocker.inputs) > 1 and recording.graph.leads_to(gate, blocker.at)


def _frozen(recording: Recording) -> Finding:
    steps = [step for step in recording.graph.steps if step.has_parameters]
    if not steps:
        return Finding("frozen", None, "The model has no parameters, so nothing can learn", "add a layer that has some")
    if all(step.is_checkpoint for step in steps):
        remedy = "a checkpoint is frozen unless it has trainable=True; pass that, or add a layer after it"
    elif all(step.is_checkpoint or step.options.trainable is False for step in steps):
        remedy = "remove trainable=False from the layers that should learn"
    else:
        remedy = "call requires_grad_(True) on the model, or on the layers that should learn"
    return Finding("frozen", None, "Every parameter is frozen, so nothing can learn", remedy)


def _cut_in_loss(recording: Recording) -> Finding | None:
    names = [name for name, _ in recording.trace.cuts]
    criteria = [use for use in recording.trace.uses if use.function in CRITERIA]
    is_cut = not recording.output_gradients or (bool(criteria) and not any(use.has_gradient for use in criteria))
    if is_cut:
        if not any(recording.dtypes[at].is_floating_point for at in recording.graph.outputs.values()):
            return Finding("detached", None, "The output is no float, so it has no gradient", _SOFT)
        name = names[0] if names else None
        culprit = _spelled(name) if name else "Something"
        remedy = "remove it, and compute the loss with PyTorch's functions from start to end"
        if name not in (None, "detach", "data", "item", "numpy", "tolist", "array", "float", "no_grad"):
            remedy = _SOFT
        return Finding("detached", None, f"{culprit} in the loss cuts it off from the model", remedy)
    steps = [name for name in names if name in STEPS]
    if steps and not any(recording.output_gradients.values()):
        return Finding("detached", None, f"{steps[0]}() in the loss has no slope, so every gradient is 0", _SOFT)
    return None


def _spelled(name: str) -> str:
    if name in ("eq", "ne", "gt", "ge", "lt", "le"):
        return "A comparison"
    return {"data": ".data", "array": "NumPy", "to": "A cast"}.get(name, f"{name}()")


def _ignored_outputs(recording: Recording) -> Iterator[Finding]:
    graph = recording.graph
    used = [graph.outputs[name] for name, gradient in recording.output_gradients.items() if gradient != 0]
    for name, at in graph.outputs.items():
        if not used or at in used:
            continue
        own = [step for step in _training_before(recording, [at]) if not any(graph.leads_to(step, u) for u in used)]
        if not own:
            continue
        cut = next((function for function, origin in recording.trace.cuts if name in origin.outputs), None)
        if cut:
            message = f"{_spelled(cut)} in the loss cuts off the output {name}, so {_cannot_learn(own)}"
            yield Finding("detached", at, message, "remove it, or freeze those layers if they should not learn")
        elif name not in recording.output_gradients:
            message = f"The loss does not use the output {name}, so {_cannot_learn(own)}"
            term = f'out["{name}"]' if graph.has_config else name
            yield Finding("unused", at, message, f"add a term for {term}, or remove that output")


def _cuts_in_network(recording: Recording) -> Iterator[Finding]:
    graph = recording.graph
    used = [graph.outputs[name] for name in recording.output_gradients]
    for step in graph.steps:
        waiting = [at for at in step.inputs if _carries_gradient(recording, at) and at not in recording.reached]
        # If its own output waits in vain too, the cut is further on.
        is_cut = any(at in recording.reached or not _carries_gradient(recording, at) for at in step.outputs)
        if not waiting or not is_cut or not any(graph.leads_to(step, at) for at in used):
            continue
        before = _training_before(recording, waiting)
        if starved := [early for early in before if recording.reached_parameters.isdisjoint(early.module.parameters())]:
            message = f"No gradient passes {recording.where(step.at)}, so {_cannot_learn(starved)}"
            if step.is_custom:
                remedy = "look in its forward for detach(), .data, no_grad(), NumPy, a comparison or an integer"
            elif len(step.inputs) == 1 and recording.dtypes[step.at].is_floating_point:  # as in detach or randn_like
                remedy = "it gives its input no gradient: remove it, add a path round it, or freeze those layers"
            else:
                remedy = "integers, bools and masks carry no gradient, so keep these values as floats"
            yield Finding("detached", step.at, message, remedy)


def _unused_parameters(recording: Recording) -> Iterator[Finding]:
    for step in recording.graph.steps:
        is_needed = any(recording.graph.leads_to(step, recording.graph.outputs[n]) for n in recording.output_gradients)
        is_reached = step.at in recording.reached or not _carries_gradient(recording, step.at)
        if not step.is_custom or not is_needed or not is_reached:
            continue
        unused = [
            name
            for name, parameter in step.module.named_parameters()
            if parameter.requires_grad and parameter not in recording.reached_parameters
        ]
        if unused:
            what = f"{count(len(unused), 'parameter')} of {recording.where(step.at)}"
            message = f"No gradient reaches {what}: {listing(unused, most=3)}"
            yield Finding("unused", step.at, message, "check that its forward uses them, without detach() or .data")


def _carries_gradient(recording: Recording, at: str) -> bool:
    return recording.readings[at].gradient is not None


def _training_before(recording: Recording, readings: list[str]) -> list[GraphStep]:
    graph = recording.graph
    if not readings:  # as for nearly every node, so this keeps the checks linear
        return []
    return [step for step in graph.steps if step.trains and any(graph.leads_to(step, at) for at in readings)]


def _cannot_learn(steps: list[GraphStep]) -> str:
    return f"{listing([step.node.id for step in steps], most=3)} cannot learn"
