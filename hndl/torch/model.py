"""`Model`: the `nn.Module` that every plan is built into."""

from __future__ import annotations

import functools
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..graph import Ref
from ..isolation.randomness import seeded
from ..operator.declaration import declaration_of
from ..plan import ResolvedPlan
from ..plan.to_graph import operator_of
from ..solver.results import late
from ..text import did_you_mean
from ..values import FrozenDict
from .adapters import watch
from .freezing import Frozen, frozen_nodes, hold_frozen
from .runtime.codegen import Program, generate
from .runtime.input_checks import Guard
from .state.construct import cast, construct
from .state.param_groups import param_groups
from .state.slots import DERIVED, PARAMETER, sharing, slots_of


class Model(nn.Module):
    """A built network. Call it with its inputs by position or name; it returns a tensor, or a dict of several.

    >>> from hndl.torch import network
    >>> model = network('linear(8, name="hidden"); relu()', input_shape=("B", 4))
    >>> model(torch.zeros(2, 4)).shape, model["hidden"].weight.shape
    (torch.Size([2, 8]), torch.Size([8, 4]))

    State keys are `nodes.n_<id>.<parameter>`. A chain can also be indexed and sliced by position.
    """

    plan: ResolvedPlan
    nodes: nn.ModuleDict

    def __init__(
        self,
        plan: ResolvedPlan,
        modules: Mapping[str, nn.Module],
        device: torch.device,
        recomputed: Sequence[range] = (),
    ) -> None:
        super().__init__()
        self.plan, self._recomputed = plan, recomputed
        self.nodes = nn.ModuleDict({f"n_{node.id}": modules[node.id] for node in plan.nodes})
        # Follows .to() and casts, for a model that has no parameters to ask. It is no buffer, so it is in no state.
        self._marker = torch.empty(0, device=device, dtype=getattr(torch, plan.dtype))
        self._custom = {
            operator.module for node in plan.nodes if not (operator := operator_of(node, plan.registry)).builtin
        }
        self._attach()
        self.train()

    def _attach(self) -> None:
        """Give this instance the generated `forward`. Only a subclass can carry it where tracers look for it."""
        operators = [operator_of(node, self.plan.registry) for node in self.plan.nodes]
        program = generate(self.plan, operators, self._recomputed)
        self.__class__ = _class_for(program._replace(lines=FrozenDict(program.lines)))
        self._guard = Guard(self.plan, operators, program.lines)
        self._frozen = frozen_nodes(self.plan.nodes, operators, self.nodes)

    @property
    def device(self) -> torch.device:
        """Where the model's state is."""
        return next(itertools.chain(self.parameters(), self.buffers()), self._marker).device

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
        # peft has no hook for a merge, but it finds the adapters to merge by this walk.
        for name, module in super().named_modules(*args, **kwargs):
            watch(module, self)
            yield name, module

    def to_empty(self, *, device: Any, recurse: bool = True) -> Model:
        """As in PyTorch, but ties stay, and so do the computed buffers, which no state dict would bring back."""
        derived = {
            node.id: [s for s in slots_of(self[node.id]).items() if s[1].kind == DERIVED] for node in self.plan.nodes
        }
        values = {id(slot): slot.tensor for found in derived.values() for _, slot in found}
        super().to_empty(device=device, recurse=recurse)
        for node in self.plan.nodes:
            fresh = None
            for name, slot in derived[node.id]:
                if slot.tensor.is_meta or not slot.tensor.numel():
                    continue
                if values[id(slot)].is_meta and fresh is None:
                    operator, target = operator_of(node, self.plan.registry), slot.tensor.device
                    with seeded(0):
                        module = construct(node, operator, target, self.plan.dtype, self.plan.registry)
                    cast(module, operator, self.plan.dtype)
                    fresh = slots_of(module)
                slot.tensor.copy_(fresh[name].tensor if fresh and name in fresh else values[id(slot)])
        return self

    def __getitem__(self, key: str | int | slice) -> Any:
        if isinstance(key, str):
            if f"n_{key}" not in self.nodes:
                raise KeyError(
                    f"the model has no node {key}; {did_you_mean(key, [n.id for n in self.plan.nodes], 'nodes')}"
                )
            return self.nodes[f"n_{key}"]
        layers = self._chain()
        return Chain(OrderedDict(layers[key]), self._frozen) if isinstance(key, slice) else layers[key][1]

    def __len__(self) -> int:
        return len(self._chain())

    def __iter__(self) -> Iterator[nn.Module]:
        return (module for _, module in self._chain())

    def __bool__(self) -> bool:
        return True

    def _chain(self) -> list[tuple[str, nn.Module]]:
        plan = self.plan
        flowing = [plan.inputs[0].ref, *(Ref(node.id, next(iter(node.output_shapes))) for node in plan.nodes)]
        straight = all(
            list(node.inputs.values()) == [ref] and not operator.returns_tuple(node.args)
            for node, operator, ref in zip(plan.nodes, self._guard.operators, flowing)
        )
        if not straight or len(plan.inputs) > 1 or [port.ref for port in plan.outputs] != flowing[-1:]:
            raise TypeError('this network branches, so its nodes have no positions; get one by name: model["name"]')
        return list(self.nodes.items())

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Model:
        self._marker = fn(self._marker)
        self._guard.passed.clear()
        slots = {name: slot for name, slot in slots_of(self).items() if slot.kind == PARAMETER}
        ties = [names for names in sharing(slots) if len(names) > 1]
        super()._apply(fn, recurse)
        for owner, *others in ties:  # to or from the meta device, PyTorch makes a new parameter for each holder
            for name in others:
                slots[name].put(slots[owner].tensor)
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (), {key: value for key, value in self.__getstate__().items() if key != "_guard"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for cls in self._custom:  # a pickled plan comes back with the built-in operators only
            declared = declaration_of(cls)
            known = declared and self.plan.registry.get(declared.alias)
            if declared and (known is None or known.builtin):  # a later release may have a built-in of that name
                self.plan.registry.add(cls)
        self._attach()

    def __repr__(self) -> str:
        return late("render").to_text(self.plan, self)

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        return late("render").to_bundle(self.plan, self)


class Chain(nn.Sequential):
    """A slice of a model. It shares the model's layers, and keeps the frozen ones in eval mode as the model does."""

    def __init__(self, layers: OrderedDict[str, nn.Module], frozen: Mapping[str, Frozen] = FrozenDict()) -> None:
        super().__init__(layers)
        self._frozen = frozen

    def __getitem__(self, key: Any) -> Any:
        return (
            Chain(OrderedDict(list(self._modules.items())[key]), self._frozen)
            if isinstance(key, slice)
            else super().__getitem__(key)
        )

    def forward(self, input: Any) -> Any:
        for layer in self:
            declared = declaration_of(type(layer))
            absent = [None] * (len(declared.pattern.inputs) - 1) if declared else []
            input = layer(input, *absent)
        return input

    def train(self, mode: bool = True) -> Chain:
        super().train(mode)
        hold_frozen(self, self._frozen)
        return self


@functools.lru_cache(maxsize=256)
def _class_for(program: Program) -> type[Model]:
    return type("Model", (Model,), {**program.compile(), "__module__": Model.__module__, "__doc__": Model.__doc__})


def _blank() -> Model:
    return Model.__new__(Model)
