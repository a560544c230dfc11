"""Choose how each node is written: as an expression, a `torch.nn` class, a copied class, or the caller's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from ..operator.construction import Constant, Construction, FromCaller, IfLoadingWeights
from ..operator.declaration import Operator
from ..operators.user_layer import UserLayer
from ..solver import Node
from ..torch.state.construct import construct, injected
from ..torch.state.inventory import Recipe
from ..tracing.meta import META
from .codegen import Bracketed, Code, call, flat
from .copy_definitions import Bundle
from .host import Host
from .inlining import Expression, inlined
from .torch_nn_match import torch_nn_form

_WORTH_SHARING = 6
"""The fewest equal arguments that are moved into a constant."""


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


def checkpoint_constructions(modules: Mapping[Recipe, nn.Module]) -> dict[Recipe, Construction]:
    """Ask each operator that has a checkpoint, or the user's own code, how its module is made."""
    constructions = {}
    for recipe, module in modules.items():
        if isinstance(module, UserLayer):
            constructions[recipe] = module.construction()
        support = recipe.operator.capabilities.checkpoint
        if support is None:
            continue
        dtype = getattr(torch, recipe.dtype)
        if construction := support.construction(module, recipe.node.input_shapes, dtype, recipe.registry):
            constructions[recipe] = construction
    return constructions


def layers_of(
    recipes: Sequence[Recipe],
    modules: Mapping[Recipe, nn.Module],
    constructions: Mapping[Recipe, Construction],
    bundle: Bundle,
    host: Host,
) -> list[Layer]:
    """One layer for each node's recipe. `modules` has a module for each distinct one, on the meta device."""
    across_ranks = _shared_across_ranks(recipes)
    forms = {}
    for recipe, module in modules.items():
        if isinstance(module, UserLayer):
            bundle.expect(module)
        if recipe in constructions:
            forms[recipe] = Form(module, code=_written(constructions[recipe], bundle, host))
        else:
            forms[recipe] = _form(recipe, module, bundle, has_one_rank=recipe not in across_ranks)

    # Classes are copied only now that it is known which of their parts the network uses.
    by_class: dict[str, list[Form]] = {}
    for recipe, form in forms.items():
        if form.code or form.expression:
            continue
        if recipe.operator.capabilities.portable:
            form.cls = bundle.include(recipe.operator.module)
        else:
            form.cls = host.operator_class(recipe)
        form.arguments = _arguments(recipe, bundle, host)
        by_class.setdefault(form.cls, []).append(form)

    for recipe in recipes:
        forms[recipe].uses += 1
    for cls, same_class in by_class.items():
        _write_calls(cls, same_class, bundle)
    return [Layer(recipe.node, recipe.operator, forms[recipe]) for recipe in recipes]


def _shared_across_ranks(recipes: Sequence[Recipe]) -> set[Recipe]:
    """One of PyTorch's classes, such as `BatchNorm2d`, would not take the inputs of all the calls."""

    def ranks(recipe: Recipe) -> list[int]:
        return [len(shape) for shape in recipe.node.input_shapes.values()]

    by_id = {recipe.node.id: recipe for recipe in recipes}
    pairs = [(by_id[recipe.node.options.share], recipe) for recipe in recipes if recipe.node.options.share]
    return {recipe for pair in pairs if ranks(pair[0]) != ranks(pair[1]) for recipe in pair}


def _form(recipe: Recipe, module: nn.Module, bundle: Bundle, has_one_rank: bool) -> Form:
    """The shortest form that fits. One with neither code nor an expression is left for a class."""
    node = recipe.node
    operator = recipe.operator
    if not operator.capabilities.portable:
        return Form(module)
    bundle.allow_copying(operator.module)

    def construct_again() -> nn.Module:
        return construct(node, operator, META, "float32", recipe.registry)

    if has_one_rank and (layer := torch_nn_form(node, operator.module, construct_again)):
        return Form(module, code=layer.write(bundle))
    connected = [port in node.inputs for port in operator.input_ports(node.args)]
    if expression := inlined(module, connected):
        return Form(module, expression)
    bundle.expect(module)
    return Form(module)


def _written(value: object, bundle: Bundle, host: Host) -> Code:
    """The source of a `Construction`, or of one of its arguments."""
    if isinstance(value, Construction):
        args = [_written(argument, bundle, host) for argument in value.args]
        kwargs = {name: _written(argument, bundle, host) for name, argument in value.kwargs.items()}
        bundle.allow_copying(value.function)
        return call(bundle.include(value.function, value.name), *args, **kwargs)
    if isinstance(value, IfLoadingWeights):
        reader = _written(value.reader, bundle, host)
        assert isinstance(reader, Bracketed)
        return reader._replace(closing=f"{reader.closing} if {host.weights_switch} else None")
    if isinstance(value, Constant):
        return bundle.constant(value.name, bundle.literal(value.value))
    if isinstance(value, FromCaller):
        return host.name_of(value)
    return bundle.literal(value)


def _arguments(recipe: Recipe, bundle: Bundle, host: Host) -> dict[str, Code]:
    given = {**recipe.node.args, **injected(recipe.node, recipe.operator, recipe.dtype, recipe.registry)}
    return {name: host.registry() if name == "registry" else bundle.literal(value) for name, value in given.items()}


def _write_calls(cls: str, forms: list[Form], bundle: Bundle) -> None:
    """Twelve transformer blocks would repeat thirty arguments each, so those that they share are written once."""
    shared = {}
    for name, code in forms[0].arguments.items():
        if name != "registry" and all(flat(form.arguments.get(name, "")) == flat(code) for form in forms):
            shared[name] = code
    if sum(form.uses for form in forms) == 1 or len(shared) < _WORTH_SHARING:
        for form in forms:
            form.code = call(cls, **form.arguments)
        return

    settings = bundle.constant(f"{cls}_settings", call("dict", **shared))
    for form in forms:
        own = call(cls, **{name: code for name, code in form.arguments.items() if name not in shared})
        form.code = own._replace(items=[*own.items, f"**{settings}"])
