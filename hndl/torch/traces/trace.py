"""`trace`, and the `Trace` that it gives."""

from __future__ import annotations

import numbers
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ...description import Description, NodeInfo, TensorInfo, total
from ...errors import Diagnostic, HNDLError
from ...plan.network import Printer
from ...render import to_bundle, to_graphviz, to_html, to_mermaid, to_text
from ...shapes import Shape
from ...text import did_you_mean
from ...values import FrozenDict, brief
from ..costs import Profile
from ..example_inputs import ExampleInputs, check_module, read_inputs, weight_dtype
from ..memory_use.estimate import Memory
from ..memory_use.settings import AutocastArgument, OptimizerArgument, read_settings
from ..runtime.recompute import Recompute
from ..state.construct import dtype_text
from ..state.devices import DeviceLike
from .constructions import Constructions
from .describing import Describer
from .diagnosing import diagnostics_of, remarks_on
from .fields import RowFields
from .memory import memory_of_module
from .rows import Rows
from .runs import run_at_several_sizes
from .scaling import Scaling

if TYPE_CHECKING:
    import graphviz


def trace(module: nn.Module, /, *inputs: object, **keywords: object) -> Trace:
    """Run a copy of any module without values, and show its layers, shapes and costs, or why it fails.

    >>> net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(288, 10))
    >>> result = trace(net, ("B", 3, 8, 8))
    >>> result.output_shape, result.profile().parameters
    (('B', 10), 3114)
    >>> trace(net, ("B", 3, 10, 10)).diagnostics[0].message
    'layer 2 (Linear) takes 288 features, but gets 512'

    Args:
        module: It runs in its present mode, and is left as it was. If it fails, that is in `diagnostics`.
        inputs: The arguments of its `forward`. In place of a tensor may stand a shape, such as `("B", 3, 224, 224)` or
            `"B,128:int64"`.
        keywords: Its keyword arguments. Here a tuple is a shape only if it starts with a name.
    """
    module = check_module(module, "trace")
    return Trace(module, read_inputs(module, inputs, keywords))


