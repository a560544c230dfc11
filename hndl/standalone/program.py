"""Put the exported file together."""

from __future__ import annotations

import builtins
import unicodedata

from ..errors import HNDLError
from ..plan import ResolvedPlan
from ..shapes import format_shape
from ..solver import Port
from ..torch.state.inventory import Recipe
from ..torch.state.survey import Survey
from ..values import brief
from .codegen import INDENT, Bracketed, Names, is_plain, lines_of
from .copy_definitions import Bundle
from .forward import Forward
from .host import Host
from .layers import checkpoint_constructions, layers_of
from .state import State

_BODY = 2 * INDENT
_TITLE = (
    '"""A network exported from HNDL. It runs without HNDL, and has the same state dict as the model built there."""'
)


def to_python_source(plan: ResolvedPlan, class_name: str = "Model") -> str:
    if not isinstance(class_name, str) or not is_plain(class_name) or hasattr(builtins, class_name):
        message = f"{brief(class_name)} cannot be the name of the class"
        raise HNDLError("E_ARGUMENT", message, help="use one word that Python does not use itself, such as Model")
    survey = Survey.sound(plan, plan.registry)
    recipes = [Recipe.of(node, plan.dtype, plan.registry) for node in plan.nodes]
    modules = {recipe: recipe.on_meta() for recipe in dict.fromkeys(recipes)}
    constructions = checkpoint_constructions(modules)

    # Names that the user will type are taken first, so that it is the helpers that get a suffix in a clash.
    names = Names([class_name])
    host = Host(recipes, constructions, names)
    names.taken |= {unicodedata.normalize("NFKC", port.name) for port in plan.inputs}
    bundle = Bundle(names)

    layers = layers_of(recipes, modules, constructions, bundle, host)
    state = State(plan, survey, layers, bundle)
    statements = [line for code in state.statements() for line in lines_of(code, _BODY)]
    holding_frozen = state.holding_frozen()
    forward = Forward(plan, layers, bundle).lines()

    lines = [f"class {class_name}({bundle.nn}.Module):", *_docstring(plan, host), ""]
    parameters = ["self", "*", *host.parameters] if host.parameters else ["self"]
    lines += lines_of(Bracketed("def __init__(", parameters, ") -> None:"), INDENT)
    lines.append(f"{_BODY}super().__init__()")
    if statements:
        lines += [f"{_BODY}self.nodes = {bundle.nn}.ModuleDict()", *statements]
    if holding_frozen:
        lines.append(f"{_BODY}self.train()")
    lines += ["", *forward]
    if holding_frozen:
        lines += ["", *_train_method(class_name, holding_frozen)]

    head = "\n".join([_TITLE, "", *bundle.import_lines()])
    return "\n\n\n".join([head, *bundle.definitions, "\n".join(lines)]) + "\n"


def _train_method(class_name: str, holding_frozen: list[str]) -> list[str]:
    body = [
        '"""Set the mode. Frozen parts stay in eval mode for as long as they are frozen."""',
        "super().train(mode)",
        *holding_frozen,
        "return self",
    ]
    return [f'{INDENT}def train(self, mode: bool = True) -> "{class_name}":', *(_BODY + line for line in body)]


def _docstring(plan: ResolvedPlan, host: Host) -> list[str]:
    lines = [f"{_described(plan.inputs)} -> {_described(plan.outputs)}"]
    if host.meanings:
        lines += ["", "Args:", *(f"{INDENT}{name}: {meaning}" for name, meaning in host.meanings.items()), ""]
    text = "\n".join(lines).replace("\\", "\\\\").replace('"', '\\"')
    return [INDENT + line if line else "" for line in f'"""{text}"""'.split("\n")]


def _described(ports: tuple[Port, ...]) -> str:
    return ", ".join(f"{port.name} {format_shape(port.shape)} {port.dtype}" for port in ports)
