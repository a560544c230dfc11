"""Learn a node's shapes from a few concrete sizes, when its relation cannot work with free ones.

Probing proves nothing about other sizes, so a built model checks a probed node again for each new input size.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ..errors import HNDLError
from ..shapes import Dim, axis_letter, evaluate, names_in
from ..text import listing
from .facts import RANK, Fact, Failure, Mismatch, NodeState, Tensor
from .matching import apply
from .node_view import View, depends_on_free_axis
from .store import Store
from .wording import describe_mismatch

# An odd size first and a wide spread, so that a rounded or slowly growing axis does not pass for a copy or a constant.
_SIZES = (37, 224, 1001, 64, 96, 512, 128, 32, 256, 48, 16, 12, 8, 6, 4, 3, 2, 384, 768, 1024, 2520, 4096, 16000, 48000)
_ENOUGH = 3
# Relations branch at the ends of the range, as min(T, 8) does. Only one that runs no module is cheap to try there.
_EXTREMES = (1, 2, 3, 4, 6, 8, 16, 48000)


def probe(view: View) -> None:
    node = view.node
    given = [fact for port in view.inputs for key, fact in node.ports[port].facts.items() if isinstance(key, int)]
    names = names_in(*(fact.value for fact in given))
    runs: list[tuple[dict[str, int], NodeState]] = []
    failure: tuple[dict[str, int], Exception] | None = None
    for sizes in _trials(view, names, _SIZES):
        try:
            runs.append((sizes, _run_at(view, sizes)))
        except (Failure, HNDLError) as error:
            failure = failure or (sizes, error)
            if error.code not in ("E_CONSTRAINT", "E_RESHAPE"):
                raise
        if len(runs) == _ENOUGH:
            break
    if len(runs) < 2:
        raise _no_size_fits(view, names, failure, given)
    node.probed = True
    for sizes in () if view.operator.traced else _trials(view, names, _EXTREMES):
        with contextlib.suppress(Exception):  # a size that it refuses is refused again when the model meets it
            runs.append((sizes, _run_at(view, sizes)))

    for port, tensor in node.ports.items():
        trials = [trial.ports[port] for _, trial in runs]
        for key in sorted(trials[0].facts, key=lambda key: key != RANK):
            values = [trial.get(key) for trial in trials]
            if None not in values and not (port in view.inputs and key in tensor.facts):
                _generalise(view, port, trials[0].facts[key], values, [sizes for sizes, _ in runs], given)
    for name in runs[0][1].args.keys() - node.args.keys():
        values = [trial.args[name] for _, trial in runs]
        if len(set(values)) > 1:
            raise depends_on_free_axis(view.alias, name, "different at each size", names, tuple(given))
        view.infer(name, values[0], ())
    node.warnings.update(runs[0][1].warnings)


def _trials(view: View, names: tuple[str, ...], pool: tuple[int, ...]) -> Iterator[dict[str, int]]:
    """Sizes to try: first with every axis different, then with all but the batch equal."""
    batch = names_in(*(view.batch(port) for port in view.inputs))
    seen = []
    for stagger in (3, 0):
        for index in range(len(pool)):
            others = (pool[(index + stagger * n) % len(pool)] for n in range(len(names)))
            wanted = {name: (2, 3, 4, 6, 5)[index % 5] if name in batch else next(others) for name in names}
            sizes = {name: view.store.conditions.nearest(name, size) for name, size in wanted.items()}
            # A trial that differs from an earlier one only in the batch would make every other axis look constant.
            telling = [size for name, size in sizes.items() if name not in batch] or list(sizes.values())
            if telling not in seen:
                seen.append(telling)
                yield sizes


def _run_at(view: View, sizes: dict[str, int]) -> NodeState:
    """Run a copy of the node in which the inputs' free axes have these sizes."""
    trial = NodeState(view.node.call, view.node.index)
    trial.args.update(view.args)
    trial.settled = view.node.settled
    for port, tensor in view.node.ports.items():
        copy = trial.ports[port] = Tensor(tensor.ref, None if port in view.inputs else trial)
        for key, fact in tensor.facts.items():
            if port in view.inputs or not isinstance(fact.value, Dim):
                value = evaluate(fact.value, sizes)
                copy.facts[key] = Fact(copy, key, value, causes=(fact,))
                if isinstance(value, int) and value < 1:
                    raise Failure("E_CONSTRAINT", f"{view.alias} gets an empty tensor")
    store = Store(view.store.registry, view.store.limits, view.store.dtype)
    store.waiting = view.store.waiting
    try:
        apply(View(trial, store))
    except Mismatch as mismatch:
        raise describe_mismatch(trial, mismatch) from None
    return trial


def _generalise(
    view: View, port: str, first: Fact, values: list[Any], sizes: list[dict[str, int]], given: list[Fact]
) -> None:
    key = first.key
    if len(set(values)) == 1 or not isinstance(key, int):
        if len(set(values)) > 1:
            message = f"the {'number of axes' if key == RANK else key} that {view.alias} gives depends on a free axis"
            raise Failure("E_CONSTRAINT", message, tuple(given), "give the input a fixed size")
        causes = tuple(
            fact for fact in given if fact.key == key and not names_in(fact.value) and fact.value == values[0]
        )
        view.put(port, key, values[0], causes[:1], first.rule if not first.causes else "", first.mark)
        return
    free = sorted((fact for fact in given if isinstance(fact.value, Dim)), key=lambda fact: fact.key != key)
    for fact in free:
        if [evaluate(fact.value, at) for at in sizes] == values:
            view.put(port, key, fact.value, (fact,))
            return
    node_id, letter = view.node.call.id, axis_letter(view.rank(port), key)
    parts = [node_id if node_id.isidentifier() else f"n_{node_id}", *([port] if len(view.outputs) > 1 else []), letter]
    causes = tuple(fact for fact in free if fact.key == key) or tuple(fact for fact in free if fact.key)
    view.put(port, key, Dim.named("_".join(parts)), causes, "measured when the model runs")


def _no_size_fits(
    view: View, names: tuple[str, ...], failure: tuple[dict[str, int], Any] | None, given: list[Fact]
) -> Failure:
    free = tuple(fact for fact in given if isinstance(fact.value, Dim) and fact.key)
    remedy = f"give {listing(names_in(*(fact.value for fact in free)) or names)} a fixed size"
    if failure is None:
        return Failure("E_CONSTRAINT", f"{view.alias} needs to know its input's size", free, remedy)
    sizes, error = failure
    own = error.diagnostics[0].help if isinstance(error, HNDLError) else error.help
    note = f"seen at {', '.join(f'{name}={size}' for name, size in sizes.items())}; too few other sizes fit either"
    return Failure(error.code, error.message, free, own or remedy, (note,))
