"""The state of the `explore` widget, which assignments in Python and messages from the page both change."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from html import escape
from types import MappingProxyType

import traitlets

from ....errors import Diagnostic, Edit, HNDLError
from ....language.arithmetic import host_constant
from ....plan import ResolvedPlan
from ....plan.network import Network
from ....shapes import Shape
from ....text import did_you_mean
from ....torch.costs import Profile
from ....torch.runtime.free_axes import typical_sizes
from ....values import brief, literal
from ..common.assets import script, styles
from ..common.panel import Json, Panel
from ..common.variables import still_usable
from . import comparison
from .config import Config
from .controls import Control, RefusedText, as_size, control_view, parse_value
from .literals import Number, find_numbers
from .plan_source import config_for
from .ports import AxisGroup, Ports
from .results import CellResults

_ASSIGNABLE = ("constants", "numbers", "sizes", "input_shape")
_TRAIT_OF_CONTROL = {"constant": "constants", "number": "numbers", "size": "sizes"}


class Explorer(Panel):
    """Assign to `constants`, `numbers`, `input_shape` or `sizes`. A mapping need only hold what changes."""

    _esm = script("explore")
    _css = styles("explore")
    _view = traitlets.Dict().tag(sync=True)

    constants = traitlets.Any(help="The config's constants.")
    numbers = traitlets.Any(help="The numbers that are written in place, as in linear(64), by their labels.")
    input_shape = traitlets.Any(help="The input's shape, or a mapping by name.")
    sizes = traitlets.Any(help="The sizes of the free axes, the batch included, at which costs are measured.")

    def __init__(
        self, network: Network, constants: Mapping[str, object], dtype: str | None = None, variable: str | None = None
    ) -> None:
        self._lock = threading.RLock()  # the page's messages can arrive on another thread while a cell runs
        self._network = network
        self._dtype = dtype
        self._variable = variable
        self._refused: dict[Control, RefusedText] = {}
        self._sizes = typical_sizes(network)
        self._first_sizes = dict(self._sizes)
        self._numbers: dict[str, object] = {}
        self._first_numbers: dict[str, Number] = {}

        self._ports = Ports(network, None, variable)
        self._start_from(Config(network.source or "", constants))
        if isinstance(network, ResolvedPlan):
            self._make_config_match(network)
        if dtype not in (None, network.dtype):
            # Only now, since the plan that the config had to match is that of before the cast.
            self._ports = Ports(network, dtype, variable)
            self._start_from(self._config)

        self._first_numbers = find_numbers(self._config, self._start.analysis)
        super().__init__()
        self.reset()

    def _start_from(self, config: Config) -> None:
        self._config = config
        self._constants = dict(config.constants)
        self._start = self._evaluate()

    def _make_config_match(self, plan: ResolvedPlan) -> None:
        """If the plan has no source, or one that does not give this plan, start from a config written for it."""
        if self._start.analysis.plan == plan:
            return
        self._start_from(Config(config_for(plan), {}))
        if self._start.analysis.plan == plan:
            return
        if self._start.errors:
            raise HNDLError.of(self._start.errors)
        raise HNDLError("E_ARGUMENT", "this plan cannot be written as a cell", help="pass its source instead")

    # What can be read

    @property
    def code(self) -> str:
        """The config with the chosen constants and numbers."""
        edits = []
        for label, value in self._numbers.items():
            first = self._first_numbers[label]
            if repr(value) != repr(first.value):  # as text, so that 1, 1.0 and True differ
                edits.append(Edit(first.span, literal(value)))
        return self._config.written(self._constants, *edits)

    @property
    def cell(self) -> str:
        """`code` under a `%%hndl` line with the chosen shapes, and the name and flags that the network came with."""
        return f"{self._magic()}\n{self.code}"

    @property
    def plan(self) -> ResolvedPlan | None:
        """The plan for the chosen values, or `None` while they do not fit."""
        if self._results.errors:
            return None
        return self._results.analysis.plan

    @property
    def profile(self) -> Profile | None:
        """The costs at `sizes`, or `None` while the values do not fit."""
        return self._results.profile

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The errors and warnings for the chosen values."""
        return tuple(self._results.diagnostics)

    def __str__(self) -> str:
        return comparison.as_text(self._results, self._start)

    def _magic(self) -> str:
        return self._ports.magic(use=still_usable(self._ports.flags.use, self._constants))

    def _evaluate(self) -> CellResults:
        cell = f"{self._ports.shape_flags()}\n{self.code}"
        return CellResults(cell, self._magic(), self._network.registry, self._sizes)

    # Changes from Python

    def reset(self) -> None:
        """Go back to the starting values."""
        with self._lock:
            self._constants = dict(self._config.constants)
            self._numbers = {label: number.value for label, number in self._first_numbers.items()}
            self._sizes = dict(self._first_sizes)
            self._ports = Ports(self._network, self._dtype, self._variable)
            self._results = self._start
            self._refused.clear()
            self._group_axes()
            self._publish()

    def __setattr__(self, name: str, value: object) -> None:
        """Check an assignment before any trait changes, so that a wrong one changes nothing."""
        if name not in _ASSIGNABLE:
            super().__setattr__(name, value)
            return
        with self._lock:
            self._assign(name, value)
            self._refused.clear()
            self._refresh()

    def _assign(self, trait: str, value: object) -> None:
        if trait == "input_shape":
            self._reshape(value)
        elif trait == "sizes":
            changes = _known_entries(trait, value, self._sizes)
            self._sizes |= {name: as_size(name, size) for name, size in changes.items()}
        else:
            values = self._constants if trait == "constants" else self._numbers
            changes = _known_entries(trait, value, values)
            values |= {name: host_constant(name, item) for name, item in changes.items()}

    def _reshape(self, value: object) -> None:
        inputs = self._ports.inputs
        if not isinstance(value, Mapping):
            value = {next(iter(inputs)): value}
        changes = _known_entries("inputs", value, inputs)
        wanted = inputs | {name: _new_shape(name, inputs[name], shape) for name, shape in changes.items()}

        # A declared output follows the group that it belongs to, unless that group's sizes now differ.
        is_split = False
        for group in self._first_axis_sizes:
            sizes = {wanted[name][position] for name, position in group.inputs}
            size = sizes.pop()
            if sizes:
                is_split = True
            elif isinstance(size, int):
                self._ports.resize(group, size)
        self._ports.inputs = wanted
        if is_split:
            self._group_axes()

    def _group_axes(self) -> None:
        """Decide which axes move together, and take their present sizes as the start."""
        groups = self._ports.axis_groups()
        self._first_axis_sizes: dict[AxisGroup, int] = {group: self._ports.size(group) for group in groups}

    # Changes from the page

    def _receive(self, message: Json, buffers: list[memoryview]) -> None:
        with self._lock:
            try:
                if message["kind"] == "reset":
                    self.reset()
                elif message["kind"] == "refresh":
                    self._publish()
                else:
                    self._set_control(Control(message["kind"], message["key"]), message["text"])
            finally:
                self._acknowledge(message)

    def _set_control(self, control: Control, text: str) -> None:
        try:
            value = parse_value(control.key, text)
            if control.kind == "axis":
                self._resize_group(control.key, value)
            else:
                self._assign(_TRAIT_OF_CONTROL[control.kind], {control.key: value})
        except HNDLError as error:
            self._refused[control] = RefusedText(text, error)
            self._publish()
        else:
            self._refused.pop(control, None)
            self._refresh()

    def _resize_group(self, label: str, size: object) -> None:
        for group in self._first_axis_sizes:
            if group.label == label:
                self._ports.resize(group, as_size(label, size))

    # What is shown

    def _refresh(self) -> None:
        self._results = self._evaluate()
        self._publish()

    def _publish(self) -> None:
        """Send the state to the page, to the public traits and their observers, and to the saved snapshot."""
        errors = [f'<pre class="hndl-error">{escape(str(refused.error))}</pre>' for refused in self._refused.values()]
        self._view = {
            "controls": self._controls(),
            "html": "".join(errors) + comparison.as_html(self._results, self._start),
            "cell": self.cell,
            "reads_variables": bool(self._ports.flags.use),
        }

        # Read-only copies, since `widget.constants["width"] = 8` would otherwise do nothing without a word.
        shapes = self._ports.inputs
        traits = {
            "constants": MappingProxyType(dict(self._constants)),
            "numbers": MappingProxyType(dict(self._numbers)),
            "sizes": MappingProxyType(dict(self._sizes)),
            "input_shape": MappingProxyType(dict(shapes)) if len(shapes) > 1 else next(iter(shapes.values())),
        }
        with self.hold_trait_notifications():
            for name, value in traits.items():
                super().__setattr__(name, value)
        self._repaint()

    def _controls(self) -> list[Json]:
        views = []

        def add(control: Control, value: object, start: object) -> None:
            views.append(control_view(control, value, start, self._refused.get(control)))

        for name, start in self._config.constants.items():
            add(Control("constant", name), self._constants[name], start)
        for group, start in self._first_axis_sizes.items():
            add(Control("axis", group.label), self._ports.size(group), start)
        for name, start in self._first_sizes.items():
            add(Control("size", name), self._sizes[name], start)
        for label, number in self._first_numbers.items():
            add(Control("number", label), self._numbers[label], number.value)
        return views

    def _html(self) -> str:
        sizes = escape(", ".join(f"{name}={size}" for name, size in self._sizes.items()))
        return f'{comparison.as_html(self._results, self._start)}<p class="hndl-quiet">The costs are at {sizes}.</p>'


def _known_entries(what: str, given: object, known: Mapping[str, object]) -> Mapping[str, object]:
    """`given`, once it is seen to be a mapping that has only known names."""
    if not isinstance(given, Mapping):
        raise HNDLError("E_ARGUMENT", f"{what} takes a mapping by name", help=f"it is now {brief(dict(known))}")
    for name in given:
        if name not in known:
            remedy = did_you_mean(str(name), known, what)
            raise HNDLError("E_NAME", f"{brief(name)} is not among the {what}", help=remedy)
    return given


def _new_shape(name: str, old: Shape, given: object) -> Shape:
    """The shape assigned to an input. It must keep the rank and the free axes, on which the controls are built."""
    if not isinstance(given, tuple | list) or _free_axes(given) != _free_axes(old):
        message = f"{name} is {literal(old)}, and only its numbers can change"
        raise HNDLError("E_ARGUMENT", message, help="set free axes through .sizes, or call explore again")
    return tuple(size if isinstance(size, str) else as_size(name, size) for size in given)


def _free_axes(shape: Shape | list[object]) -> list[str | None]:
    return [size if isinstance(size, str) else None for size in shape]
