"""`explore`: move a network's constants and sizes, and watch its shapes and costs."""

from __future__ import annotations

import ast
import os
import re
import threading
from collections.abc import Mapping
from html import escape
from types import FunctionType, MappingProxyType
from typing import Any, NamedTuple

import traitlets

from ....api import analyze
from ....errors import Diagnostic, Edit, HNDLError
from ....language.arithmetic import host_constant
from ....language.contract import make_constants, make_contract
from ....language.source import read_file
from ....limits import Limits
from ....plan import ResolvedPlan
from ....registry import Registry
from ....render.report import typical_sizes
from ....solver.results import Network
from ....text import did_you_mean, shorten
from ....torch import Model
from ....torch.costs import Profile
from ....torch.wrappers import inside_wrappers
from ....values import COMPUTE_DTYPES, brief, literal
from ..common.panel import Panel, script, styles
from ..common.variables import still_usable, variable_holding
from .cell import Ports, slider, spell_out
from .config import Config
from .literals import Number, find_numbers
from .results import Outcome


def explore(
    source_or_plan: Any,
    input_shape: Any = None,
    output_shape: Any = None,
    *,
    dtype: Any = None,
    input_dtype: Any = None,
    constants: Mapping[str, Any] | None = None,
    registry: Registry | None = None,
) -> Explorer:
    """A widget with a control for each constant, number and input size. No weights are allocated.

    >>> widget = explore("width = 8\\nlinear(width)", ("B", 4))
    >>> widget.constants = {"width": 16}
    >>> widget.profile.parameters, widget.code
    (80, 'width = 16\\nlinear(width)')

    It takes a config or a `Path` with the arguments of `resolve`, or else a plan or a model alone.
    """
    model = inside_wrappers(source_or_plan)
    network = getattr(model, "plan", None) or model
    if isinstance(network, ResolvedPlan):
        if any(value is not None for value in (input_shape, output_shape, dtype, input_dtype, constants, registry)):
            remedy = "set the widget's .input_shape or .constants afterwards, or pass plan.source"
            raise HNDLError("E_ARGUMENT", "a plan brings its own shapes, constants and registry", help=remedy)
        if not isinstance(model, Model):
            return Explorer(network, network.constants)
        cast = str(model._marker.dtype).removeprefix("torch.")
        return Explorer(network, network.constants, cast if cast in COMPUTE_DTYPES else None, variable_holding(model))
    _check_config(network)
    if isinstance(network, os.PathLike):
        network = read_file(network, Limits.of(None))
    options: dict[str, Any] = {"dtype": dtype, "input_dtype": input_dtype, "registry": registry}
    analysis = analyze(network, input_shape, output_shape, constants=constants, **options)
    if not analysis.inputs or (analysis.errors and not all(port.shape for port in analysis.inputs)):
        raise HNDLError.of(analysis.errors)
    contract = make_contract(None, None, None, None, analysis.registry, Limits.of(None))
    return Explorer(analysis.plan or analysis, make_constants(constants, contract, analysis.registry))


def _check_config(given: Any) -> None:
    if not isinstance(given, str | bytes | os.PathLike):
        message = f"explore takes a config, a plan or a whole HNDL model, not the {type(given).__name__} it was given"
        remedy = "pass resolve_callable(function, shape)" if isinstance(given, FunctionType) else "pass one of these"
        raise HNDLError("E_ARGUMENT", message, help=remedy)
    word = os.fsdecode(given).strip() if isinstance(given, str | os.PathLike) else ""
    if isinstance(given, str) and (len(word) > 1000 or re.search(r"[(\n=#]", word)):
        return
    if word.startswith("hf://") or (isinstance(given, os.PathLike) and os.path.isdir(word)):
        remedy = f"for a checkpoint, write explore({f'pretrained({literal(word)})'!r})"
    elif word.endswith(".safetensors"):
        remedy = f"for a saved model, write explore(hndl.torch.load({literal(word)}))"
    elif isinstance(given, str) and word.endswith(".hndl"):
        remedy = f"to read the file, write explore(Path({literal(word)}))"
    else:
        return
    raise HNDLError("E_ARGUMENT", f"{shorten(word, 200)} is not a config", help=remedy)


class _Refused(NamedTuple):
    """Text that is no value for its control. It stays in the box until it is corrected."""

    text: str
    error: HNDLError


