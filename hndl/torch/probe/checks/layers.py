"""Faults in the choice of layers and their settings."""

from __future__ import annotations

from collections.abc import Iterator

from ....text import count
from ..calls import LayerCall
from ..findings import Finding
from ..recording import Recording
from ..wiring import GraphStep, Wiring
from .symptom import Symptom, percent

HEAVY_DROPOUT = 0.85
"""Rates up to 0.8 are in use. One above is nearly always the share to keep, as TensorFlow 1 took it."""
FEWEST_FOR_BATCH_NORM = 4
"""Two values always normalize to 1 and -1, and three are hardly better."""


def disturbances(recording: Recording) -> Iterator[Finding]:
    """Dropout and batch norms that upset the values after them."""
    for step in recording.graph.steps:
        where = recording.where(step.at)
        rate = max(step.calls.dropout, getattr(step.module, "drop_prob", None) or 0)
        if rate > HEAVY_DROPOUT:
            remedy = "the rate is the share to drop, not to keep; 0.1 to 0.5 is usual"
            yield Finding("dropout", step.at, f"{where} drops {percent(rate)} of its values in training", remedy)

        values = recording.batch_norm_values.get(step.at)
        if values is None or (values >= FEWEST_FOR_BATCH_NORM and recording.batch_size > 1):
            continue
        sample = "one example" if recording.batch_size == 1 else count(values, "value")
        subject = where if step.category == "normalization" else f"A batch norm in {where}"
        message = f"{subject} takes each channel's statistics from {sample}"
        if values == 1:
            message += ", which PyTorch refuses"
        remedy = "use larger batches and drop_last=True, or group_norm or layer_norm; to predict, call model.eval()"
        yield Finding("batch_norm", step.at, message, remedy)


def missing_activations(recording: Recording) -> Iterator[Finding]:
    graph = recording.graph
    pairs = [(step, following) for step in graph.steps if (following := _redundant_after(graph, step))]
    for step, following in pairs:
        layers = f"{recording.where(step.at)} and {recording.where(following.at)}"
        message = f"There is no activation between {layers}, so together they are one linear map"
        yield Finding("linear", step.at, message, "put relu() or gelu() between them")
    if not pairs and (first := _first_without_any_activation(graph)):
        message = f"No activation follows {recording.where(first.at)} or any other layer"
        yield Finding("linear", first.at, message, "put relu() or gelu() after each layer but the last")


def _first_without_any_activation(graph: Wiring) -> GraphStep | None:
    """The first layer of a chain that has nothing but layers, pools and changes of shape."""
    layers = [step for step in graph.steps if step.layer and step.trains and not step.is_custom]
    others = (step for step in graph.steps if step not in layers)
    if not all(step.category in ("shape", "spatial", "regularization") and not step.has_parameters for step in others):
        return None
    if not all(map(graph.is_on_trunk, layers)) or not any(graph.leads_to(layers[0], step.at) for step in layers[1:]):
        return None
    kinds = {step.layer.function for step in layers if step.layer}
    # Two of a kind were not reported as a pair, so they are one that was split on purpose.
    return layers[0] if len(layers) > 2 or len(kinds) > 1 else None


def blame(recording: Recording, symptom: Symptom) -> list[Finding]:
    """A new batch norm in eval mode normalizes nothing, so values shrink or grow as if it were not there."""
    if symptom.suspect != "small weights":
        return []
    for step in recording.graph.steps:
        if step.has_idle_batch_norm and not step.is_checkpoint:
            message = f"{recording.where(step.at)} is in eval mode but has seen no data, so it normalizes nothing"
            return [Finding("batch_norm", step.at, message, "call model.train()")]
    return []


def _redundant_after(graph: Wiring, step: GraphStep) -> GraphStep | None:
    """The next layer, if one layer could do all that the two do."""
    if step.layer is None or step.is_custom or not step.trains:
        return None
    following = step
    while following is step or _is_affine(following):
        readers = graph.next_steps(following)
        if len(readers) != 1 or following.at in graph.outputs.values():
            return None
        [following] = readers
    if following.layer is None or following.is_custom or not following.trains:
        return None
    if graph.is_normalized(step) and set(step.layer.kernel) == set(following.layer.kernel) == {1}:
        return None  # MobileNet's linear bottleneck, at any width
    return None if _is_factorization(step.layer, following.layer) else following


def _is_affine(step: GraphStep) -> bool:
    is_batch_norm = bool(step.batch_norms) and step.category == "normalization"
    return is_batch_norm or step.category == "regularization"


def _is_factorization(first: LayerCall, second: LayerCall) -> bool:
    """Whether two layers are one that was split on purpose, to save parameters or to make a bottleneck."""
    if first.function != second.function or first.groups > 1 or second.groups > 1:
        return True
    if len(set(first.kernel)) > 1:  # as 7 × 1 and then 1 × 7
        return True
    return len(first.matrix) < min(first.inputs, len(second.matrix))
