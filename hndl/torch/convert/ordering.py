"""Put steps in the order in which a person would write them."""

from __future__ import annotations

from .steps import INDEX, STATE, Network, Step, Wire, common_scope

_CHEAP = (INDEX, "transpose", "permute", "rearrange")


def order_steps(network: Network) -> None:
    _sink_cheap_steps(network)
    _choose_anchors(network)


def _sink_cheap_steps(network: Network) -> None:
    """Move an index or the like to just before its reader, where it can be written inside the call."""
    readers = network.readers()

    def can_sink(wire: Wire, reader: Step) -> bool:
        step = wire.step
        if step is None or step.op not in _CHEAP or step.scope is not reader.scope or len(readers[wire]) != 1:
            return False
        source = step.inputs[0]
        return len(readers[source]) > 1 or (source.step is not None and len(source.step.outputs) > 1)

    sunk = {step: [wire.step for wire in step.operands if can_sink(wire, step)] for step in network.steps}
    moved = {each for steps in sunk.values() for each in steps}
    ordered: list[Step] = []

    def place(step: Step | None) -> None:
        assert step
        for operand in sunk[step]:
            place(operand)
        ordered.append(step)

    for step in network.steps:
        if step not in moved:
            place(step)
    network.steps = ordered


def _choose_anchors(network: Network) -> None:
    """Give each `parameter` and its kin a tensor to take the batch size from: if possible, the current one."""
    steps = network.steps
    earlier = dict.fromkeys(network.inputs)
    for position, step in enumerate(steps):
        if step.op in STATE:
            nearby = _nearby_wires(steps, position)
            batch = step.output.shape[0]
            candidates = (wire for wires in (nearby, reversed(earlier)) for wire in wires)
            step.inputs = [next(wire for wire in candidates if wire in earlier and wire.shape[0] == batch)]
        earlier.update(dict.fromkeys(step.outputs))


def _nearby_wires(steps: list[Step], position: int) -> list[Wire]:
    """Those that the step's own call has anyway, with the nearest first."""
    scope = steps[position].scope

    def is_in_call(step: Step) -> bool:
        return common_scope(step.scope, scope) is scope

    before: list[Wire] = []
    for step in reversed(steps[:position]):
        if not is_in_call(step):
            break
        before += step.outputs if step.scope is scope or not before else []
        before += step.operands if step.scope is scope else []
    after = []
    for step in steps[position + 1 :]:
        if not is_in_call(step):
            break
        after += step.operands
    return before + after