class Explorer(Panel):
    """Assign to `constants`, `numbers`, `input_shape` or `sizes`; a mapping need only hold what changes."""

    _esm, _css = script("explore"), styles("explore")
    _view = traitlets.Dict().tag(sync=True)

    constants = traitlets.Any(help="The config's constants.")
    numbers = traitlets.Any(help="The numbers that are written in place, as in linear(64), by their labels.")
    input_shape = traitlets.Any(help="The input's shape, or a mapping by name.")
    sizes = traitlets.Any(help="The sizes of the free axes, the batch included, at which costs are measured.")

    def __init__(
        self, network: Network, constants: Mapping[str, Any], dtype: str | None = None, variable: str | None = None
    ) -> None:
        self._lock = threading.RLock()
        self._network = network
        self._dtype = dtype
        self._variable = variable
        self._refused: dict[tuple[str, str], _Refused] = {}
        self._sizes = typical_sizes(network)
        self._numbers: dict[str, Any] = {}
        self._places: dict[str, Number] = {}

        self._ports = Ports(network, None, variable)
        self._start_from(Config(network.source or "", constants))
        if isinstance(network, ResolvedPlan) and self._start.analysis.plan != network:
            self._start_from(Config(spell_out(network), {}))
            if self._start.analysis.plan != network:
                if self._start.errors:
                    raise HNDLError.of(self._start.errors)
                raise HNDLError("E_ARGUMENT", "this plan cannot be written as a cell", help="pass its source instead")
        if dtype not in (None, network.dtype):
            self._ports = Ports(network, dtype, variable)
            self._start_from(self._config)

        self._places = find_numbers(self._config, self._start.analysis)
        self._first_sizes = dict(self._sizes)
        super().__init__()
        self.reset()

    def _start_from(self, config: Config) -> None:
        self._config = config
        self._values = dict(config.constants)
        self._start = self._evaluate()

    @property
    def code(self) -> str:
        """The config with the chosen constants and numbers."""
        edits = [
            Edit(self._places[label].span, literal(value))
            for label, value in self._numbers.items()
            if repr(value) != repr(self._places[label].value)
        ]
        return self._config.written(self._values, *edits)

    @property
    def cell(self) -> str:
        """`code` under a `%%hndl` line with the chosen shapes, and the name and flags that the network came with."""
        return f"{self._magic()}\n{self.code}"

    def _magic(self) -> str:
        return self._ports.magic(still_usable(self._ports.flags.use, self._values))

    @property
    def plan(self) -> ResolvedPlan | None:
        """`None` while the values do not fit."""
        return None if self._outcome.errors else self._outcome.analysis.plan

    @property
    def profile(self) -> Profile | None:
        """The costs at `sizes`, or `None` while the values do not fit."""
        return self._outcome.profile

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return tuple(self._outcome.diagnostics)

    def reset(self) -> None:
        """Go back to the starting point."""
        with self._lock:
            self._values = dict(self._config.constants)
            self._numbers = {label: number.value for label, number in self._places.items()}
            self._sizes = dict(self._first_sizes)
            self._ports = Ports(self._network, self._dtype, self._variable)
            self._outcome = self._start
            self._refused.clear()
            self._group_axes()
            self._publish()

    def __str__(self) -> str:
        return self._outcome.text(self._start)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("constants", "numbers", "sizes", "input_shape"):
            return super().__setattr__(name, value)
        with self._lock:
            self._assign(name, value)
            self._refused.clear()
            self._refresh()

    def _assign(self, name: str, value: Any) -> None:
        if name == "input_shape":
            self._reshape(value)
            return
        held = {"constants": self._values, "numbers": self._numbers, "sizes": self._sizes}[name]
        convert = _size if name == "sizes" else host_constant
        held.update({key: convert(key, item) for key, item in _known(name, value, held).items()})

    def _refresh(self) -> None:
        self._outcome = self._evaluate()
        self._publish()

    def _group_axes(self) -> None:
        """Decide which sizes move together, and take their present values as the start."""
        self._axes = {axis: self._ports.size(axis) for axis in self._ports.axes()}

    def _reshape(self, value: Any) -> None:
        ports = self._ports
        given = _known(
            "inputs", value if isinstance(value, Mapping) else {next(iter(ports.inputs)): value}, ports.inputs
        )
        for name, shape in given.items():
            old = ports.inputs[name]
            fixed = [
                [isinstance(size, str) and size for size in s] for s in (old, shape) if isinstance(s, tuple | list)
            ]
            if fixed[:1] != fixed[1:] or not all(isinstance(size, str) or _size(name, size) for size in shape):
                message = f"{name} is {literal(old)}, and only its numbers can change"
                raise HNDLError("E_ARGUMENT", message, help="set free axes through .sizes, or call explore again")
        wanted = ports.inputs | {
            name: tuple(s if isinstance(s, str) else int(s) for s in given[name]) for name in given
        }
        for axis in self._axes:  # the outputs that go with a size follow it
            if len(sizes := {wanted[name][index] for name, index in axis.inputs}) == 1:
                ports.resize(axis, int(sizes.pop()))
        ports.inputs = wanted
        if any(len({wanted[name][index] for name, index in axis.inputs}) > 1 for axis in self._axes):
            self._group_axes()

    def _evaluate(self) -> Outcome:
        cell = f"{self._ports.shape_flags()}\n{self.code}"
        return Outcome(cell, self._magic(), self._network.registry, self._sizes)

    def _controls(self) -> list[dict[str, Any]]:
        controls = []
        for name, start in self._config.constants.items():
            controls.append(self._control("constant", name, self._values[name], start))
        for axis, start in self._axes.items():
            controls.append(self._control("axis", axis.label, self._ports.size(axis), start))
        for name, start in self._first_sizes.items():
            controls.append(self._control("size", name, self._sizes[name], start))
        for label, number in self._places.items():
            controls.append(self._control("number", label, self._numbers[label], number.value))
        return controls

    def _control(self, kind: str, key: str, value: Any, start: Any) -> dict[str, Any]:
        refused = self._refused.get((kind, key))
        return {
            "kind": kind,
            "key": key,
            "label": f"costs at {key}" if kind == "size" else key,
            "value": refused.text if refused else literal(value),
            "refused": refused is not None,
            "start": literal(start),
            "slider": slider(start),
            "position": value if type(value) in (int, float) else 0,
            "switch": type(start) is bool,
        }

    def _publish(self) -> None:
        shapes = self._ports.inputs
        state = {
            "constants": MappingProxyType(dict(self._values)),
            "numbers": MappingProxyType(dict(self._numbers)),
            "sizes": MappingProxyType(dict(self._sizes)),
            "input_shape": MappingProxyType(dict(shapes)) if len(shapes) > 1 else next(iter(shapes.values())),
        }
        errors = [f'<pre class="hndl-error">{escape(str(refused.error))}</pre>' for refused in self._refused.values()]
        self._view = {
            "controls": self._controls(),
            "html": "".join(errors) + self._outcome.html(self._start),
            "cell": self.cell,
            "reads_variables": bool(self._ports.flags.use),
        }
        with self.hold_trait_notifications():
            for name, value in state.items():
                super().__setattr__(name, value)
        self._repaint()

    def _receive(self, message: dict[str, Any], buffers: list[Any]) -> None:
        with self._lock:
            try:
                if message["kind"] == "reset":
                    self.reset()
                elif message["kind"] == "refresh":
                    self._publish()
                else:
                    self._move(message["kind"], message["key"], message["text"])
            finally:
                self._acknowledge(message)

    def _move(self, kind: str, key: str, text: str) -> None:
        """Give one control the value that the page has in it."""
        try:
            value = _typed(key, text)
            if kind == "axis":
                for axis in (axis for axis in self._axes if axis.label == key):
                    self._ports.resize(axis, _size(key, value))
            else:
                self._assign(f"{kind}s", {key: value})
        except HNDLError as error:
            self._refused[kind, key] = _Refused(text, error)
            self._publish()
        else:
            self._refused.pop((kind, key), None)
            self._refresh()

    def _html(self) -> str:
        sizes = escape(", ".join(f"{name}={size}" for name, size in self._sizes.items()))
        return f'{self._outcome.html(self._start)}<p class="hndl-quiet">The costs are at {sizes}.</p>'


def _known(what: str, given: Any, known: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise HNDLError("E_ARGUMENT", f"{what} takes a mapping by name", help=f"it is now {brief(dict(known))}")
    for name in given.keys() - known.keys():
        raise HNDLError("E_NAME", f"{brief(name)} is not among the {what}", help=did_you_mean(str(name), known, what))
    return given


def _size(name: str, value: Any) -> int:
    size = host_constant(name, value)
    if type(size) is not int or size < 1:
        raise HNDLError("E_ARGUMENT", f"{brief(size)} is not a size, for {name}", help="use a positive integer")
    return size


def _typed(name: str, text: str) -> Any:
    try:
        if len(text) <= 1000:
            return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    remedy = 'write a number, True or False, a "string" or a tuple'
    raise HNDLError("E_SYNTAX", f"{shorten(text) or 'nothing'} is not a value for {name}", help=remedy)
