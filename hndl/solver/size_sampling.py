"""Learn a node's shapes from a few concrete sizes, when its relation cannot work with free ones.

Samples prove nothing about other sizes, so a built model checks such a node again for each new input size.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import HNDLError
from ..shapes import Dim, axis_letter, evaluate, names_in
from ..text import listing
from .facts import RANK, Fact, Failure, Mismatch, NodeState, Tensor, Value
from .matching import apply
from .node_view import View, depends_on_free_axis
from .store import Store
from .wording import describe_mismatch

# An odd size first and a wide spread, so that a rounded or slowly growing axis does not pass for a copy or a constant.
_SIZES = (37, 224, 1001, 64, 96, 512, 128, 32, 256, 48, 16, 12, 8, 6, 4, 3, 2, 384, 768, 1024, 2520, 4096, 16000, 48000)
_BATCH_SIZES = (2, 3, 4, 6, 5)
_ENOUGH = 3
# Relations branch at the ends of the range, as min(T, 8) does. Only one that runs no module is cheap to try there.
_EXTREMES = (1, 2, 3, 4, 6, 8, 16, 48000)


class _Sample(NamedTuple):
    sizes: dict[str, int]
    node: NodeState
    """A copy of the node, solved at those sizes."""


class _Refusal(NamedTuple):
    sizes: dict[str, int]
    error: Failure | HNDLError


def sample_sizes(view: View) -> None:
    node = view.node
    given = [fact for tensor in node.inputs for key, fact in tensor.facts.items() if isinstance(key, int)]
    names = names_in(*(fact.value for fact in given))
    samples = _take_samples(view, names, given)
    node.probed = True
    first = samples[0].node

    for port, tensor in node.ports.items():
        for key in sorted(first.ports[port].facts, key=lambda key: key != RANK):  # the rank first
            is_given = port in view.inputs and key in tensor.facts
            values = [sample.node.ports[port].get(key) for sample in samples]
            if not is_given and None not in values:
                _generalise(view, port, first.ports[port].facts[key], values, samples, given)

    for name in first.args.keys() - node.args.keys():
        values = [sample.node.args[name] for sample in samples]
        if len(set(values)) > 1:
            raise depends_on_free_axis(view.alias, name, "different at each size", names, tuple(given))
        view.infer(name, values[0], ())
    node.warnings.update(first.warnings)


def _take_samples(view: View, names: tuple[str, ...], given: list[Fact]) -> list[_Sample]:
    """At least two samples, since one could not tell a constant from a copy."""
    samples = []
    first_refusal = None
    for sizes in _sizes_to_try(view, names, _SIZES):
        try:
            samples.append(_Sample(sizes, _run_at(view, sizes)))
        except (Failure, HNDLError) as error:
            if error.code not in ("E_CONSTRAINT", "E_RESHAPE"):
                raise
            first_refusal = first_refusal or _Refusal(sizes, error)
        if len(samples) == _ENOUGH:
            break
    if len(samples) < 2:
        raise _no_size_fits(view, names, first_refusal, given)
    if not view.operator.traced:
        for sizes in _sizes_to_try(view, names, _EXTREMES):
            with contextlib.suppress(Exception):  # a size that it refuses is refused again when the model meets it
                samples.append(_Sample(sizes, _run_at(view, sizes)))
    return samples


def _sizes_to_try(view: View, names: tuple[str, ...], pool: tuple[int, ...]) -> Iterator[dict[str, int]]:
    """First with every axis different, then with all but the batch equal."""
    batch = names_in(*(view.batch(port) for port in view.inputs))
    others = [name for name in names if name not in batch]
    seen = []
    for stagger in (3, 0):
        for index in range(len(pool)):
            wanted = dict.fromkeys(names, _BATCH_SIZES[index % len(_BATCH_SIZES)])
            for position, name in enumerate(others):
                wanted[name] = pool[(index + stagger * position) % len(pool)]
            sizes = {name: view.store.conditions.nearest(name, size) for name, size in wanted.items()}
            # A sample that differs from an earlier one only in the batch would make every other axis look constant.
            telling = [sizes[name] for name in others or names]
            if telling not in seen:
                seen.append(telling)
                yield sizes


def _run_at(view: View, sizes: dict[str, int]) -> NodeState:
    """Run a copy of the node in which the inputs' free axes have these sizes."""
    copy = NodeState(view.node.call, view.node.index)
    copy.args.update(view.args)
    copy.settled = view.node.settled
    for port, original in view.node.ports.items():
        is_input = port in view.inputs
        # An input's name is of use only if it is the network's own.
        name = "" if is_input and original.producer else original.port
        tensor = copy.ports[port] = Tensor(name, None if is_input else copy)
        for key, fact in original.facts.items():
            if is_input or not isinstance(fact.value, Dim):
                value = evaluate(fact.value, sizes)
                if isinstance(value, int) and value < 1:
                    raise Failure("E_CONSTRAINT", f"{view.alias} gets an empty tensor")
                tensor.facts[key] = Fact(tensor, key, value, causes=(fact,))

    store = Store(view.store.registry, view.store.limits, view.store.dtype)
    store.waiting = view.store.waiting
    try:
        apply(View(copy, store))
    except Mismatch as mismatch:
        raise describe_mismatch(copy, mismatch) from None
    return copy


