"""Choose how each node is written: as an expression, a `torch.nn` class, a copied class, or the caller's own."""

from __future__ import annotations

from dataclasses import dataclass, field

from torch import nn

from ..operator.declaration import Operator
from ..plan import ResolvedPlan
from ..pretrained.module import Wrapper
from ..solver import Node
from ..torch.state.construct import META, construct, injected
from ..torch.state.inventory import Recipe
from .checkpoints import checkpoint_code
from .codegen import Bracketed, Code, call, flat
from .copy_definitions import Bundle
from .host import Host
from .inlining import Expression, inlined
from .torch_nn_match import plain_form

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
    recipes = [Recipe.of(node, plan.dtype, plan.registry) for node in plan.nodes]
    forms = {recipe: _form(recipe, bundle, host) for recipe in dict.fromkeys(recipes)}
    for recipe, form in forms.items():  # only now is it known which parts the copied classes need
        if not (form.code or form.expression):
            form.cls = host.operators.get(recipe.node.op) or bundle.include(recipe.operator.module)
            form.arguments = _arguments(recipe, bundle, host)
    layers = [Layer(recipe.node, recipe.operator, forms[recipe]) for recipe in recipes]
    for layer in layers:
        layer.form.uses += 1
    for cls in dict.fromkeys(form.cls for form in forms.values() if form.cls):
        _write_calls(cls, [form for form in forms.values() if form.cls == cls], bundle)
    return layers


def _form(recipe: Recipe, bundle: Bundle, host: Host) -> Form:
    node, operator, module = recipe.node, recipe.operator, recipe.on_meta()
    if not operator.builtin:
        return Form(module)
    if isinstance(module, Wrapper):
        return Form(module, code=checkpoint_code(recipe, module, bundle, host))
    if plain := plain_form(node, operator.module, lambda: construct(node, operator, META, "float32", recipe.registry)):
        return Form(module, code=plain.spell(bundle))
    if expression := inlined(module, [port in node.inputs for port in operator.input_ports(node.args)]):
        return Form(module, expression)
    bundle.expect(module)
    return Form(module)


def _arguments(recipe: Recipe, bundle: Bundle, host: Host) -> dict[str, Code]:
    given = {**recipe.node.args, **injected(recipe.node, recipe.operator, recipe.dtype, recipe.registry)}
    return {name: host.registry if name == "registry" else bundle.literal(value) for name, value in given.items()}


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