class Trace:
    """What one call of a module does. `print(trace)` lists every node, and a notebook shows it as it does a cell."""

    def __init__(self, module: nn.Module, examples: ExampleInputs) -> None:
        self._module = module
        self._examples = examples
        runs = run_at_several_sizes(module, examples)
        run = runs.main
        working = run.recorder.working
        self._with_weights = working.module if working.is_lazy else module  # a lazy layer makes them in the copy
        scaling = Scaling(runs, examples.batch)
        self._describer = Describer(run, Rows(run.flow), scaling, Constructions(run.flow.root.module))
        self._sizes = {name: size for name, size in run.sizes.items() if name != examples.batch}
        if scaling.batch:
            self._sizes = {scaling.batch: 1, **self._sizes}
        first_weight = next(module.parameters(), None)
        self._description = Description(
            inputs=self._describer.inputs,
            body=self._describer.body,
            outputs=self._describer.outputs,
            name=type(run.flow.root.module).__name__,
            dtype=dtype_text(weight_dtype(module)),
            device=None if first_weight is None else str(first_weight.device),
            sizes=self._sizes,
            diagnostics=diagnostics_of(module, examples, runs, self._describer),
            remarks=remarks_on(examples, runs, self._describer),
        )

    @property
    def nodes(self) -> tuple[NodeInfo, ...]:
        """A node for each call of a layer or a function, in order, and then for each part that did not run."""
        return self._description.nodes

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """Why the module failed, if it did, and any warnings."""
        return self._description.diagnostics

    @property
    def input_shape(self) -> Shape | Mapping[str, Shape | None] | None:
        """The input's shape, or a mapping by name when there are several."""
        return _shapes(self._description.inputs)

    @property
    def output_shape(self) -> Shape | Mapping[str, Shape | None] | None:
        """The output's shape, or a mapping by name when there are several. It is `None` if the module failed."""
        return _shapes(self._description.outputs)

    def __getitem__(self, node_id: str) -> NodeInfo:
        by_id = {node.id: node for node in self.nodes}
        if node_id not in by_id:
            remedy = did_you_mean(str(node_id), by_id, "nodes")
            raise HNDLError("E_NAME", f"the trace has no node {node_id!r}", help=remedy)
        return by_id[node_id]

    __iter__ = None

    def profile(self, /, **sizes: int) -> Profile:
        """Parameters, MACs and bytes, by node and in total. `B` is 1 unless given.

        Another size for an axis other than the batch traces the module again.
        """
        wanted = self._all_sizes(sizes)
        batch = self._describer.scaling.batch
        changed = {name: size for name, size in wanted.items() if name != batch and size != self._sizes[name]}
        measured = self
        if changed:
            measured = Trace(self._module, replace(self._examples, sizes={**self._examples.sizes, **changed}))
            if measured.output_shape is None and self.output_shape is not None:
                raise HNDLError.of(measured.diagnostics)
        rows = measured._describer.costs(wanted[batch] if batch else 1)
        return Profile(**vars(total(rows)), rows=tuple(rows), sizes=FrozenDict(wanted))

    def memory(
        self,
        /,
        optimizer: OptimizerArgument = "adam",
        autocast: AutocastArgument = None,
        recompute: Recompute = False,
        device: DeviceLike = None,
        **sizes: int,
    ) -> Memory:
        """Estimate the memory of one training step, or of inference, without allocating weights or activations.

        >>> trace(nn.Linear(256, 256), ("B", 256)).memory(optimizer=None, B=1024).activations
        2097152

        Args:
            optimizer: `"sgd"`, `"momentum"`, `"adam"`, `"adamw"`, or a class or function that makes one from the
                parameters. `None` is inference.
            autocast: `"bfloat16"` or `"float16"`, for mixed precision.
            recompute: Activation checkpointing. `True` takes each block in an `nn.Sequential` or `nn.ModuleList`; or
                name submodules, with `*` as a wildcard.
            device: `"cpu"` or `"cuda"`, which need not be present. By default it is the module's own.
            sizes: Sizes for the free axes, in place of those of the trace. `B` is 1 unless given.
        """
        usual = torch.device(self._description.device or "cpu")
        settings = read_settings(optimizer, autocast, device, recomputes=bool(recompute), usual=usual)
        wanted = self._all_sizes(sizes)
        if errors := [diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"]:
            raise HNDLError.of(errors)
        return memory_of_module(self._with_weights, self._examples, wanted, settings, recompute, given=sizes)

    def _all_sizes(self, given: Mapping[str, int]) -> dict[str, int]:
        for name, size in given.items():
            if name not in self._sizes:
                remedy = did_you_mean(name, self._sizes, "free axes")
                raise HNDLError("E_ARGUMENT", f"{name} is not a free axis of this trace", help=remedy)
            if isinstance(size, bool) or not isinstance(size, numbers.Integral) or size < 1:
                raise HNDLError("E_ARGUMENT", f"{name} cannot be {brief(size)}", help="a size is a positive integer")
        return self._sizes | {name: int(size) for name, size in given.items()}

    def to_graphviz(self) -> graphviz.Digraph:
        """The diagram as a `graphviz.Digraph`."""
        return to_graphviz(self._description)

    def to_mermaid(self) -> str:
        """The diagram as a Mermaid flowchart."""
        return to_mermaid(self._description)

    def to_svg(self, *, direction: str = "TB", depth: int | None = None) -> str:
        """A figure for a paper or a slide, as the text of an SVG file.

        >>> net = nn.Sequential(*(nn.Linear(8, 8) for _ in range(12)))
        >>> "× 12" in trace(net, ("B", 8)).to_svg(direction="LR")
        True

        Args:
            direction: `"TB"` runs from top to bottom, and `"LR"` from left to right.
            depth: How many levels of submodules to open. By default, as many as fit a page.
        """
        from ...render import figure  # most traces are never drawn so, and need not wait for the import

        return figure.to_svg(self._description, direction=direction, depth=depth)

    def to_html(self, *, title: str | None = None) -> str:
        """One web page with the interactive table and diagram, which works offline. `title` is its heading.

        >>> trace(nn.Linear(4, 8), ("B", 4)).to_html().lower().startswith("<!doctype html>")
        True
        """
        return to_html(self._description, title=title)

    def __str__(self) -> str:
        return to_text(self._description, whole=True)

    def __repr__(self) -> str:
        return to_text(self._description)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, Any]:
        return to_bundle(self._description, shown=self)

    def _repr_pretty_(self, printer: Printer, cycle: bool) -> None:
        printer.text(repr(self))


def description_of(traced: Trace) -> Description:
    """What the displays draw of a trace."""
    return traced._description


def batch_of(traced: Trace) -> str | None:
    """The name of a trace's batch axis, if that is free."""
    return traced._describer.scaling.batch


def retracer(traced: Trace) -> Callable[[], Trace | None]:
    """A function that makes the trace again while its module lives, and does not keep that alive."""
    reference = weakref.ref(traced._module)
    examples = traced._examples

    def again() -> Trace | None:
        module = reference()
        return None if module is None else Trace(module, examples)

    return again


def fields_of(traced: Trace) -> RowFields:
    """The receptive fields of a trace's rows."""
    return traced._describer.fields


def _shapes(ports: tuple[TensorInfo, ...]) -> Shape | Mapping[str, Shape | None] | None:
    if len(ports) == 1:
        return ports[0].shape
    return FrozenDict({port.name: port.shape for port in ports})
