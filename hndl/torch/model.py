"""`Model`: the `nn.Module` that every plan is built into.

Pickles hold the names `Chain` and `_blank`, and the attributes that `Model.__init__` sets, so none can be renamed.
"""

from __future__ import annotations

import functools
import itertools
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex

import torch
from torch import nn

from ..graph import Ref
from ..operator.declaration import Operator, declaration_of
from ..plan import ResolvedPlan
from ..plan.blocks import block_names, block_plan
from ..plan.to_graph import operator_of
from ..registry import Registry
from ..render import to_bundle, to_text
from ..solver import Node, Port
from ..text import did_you_mean
from ..values import FrozenDict
from .adapters import take_over_merging
from .describe import BuiltState, describe
from .freezing import Frozen, frozen_nodes, hold_frozen
from .runtime.codegen import ForwardSource, generate_forward
from .runtime.input_checks import Guard
from .state.derived_buffers import derived_buffers, restore_derived_buffers
from .state.devices import DeviceLike
from .state.param_groups import param_groups
from .state.slots import PARAMETER, sharing, slots_of
from .state.users_modules import users_module, with_held_code


class Model(nn.Module):
    """A built network. Call it with its inputs by position or name; it returns a tensor, or a dict of several.

    >>> from hndl.torch import network
    >>> model = network('linear(8, name="hidden"); relu()', input_shape=("B", 4))
    >>> model(torch.zeros(2, 4)).shape, model["hidden"].weight.shape
    (torch.Size([2, 8]), torch.Size([8, 4]))

    State keys are `nodes.n_<id>.<parameter>`. A network without branches can also be indexed and sliced by position.
    """

    plan: ResolvedPlan
    nodes: nn.ModuleDict
    _returns_tuple = False

    def __init__(
        self,
        plan: ResolvedPlan,
        modules: Mapping[str, nn.Module],
        device: torch.device,
        recomputed: Sequence[range] = (),
        *,
        in_use: Collection[str] = (),
        returns_tuple: bool = False,
    ) -> None:
        """`in_use` are the nodes whose modules someone else has too. They keep the modes that they have."""
        super().__init__()
        self.plan = plan
        self.nodes = nn.ModuleDict({f"n_{node.id}": modules[node.id] for node in plan.nodes})
        self._recomputed = recomputed
        self._returns_tuple = returns_tuple
        # An empty tensor that follows .to() and casts, so that a model without parameters knows its device and dtype.
        # It is not a buffer, which keeps it out of the state dict.
        self._marker = torch.empty(0, device=device, dtype=getattr(torch, plan.dtype))
        # A pickled plan loses its registry, so the model keeps the classes that it must register again.
        self._custom = {operator.module for operator in self._operators() if not Registry.is_builtin(operator)}
        self._install_forward()
        own = {f"n_{node.id}" for node in plan.nodes if (node.options.share or node.id) not in in_use}
        own -= {f"n_{node_id}" for node_id in in_use}
        for key in own:
            self.nodes[key].train()
        hold_frozen(self.nodes, {key: frozen for key, frozen in self._frozen.items() if key in own})

    def _operators(self) -> list[Operator]:
        return [operator_of(node, self.plan.registry) for node in self.plan.nodes]

    def _install_forward(self) -> None:
        """Generate `forward` for the plan, and make this instance's class a subclass that has it.

        It cannot be an attribute of the instance, because tracers such as `torch.fx` look it up on the class.
        """
        operators = self._operators()
        forward = generate_forward(self.plan, operators, self._recomputed, self._returns_tuple)
        self.__class__ = _subclass_with(forward)
        self._guard = Guard(self.plan, operators, forward.node_at_line)
        self._frozen = frozen_nodes(self.plan.nodes, operators, self.nodes)

    @property
    def device(self) -> torch.device:
        """The device of the model's parameters and buffers."""
        tensors = itertools.chain(self.parameters(), self.buffers())
        return next(tensors, self._marker).device

    def train(self, mode: bool = True) -> Model:
        """Set the mode. Parts that the config froze stay in eval mode for as long as they are frozen."""
        super().train(mode)
        hold_frozen(self.nodes, self._frozen)
        return self

    def param_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        """Two groups for an optimizer: the matrices with `weight_decay`, then biases, norms and tokens with none.

        >>> from hndl.torch import network
        >>> groups = network("linear(8); layer_norm()", input_shape=("B", 4)).param_groups(weight_decay=0.1)
        >>> [(len(group["params"]), group["weight_decay"]) for group in groups]
        [(1, 0.1), (3, 0.0)]

        Frozen parameters are left out, and a tied one appears once.
        """
        return param_groups(self, weight_decay)

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Module]]:
        """As in PyTorch. On the way, each peft adapter is made safe to merge; `adapters.py` says why it is here."""
        for name, module in super().named_modules(*args, **kwargs):
            take_over_merging(module, self)
            yield name, module

    def to_empty(self, *, device: DeviceLike, recurse: bool = True) -> Model:
        """As in PyTorch, but tied parameters stay tied, and buffers that no state dict holds keep their values."""
        before = {node.id: derived_buffers(module_of(self, node)) for node in self.plan.nodes}
        super().to_empty(device=device, recurse=recurse)
        for node in self.plan.nodes:
            restore_derived_buffers(module_of(self, node), before[node.id], node, self.plan)
        return self

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Model:
        """PyTorch runs every move and cast through this."""
        self._marker = fn(self._marker)
        self._guard.passed.clear()
        parameters = {name: slot for name, slot in slots_of(self).items() if slot.kind == PARAMETER}
        ties = sharing(parameters)
        super()._apply(fn, recurse)
        # A move to or from the meta device gives each module a new parameter, which would break the ties.
        for owner, *others in ties:
            for name in others:
                parameters[name].put(parameters[owner].tensor)
        return self

    def __getitem__(self, key: str | int | slice) -> Any:
        """A node's module by its id or position, a block by its name, or a slice of layers as an `nn.Sequential`."""
        if isinstance(key, str):
            return self._module_of(key)
        layers = self._layers_in_sequence()
        if isinstance(key, slice):
            return Chain(OrderedDict(layers[key]), self._frozen)
        _, module = layers[key]
        return module

    def __len__(self) -> int:
        return len(self._layers_in_sequence())

    def __iter__(self) -> Iterator[nn.Module]:
        return (module for _, module in self._layers_in_sequence())

    def __bool__(self) -> bool:
        # Without this, `if model:` would call `__len__`, which raises for a network that branches.
        return True

    def _module_of(self, name: str) -> nn.Module:
        if f"n_{name}" in self.nodes:
            return users_module(self.nodes[f"n_{name}"])
        block = block_plan(self.plan, name)
        if block is None:
            remedy = did_you_mean(name, [*block_names(self.plan), *(node.id for node in self.plan.nodes)], "nodes")
            raise KeyError(f"the model has no node {name}; {remedy}")
        modules = {node.id: module_of(self, node) for node in block.plan.nodes}
        part = Model(block.plan, modules, self._marker.device, in_use=modules, returns_tuple=block.returns_tuple)
        part._marker = self._marker
        part.training = part.nodes.training = self.training
        return part

    def _layers_in_sequence(self) -> list[tuple[str, nn.Module]]:
        if not _is_sequential(self.plan, self._guard.operators):
            raise TypeError('this network branches, so its nodes have no positions; get one by name: model["name"]')
        return list(self.nodes.items())

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Callable[[], Model], tuple[()], dict[str, Any]]:
        # Neither the generated subclass nor the guard can be pickled. `__setstate__` makes both again.
        state = {name: value for name, value in self.__getstate__().items() if name != "_guard"}
        return _blank, (), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._register_custom_operators()
        self.plan = with_held_code(self.plan, self.nodes)
        self._install_forward()

    def _register_custom_operators(self) -> None:
        registry = self.plan.registry
        for cls in self._custom:
            declared = declaration_of(cls)
            if declared is None:
                continue
            registered = registry.get(declared.alias)
            # A later release may have a built-in with the same alias. The user's class still wins.
            if registered is None or Registry.is_builtin(registered):
                registry.add(cls)

    def __repr__(self) -> str:
        return to_text(describe(self.plan, built_state(self), details=False))

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, Any]:
        return to_bundle(describe(self.plan, built_state(self)), shown=self)