def _generalise(
    view: View, port: str, first: Fact, values: list[Value], samples: Sequence[_Sample], given: list[Fact]
) -> None:
    """Write the fact that had these `values` in the samples: a constant, a copy of an input's size, or a new axis."""
    key = first.key
    if len(set(values)) == 1:
        sources = [fact for fact in given if fact.key == key and not names_in(fact.value) and fact.value == values[0]]
        rule = "" if first.causes else first.rule  # a formula would show the sample's numbers
        view.put(port, key, values[0], tuple(sources[:1]), rule, first.mark)
        return
    if not isinstance(key, int):
        what = "number of axes" if key == RANK else key
        message = f"the {what} that {view.alias} gives depends on a free axis"
        raise Failure("E_CONSTRAINT", message, tuple(given), "give the input a fixed size")

    free = [fact for fact in given if isinstance(fact.value, Dim)]
    free.sort(key=lambda fact: fact.key != key)  # the same axis is the likeliest source
    for fact in free:
        if [evaluate(fact.value, sample.sizes) for sample in samples] == values:
            view.put(port, key, fact.value, (fact,))
            return
    causes = [fact for fact in free if fact.key == key] or [fact for fact in free if fact.key != 0]
    view.put(port, key, Dim.named(_new_axis_name(view, port, key)), tuple(causes), "measured when the model runs")


def _new_axis_name(view: View, port: str, axis: int) -> str:
    """A name such as `backbone_H`."""
    node_id = view.node.call.id
    parts = [node_id if node_id.isidentifier() else f"n_{node_id}"]
    if len(view.outputs) > 1:
        parts.append(port)
    return "_".join([*parts, axis_letter(view.rank(port), axis)])


def _no_size_fits(view: View, names: tuple[str, ...], refusal: _Refusal | None, given: list[Fact]) -> Failure:
    free = tuple(fact for fact in given if isinstance(fact.value, Dim) and fact.key != 0)
    remedy = f"give {listing(names_in(*(fact.value for fact in free)) or names)} a fixed size"
    if refusal is None:
        return Failure("E_CONSTRAINT", f"{view.alias} needs to know its input's size", free, remedy)
    sizes, error = refusal
    own_remedy = error.diagnostics[0].help if isinstance(error, HNDLError) else error.help
    tried = ", ".join(f"{name}={size}" for name, size in sizes.items())
    note = f"seen at {tried}; too few other sizes fit either"
    return Failure(error.code, error.message, free, own_remedy or remedy, notes=(note,))
