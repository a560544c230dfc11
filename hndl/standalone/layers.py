"""Choose how each node is written: as an expression, a `torch.nn` class, a copied class, or the caller's own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ..operator.declaration import Operator
from ..plan import ResolvedPlan
from ..plan.regraph import operator_of
from ..pretrained.module import Wrapper
from ..solver import Node
from ..torch.construction import META, construct
from ..torch.inventory import Recipe
from .bundle import Bundle
from .checkpoints import checkpoint_code
from .host import Host
from .inlining import Expression, inlined
from .plain import plain_form
from .spelling import Bracketed, Code, call, flat

_WORTH_SHARING = 6


@dataclass
class Form:
    """How the nodes of one recipe are written. It has an expression, or else a constructor call."""

    module: nn.Module
    """On the meta device."""
    expression: Expression | None = None
    code: Code = ""
    cls: str = ""
    arguments: dict[str, Code] = field(default_factory=dict)
    """With `cls`, what `code` is made from once the arguments that many layers share have been set apart."""
    uses: int = 0


@dataclass
class Layer:
    node: Node
    operator: Operator
    form: Form

    @property
    def key(self) -> str:
        return f"n_{self.node.id}"


def layers_of(plan: ResolvedPlan, bundle: Bundle, host: Host) -> list[Layer]:
    forms: dict[Recipe, Form] = {}
    layers = []
    for node in plan.nodes:
        if (recipe := Recipe.of(node, plan.dtype, plan.registry)) not in forms:
            forms[recipe] = _form(recipe, bundle, host)
        forms[recipe].uses += 1
        layers.append(Layer(node, operator_of(node, plan.registry), forms[recipe]))
    for cls in dict.fromkeys(form.cls for form in forms.values() if form.cls):
        _write_calls(cls, [form for form in forms.values() if form.cls == cls], bundle)
    return layers


def _form(recipe: Recipe, bundle: Bundle, host: Host) -> Form:
    node, operator, module = recipe.node, recipe.operator, recipe.on_meta()
    if not operator.builtin:
        return Form(module, cls=host.operators[node.op], arguments=_arguments(recipe, bundle, host))
    if isinstance(module, Wrapper):
        return Form(module, code=checkpoint_code(recipe, module, bundle, host))
    if plain := plain_form(node, operator.module, lambda: construct(node, operator, META, "float32", recipe.registry)):
        return Form(module, code=plain.spell(bundle))
    if expression := inlined(module, [port in node.inputs for port in operator.input_ports(node.args)]):
        return Form(module, expression)
    return Form(module, cls=bundle.include(operator.module), arguments=_arguments(recipe, bundle, host))


def _arguments(recipe: Recipe, bundle: Bundle, host: Host) -> dict[str, Code]:
    node = recipe.node
    offered: Mapping[str, Any] = {
        "input_shapes": node.input_shapes,
        "output_shapes": node.output_shapes,
        "compute_dtype": getattr(torch, recipe.dtype),
        **node.symbols,
    }
    arguments = {name: bundle.literal(value) for name, value in node.args.items()}
    for name in recipe.operator.injected:
        arguments[name] = host.registry if name == "registry" else bundle.literal(offered.get(name))
    return arguments


def _write_calls(cls: str, forms: list[Form], bundle: Bundle) -> None:
    """Twelve transformer blocks would repeat thirty arguments each, so those that they share are written once."""
    shared = {
        name: code
        for name, code in forms[0].arguments.items()
        if name != "registry" and all(flat(form.arguments.get(name, "")) == flat(code) for form in forms)
    }
    rest: list[Code] = []
    if sum(form.uses for form in forms) > 1 and len(shared) >= _WORTH_SHARING:
        rest = ["**" + bundle.constant(f"{cls}_settings", call("dict", **shared))]
    for form in forms:
        own = call(cls, **{name: code for name, code in form.arguments.items() if not rest or name not in shared})
        form.code = Bracketed(own.opening, [*own.items, *rest], own.closing)
