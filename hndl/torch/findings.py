"""What a batch's readings say is wrong with a network, and where it begins."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ..errors import count, listing
from ..plan.regraph import operator_of
from .model import Model
from .readings import Reading

DEAD_SHARE = 0.75
"""A healthy deep ReLU network can start with half of its units silent."""
SILENT_SHARE = 0.98
ENOUGH_VALUES = 16
"""With fewer values for each unit, it can be zero throughout by chance."""
GRADIENT_RATIO = 1e4


class Finding(NamedTuple):
    """`at` is the id of a reading, or `None` for the loss."""

    kind: Literal["nan", "infinity", "dead", "vanishing", "exploding"]
    at: str | None
    message: str
    help: str


def findings(model: Model, readings: Sequence[Reading], loss: float | None) -> list[Finding]:
    return [*_not_finite(model, readings, loss), *_dead(model, readings), *_gradients(model, readings)]


def _where(model: Model, reading: Reading) -> str:
    line = model.plan[reading.node].line if reading.node else None
    return f"{reading.id} ({reading.op}{f', line {line}' if line else ''})"


def _not_finite(model: Model, readings: Sequence[Reading], loss: float | None) -> Iterator[Finding]:
    first = next((reading for reading in readings if reading.nans or reading.infinities), None)
    for reading in dict.fromkeys(filter(None, (first, next((r for r in readings if r.nans), None)))):
        state = model[reading.node].state_dict() if reading.node else {}
        if reading.node is None:
            remedy = "it is in the batch, so check the data and its normalization"
        elif bad := [
            name for name, tensor in state.items() if hasattr(tensor, "isfinite") and not tensor.isfinite().all()
        ]:
            remedy = f"its {listing(bad, most=3)} is not finite: reload the weights, and lower the learning rate"
        elif reading is first:
            remedy = "its inputs are finite, so look for an overflow, a division by zero or the root of a negative"
        else:
            remedy = "it follows from the infinity before it"
        what = count(reading.nans, "NaN") if reading.nans else count(reading.infinities, "infinity", "infinities")
        message = f"The first {'NaN' if reading.nans else 'infinity'} is at {_where(model, reading)}, which has {what}"
        yield Finding("nan" if reading.nans else "infinity", reading.id, message, remedy)
    if first or loss is None:
        return
    if not math.isfinite(loss):
        remedy = "check the labels, and any logarithm or division in the loss"
        yield Finding(
            "nan" if math.isnan(loss) else "infinity", None, f"The loss is {loss}, from a finite output", remedy
        )
        return
    # A ReLU drops a NaN gradient where it is off, so only one that reaches a parameter does harm.
    if all(math.isfinite(reading.parameter_gradient or 0) for reading in readings):
        return
    broken = {reading.id: reading.gradient for reading in readings if not math.isfinite(reading.gradient or 0)}
    for reading in (reading for reading in reversed(readings) if reading.node):
        sources = [
            name for ref in model.plan[reading.node or ""].inputs.values() if ref for name in (str(ref), ref.node)
        ]
        made = [broken[name] for name in sources if name in broken] + [reading.parameter_gradient]
        norm = broken.get(reading.id) or next((norm for norm in made if not math.isfinite(norm or 0)), None)
        if norm:
            place = "the loss" if reading.id in broken else _where(model, reading)
            kind: Literal["nan", "infinity"] = "nan" if math.isnan(norm) else "infinity"
            message = (
                f"The values are finite, but the gradient turns {'NaN' if kind == 'nan' else 'infinite'} in {place}"
            )
            remedy = "it has no finite slope at some input, as a root or a norm has at zero; add an epsilon"
            yield Finding(kind, None if reading.id in broken else reading.id, message, remedy)
            return


def _dead(model: Model, readings: Sequence[Reading]) -> Iterator[Finding]:
    def is_dead(reading: Reading) -> bool:
        operator = operator_of(model.plan[reading.node], model.plan.registry) if reading.node else None
        gate = operator and (operator.category == "activation" or not operator.builtin)
        units = max(reading.shape[1:]) if len(reading.shape) == 3 else reading.shape[1]
        enough = math.prod(reading.shape) >= ENOUGH_VALUES * units
        return bool(gate) and (
            reading.dead == 1 or (enough and (reading.dead >= DEAD_SHARE or reading.zeros >= SILENT_SHARE))
        )

    if dead := list(filter(is_dead, readings)):
        first = dead[0]
        share, what = (first.dead, "units") if first.dead >= DEAD_SHARE else (first.zeros, "values")
        message = f"{math.floor(100 * share)}% of the {what} of {_where(model, first)} are zero"
        message += " for the whole batch" * (what == "units")
        message += f", as are most at {listing([reading.id for reading in dead[1:]], most=3)}" * (len(dead) > 1)
        remedy = "normalize before it, check the bias that feeds it, or lower the learning rate"
        yield Finding("dead", dead[0].id, message, remedy)


def _gradients(model: Model, readings: Sequence[Reading]) -> Iterator[Finding]:
    """Compare the gradient at each layer that trains with that at the network's outputs."""
    ends = {str(port.ref) for port in model.plan.outputs} | {port.ref.node for port in model.plan.outputs if port.ref}
    reference = max((reading.gradient or 0 for reading in readings if reading.id in ends), default=0)
    training = {reading.node for reading in readings if reading.parameter_gradient is not None}
    strongest: dict[str | None, Reading] = {}
    for reading in (r for r in readings if r.node in training and math.isfinite(r.gradient or 0)):
        if (reading.gradient or 0) >= (strongest.setdefault(reading.node, reading).gradient or 0):
            strongest[reading.node] = reading
    if not 0 < reference < math.inf:
        return
    ratios = [(reading, (reading.gradient or 0) / reference) for reading in strongest.values()]
    if faint := [(reading, ratio) for reading, ratio in ratios if ratio < 1 / GRADIENT_RATIO]:
        reading, ratio = faint[-1]
        if ratio:
            least = min(ratio for _, ratio in faint)
            lowest = f", and falls to {least:.0e} further back" if least < ratio / 10 else ""
            message = f"The gradient at {_where(model, reading)} is {ratio:.0e} of that at the output{lowest}"
            remedy = "add skip connections or normalization, or use an activation that does not saturate"
        else:
            message = f"No gradient arrives at {_where(model, reading)}"
            remedy = "look for a dead layer or a detach after it; if weights after it start at zero, this passes"
        yield Finding("vanishing", reading.id, message, remedy)
    if loud := [(reading, ratio) for reading, ratio in ratios if ratio > GRADIENT_RATIO]:
        message = f"The gradient at {_where(model, loud[-1][0])} is {loud[-1][1]:.0e} times that at the output"
        yield Finding("exploding", loud[-1][0].id, message, "start the weights after it smaller, or normalize")