class Chain(nn.Sequential):
    """A slice of a model. It shares the model's layers, and keeps the frozen ones in eval mode as the model does."""

    def __init__(self, layers: OrderedDict[str, nn.Module], frozen: Mapping[str, Frozen] = FrozenDict()) -> None:
        super().__init__(layers)
        self._frozen = frozen

    def __getitem__(self, key: slice | int) -> Any:
        if not isinstance(key, slice):
            return super().__getitem__(key)
        layers: list[Any] = list(self._modules.items())
        return Chain(OrderedDict(layers[key]), self._frozen)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        for layer in self:
            input = layer(input, *_absent_inputs(layer))
        return input

    def train(self, mode: bool = True) -> Chain:
        super().train(mode)
        hold_frozen(self, self._frozen)
        return self


def _absent_inputs(layer: nn.Module) -> list[None]:
    """An operator's `forward` gets `None` for each optional input that is not connected, such as a mask."""
    declared = declaration_of(type(layer))
    if declared is None:
        return []
    return [None for _ in declared.pattern.inputs[1:]]


def _is_sequential(plan: ResolvedPlan, operators: Sequence[Operator]) -> bool:
    """Whether there is one input, each node reads only the one before it, and the last gives the only output."""
    if len(plan.inputs) > 1:
        return False
    current = plan.inputs[0].ref
    for node, operator in zip(plan.nodes, operators):
        if list(node.inputs.values()) != [current] or operator.returns_tuple(node.args):
            return False
        [port] = node.output_shapes
        current = Ref(node.id, port)
    return [output.ref for output in plan.outputs] == [current]


def module_of(model: Model, node: Node) -> nn.Module:
    """The module that runs a node. For the user's own, `model[node.id]` gives what is inside this."""
    return model.nodes[f"n_{node.id}"]


def built_state(model: Model) -> BuiltState:
    """What a display shows of a model beyond its plan."""
    modules = {node.id: module_of(model, node) for node in model.plan.nodes}
    return BuiltState(modules, model.device, model._marker.dtype)


def input_dtype(model: Model, port: Port) -> torch.dtype:
    """The dtype that an input must have now. The model may have been cast since it was planned."""
    if port.dtype == model.plan.dtype:
        return model._marker.dtype
    return getattr(torch, port.dtype or "")


@functools.lru_cache(maxsize=256)
def _subclass_with(forward: ForwardSource) -> type[Model]:
    """Models with the same `forward` share a class, so that `torch.compile` can reuse its work."""
    members = {**forward.compile(), "__module__": Model.__module__, "__doc__": Model.__doc__}
    return type("Model", (Model,), members)


def _blank() -> Model:
    """An empty model for `pickle` and `copy` to fill."""
    return Model.__new__(Model)
