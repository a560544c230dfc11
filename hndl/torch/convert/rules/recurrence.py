"""`nn.LSTM` and `nn.GRU`."""

from __future__ import annotations

from ....tracing.flow import Operation, Value
from ..steps import Dimension, Unsayable, Wire
from ..translator import Rule, Translator
from ..views import View
from .operands import required_weight
from .randomness import rate_of

_PARAMETERS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _recurrent(t: Translator, operation: Operation) -> None:
    if len(operation.args) != 9 or not isinstance(operation.args[3], bool):
        raise Unsayable(f"runs its {operation.name} on a packed sequence")
    x, start, parameters, _, layers, rate, is_training, is_bidirectional, batch_first = operation.args
    directions = ("", "_reverse") if is_bidirectional else ("",)
    names = [f"{name}_l{layer}{way}" for layer in range(layers) for way in directions for name in _PARAMETERS]
    if len(names) != len(parameters):
        raise Unsayable(f"runs its {operation.name} without biases, or with a projection")
    if t.runs.batch_axis(x) != (0 if batch_first else 1):
        raise Unsayable(f"runs its {operation.name} along the batch")

    cells = layers * len(directions)
    states = [start] if isinstance(start, Value) else start
    given = {port: state for port, state in zip(("h0", "c0"), states) if t.number(state) != 0}
    wire = t.wire(x)
    inputs = [wire, *(_state(t, state, cells) for state in given.values())]
    output, *finals = operation.outputs
    arguments = {
        "hidden": output.shape[-1] // len(directions),
        "layers": layers,
        "bidirectional": is_bidirectional,
        "dropout": rate_of(rate) if is_training and layers > 1 else 0.0,
        "return_state": True,
    }
    weights = {name: required_weight(t, value, operation) for name, value in zip(names, parameters)}
    dimensions = [*wire.dimensions[:2], Dimension("d")]
    step = t.finish(
        operation, operation.name, inputs, arguments, weights=weights, ports=list(given), dimensions=dimensions
    ).step
    assert step
    for final in finals:
        shape = t.shape_with_batch_first(final)
        if cells == 1:  # the operator then leaves that axis out
            t.give(View.of(t.add_output(step, (shape[0], shape[2]), final.dtype), 0).with_new_axis(0), final)
        else:
            t.give(t.add_output(step, shape, final.dtype), final)


def _state(t: Translator, state: Value, cells: int) -> Wire:
    return t.materialize(t.moved(state).without_axis(0)) if cells == 1 else t.wire(state)


RULES: dict[str, Rule] = {"lstm": _recurrent, "gru": _recurrent}
