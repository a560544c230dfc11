"""Describe the layers inside a node that holds a checkpoint or the user's own code. No weights are read."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import torch

from ...description import Description, NodeInfo, with_nodes_changed
from ...graph import Ref
from ...shapes import Shape
from ...tracing.fields.programs import Fields
from ...values import FrozenDict
from ..example_inputs import ExampleInputs, ExampleTensor
from ..macs import Measurement
from ..runtime.free_axes import concrete
from ..state.inventory import Recipe, specimen
from .copies import WorkingCopy
from .fields import RowFields
from .trace import Trace, description_of, fields_of

_IMAGE_RANK = 4
_BATCH_SIZE = 2


class Inside(NamedTuple):
    """A node's module as a network of its own."""

    description: Description
    fields: RowFields

    @property
    def measurement(self) -> Measurement:
        return Measurement(self.description.cost.macs, output_shapes=None, program=self.fields.of_module)

    def seen_from(self, inputs: Fields, axes: tuple[int, ...]) -> Description:
        """With receptive fields in pixels of the whole network's input, given the fields of the node's inputs."""
        fields = self.fields.seen_from(inputs, axes)
        if fields == self.fields.own:
            return self.description

        def with_field(node: NodeInfo) -> NodeInfo:
            return replace(node, cost=replace(node.cost, sees=fields.get(node.id)))

        return replace(self.description, body=with_nodes_changed(self.description.body, with_field))


def inside_of(recipe: Recipe, sizes: FrozenDict[str, int], trainable: frozenset[str]) -> Inside | None:
    """What a node's module does in eval mode, or `None` if that cannot be told without values.

    Args:
        recipe: The node.
        sizes: The size of each of the network's free axes.
        trainable: The names of the module's parameters that train.
    """
    # A module of the user's may change, so its description is not kept.
    describe = _describe if recipe.holds_users_code else _remembered
    try:
        return describe(recipe, sizes, trainable)
    except Exception:  # the user's code is constructed and copied here; whatever it raises, the cell can still be shown
        return None


def _describe(recipe: Recipe, sizes: Mapping[str, int], trainable: frozenset[str]) -> Inside | None:
    node = recipe.node
    examples = _examples(recipe, sizes)
    if examples is None:
        return None
    module = WorkingCopy(specimen(recipe), has_values=False).module
    for part in module.modules():
        part.training = False
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(name in trainable)
    traced = Trace(module, examples)
    inside = description_of(traced)
    is_whole = traced.output_shape is not None and len(inside.outputs) == len(node.output_shapes)
    if not is_whole or examples.batch not in inside.sizes or len(inside.inputs) != len(node.inputs):
        return None
    if not _reads_every_input(inside):  # the diagram would lose the wire to the node
        return None
    ports = [port for port in recipe.operator.input_ports(node.args) if port in node.inputs]
    described = _with_ports(inside, dict(zip([port.name for port in inside.inputs], ports)))
    return Inside(described, fields_of(traced))


_remembered = functools.lru_cache(maxsize=32)(_describe)


def _reads_every_input(inside: Description) -> bool:
    read = {ref for node in inside.nodes for ref in node.inputs.values()} | {port.source for port in inside.outputs}
    return all(Ref(None, port.name) in read for port in inside.inputs)


def _examples(recipe: Recipe, sizes: Mapping[str, int]) -> ExampleInputs | None:
    node = recipe.node
    tensors = {}
    for port, shape in node.input_shapes.items():
        numbers = concrete(shape, sizes)
        if not shape or not numbers:
            return None
        dtype = getattr(torch, node.input_dtypes[port] or "")
        is_mask = port in recipe.operator.capabilities.mask_ports
        tensors[port] = ExampleTensor(_with_names(shape, numbers), dtype, has_padding=is_mask)
    batch = next(iter(tensors.values())).shape[0]
    if not isinstance(batch, str):
        return None
    free = {size: sizes[size] for tensor in tensors.values() for size in tensor.shape if isinstance(size, str)}
    args = tuple(tensors.get(port) for port in recipe.operator.input_ports(node.args))
    return ExampleInputs(args, {}, free | {batch: _BATCH_SIZE}, batch, batch_is_named=True)


def _with_names(shape: Shape, numbers: tuple[int, ...]) -> tuple[int | str, ...]:
    """Each name takes another run. A height or a width is not worth that: after one stride it is a number anyway."""
    named = shape[:1] if len(shape) >= _IMAGE_RANK else shape
    kept = [size if isinstance(size, str) and size.isidentifier() else number for size, number in zip(named, numbers)]
    return (*kept, *numbers[len(kept) :])


def _with_ports(inside: Description, ports: Mapping[str, str]) -> Description:
    """Name the inputs after the node's ports, and not after the arguments of the wrapper's `forward`."""

    def moved(ref: Ref | None) -> Ref | None:
        return Ref(None, ports[ref.port]) if ref and ref.node is None else ref

    for node in inside.nodes:
        node.inputs = {port: moved(ref) for port, ref in node.inputs.items()}
    inputs = tuple(port._replace(name=ports[port.name]) for port in inside.inputs)
    outputs = tuple(port._replace(source=moved(port.source)) for port in inside.outputs)
    return replace(inside, inputs=inputs, outputs=outputs, diagnostics=(), remarks=())
