"""Turn a recorded run into a flat network, with some module calls kept as they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...errors import HNDLError
from ...tracing.flow import Operation, Scope, Value
from .naming import Names
from .observing import Kind
from .rules import RULES
from .rules.randomness import drops_examples
from .runs import Runs
from .steps import KEPT, KeptName, Network, Operand, Results, Several, Unsayable, Wire
from .subject import Subject
from .translator import Translator

_INPUT_LETTERS = {1: "b", 2: "bd", 3: "btd", 4: "bchw", 5: "bczhw"}


def translate(subject: Subject, runs: Runs, kept: Mapping[str, str]) -> Network:
    """`kept` has the name in the config of each module to keep, by its path. A failure becomes an `UNSAID` step."""
    return _Translation(subject, runs, kept).network()


class _Translation:
    def __init__(self, subject: Subject, runs: Runs, kept: Mapping[str, str]) -> None:
        self.runs = runs
        self.kept = kept
        self.translator = Translator(subject, runs, RULES)
        self.position = -1
        self.dropping = {
            _role(operation.scope)
            for operation in runs.large.flow.operations
            if drops_examples(self.translator, operation)
        }
        """The parts that, in some block of their class, drop whole examples."""

    def network(self) -> Network:
        t = self.translator
        root = self.runs.large.flow.root
        names = Names(self.kept.values())
        inputs = []
        for value in dict.fromkeys(root.inputs):
            # PyTorch's layers all call their argument `input`, which says no more than the language's own `x`.
            name = "x" if value.name == "input" and len(root.inputs) == 1 else value.name
            inputs.append(t.add_input(value, names.variable(name), _axis_letters(value)))
        self._walk(root)

        outputs: dict[str, Wire] = {}
        results = dict(named_results(root.result))
        for name, value in results.items():
            name = "out" if len(results) == 1 else names.variable(name)
            self._check_output(name, value)
            with t.attempt(root, len(self.runs.large.flow.operations), [value], [value]):
                t.wire(value)
            wire = t.wire(value)
            if wire.step is None or wire in outputs.values():
                wire = t.emit("identity", [wire])
            outputs[name] = wire
        if not outputs:
            message = f"{type(root.module).__name__} returns no tensor"
            raise HNDLError(
                "E_CONVERSION", message, help="convert a part of it, or wrap it in a module that returns tensors"
            )
        network = Network(inputs, t.steps, outputs)
        network.drop_unused()
        return network

    def _check_output(self, name: str, value: Value) -> None:
        has_batch_first = is_batch_first(value, self.runs)
        if has_batch_first and self.runs.kind(value) == Kind.DATA:
            return
        owner = type(self.runs.large.flow.root.module).__name__
        message = (
            f"the result {name} of {owner}, of shape {list(value.shape)}, does not have the batch as its first axis"
        )
        if has_batch_first:
            message = f"the result {name} of {owner} is not calculated from its input by PyTorch"
        remedy = "wrap it in a module that returns only tensors with the batch first; leave a loss out"
        raise HNDLError("E_CONVERSION", message, help=remedy)

    def _walk(self, scope: Scope) -> None:
        if scope.path in self.kept:
            self._keep(scope)
            return
        for step in scope.steps:
            if isinstance(step, Scope):
                self._walk(step)
                continue
            self.position = step.index
            if any(self.runs.kind(value) == Kind.DATA for value in step.outputs):
                self.translator.translate(step)
        if not scope.steps and _role(scope) in self.dropping and isinstance(scope.result, Value):
            self._drop_nothing(scope)

    def _drop_nothing(self, scope: Scope) -> None:
        """Stochastic depth mostly starts at a rate of 0. Writing that out lets the first block be like the others."""
        t = self.translator
        with t.attempt(scope, self.position, [scope.result], [scope.result]):
            arguments = {"drop_prob": 0.0, "scale_by_keep": True}
            t.give(t.emit("drop_path", [t.wire(scope.result)], arguments), scope.result)

    def _keep(self, scope: Scope) -> None:
        t = self.translator
        operations: list[Operation] = list(scope.operations())
        self.position = operations[-1].index if operations else self.position
        results = {path: value for path, value in _paths(scope.result) if is_batch_first(value, self.runs)}
        with t.attempt(scope.parent or scope, self.position, scope.inputs, list(results.values())):
            inputs: list[Wire] = []
            arguments: dict[str, Any] = {"module": KeptName(self.kept[scope.path])}
            for slot, item in (*enumerate(scope.args), *scope.kwargs.items()):
                arguments[f"argument {slot}"] = self._argument(item, inputs)
            arguments["results"] = _layout(scope.result, self.runs)
            step = t.add_step(KEPT, inputs, arguments)
            if scope not in self.runs.large.called_without_gradients:
                t.from_kept_modules.update(results.values())
            step.called = scope
            step.path = scope.path
            for value in results.values():
                dimensions = next((wire.dimensions for wire in inputs if wire.shape == value.shape), None)
                t.give(t.add_output(step, value.shape, value.dtype, dimensions), value)

    def _argument(self, item: Any, inputs: list[Wire]) -> Any:
        if isinstance(item, Value):
            inputs.append(self.translator.wire(item))
            return Operand(len(inputs) - 1)
        if isinstance(item, tuple | list):
            return Several(tuple(self._argument(each, inputs) for each in item))
        return self.translator.size(item) if isinstance(item, int) and not isinstance(item, bool) else item


def _axis_letters(value: Value) -> str:
    rank = len(value.shape)
    if rank == 2 and not value.dtype.is_floating_point:
        return "bt"
    return _INPUT_LETTERS.get(rank, "b" + "n" * (rank - 1))


def _role(scope: Scope) -> tuple[type, str]:
    """The class of the module around it, and its name there."""
    return type((scope.parent or scope).module), scope.path.rpartition(".")[2]


def is_batch_first(value: Value, runs: Runs) -> bool:
    try:
        return runs.batch_axis(value) == 0
    except Unsayable:
        return False


def _paths(result: Any, path: tuple[int | str, ...] = ()) -> Iterator[tuple[tuple[int | str, ...], Value]]:
    if isinstance(result, Value):
        yield path, result
    elif isinstance(result, dict | tuple | list):
        for key, item in result.items() if isinstance(result, dict) else enumerate(result):
            yield from _paths(item, (*path, key))


def _layout(result: Any, runs: Runs) -> Results:
    paths = tuple(path for path, value in _paths(result) if is_batch_first(value, runs))
    is_flat = isinstance(result, tuple | list) and all(len(path) == 1 for path in paths)
    return Results(paths, len(result) if is_flat else 0)


def named_results(result: Any) -> Iterator[tuple[str, Value]]:
    """A module's results under the names of the config's outputs: a dict's keys, or else `out0`, `out1` and so on."""
    for position, (path, value) in enumerate(_paths(result)):
        yield ("_".join(map(str, path)) if isinstance(result, dict) else f"out{position}"), value
