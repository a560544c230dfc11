"""Put the exported file together."""

from __future__ import annotations

import builtins
import unicodedata

from ..errors import HNDLError
from ..plan import ResolvedPlan
from ..shapes import format_shape
from ..solver import Port
from ..torch.costs import Survey
from ..values import brief
from .codegen import INDENT, Bracketed, Names, is_plain, lines_of
from .copy_definitions import Bundle
from .forward import Forward
from .host import Host
from .layers import layers_of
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

    names = Names([class_name])
    host = Host(plan, names)
    names.taken |= {unicodedata.normalize("NFKC", port.name) for port in plan.inputs}
    bundle = Bundle(names)
    layers = layers_of(plan, bundle, host)
    state = State(plan, survey, layers, bundle)
    statements = [line for code in state.statements() for line in lines_of(code, _BODY)]
    holding = state.holding_frozen()
    forward = Forward(plan, layers, bundle).lines()

    parameters = [*host.required, *[f"{host.pretrained}: bool = True"] * bool(host.pretrained)]
    lines = [
        f"class {class_name}({bundle.nn}.Module):",
        *_docstring(plan, host),
        "",
        *lines_of(Bracketed("def __init__(", ["self", *["*"] * bool(parameters), *parameters], ") -> None:"), INDENT),
        f"{_BODY}super().__init__()",
        *[f"{_BODY}self.nodes = {bundle.nn}.ModuleDict()"] * bool(statements),
        *statements,
        *[f"{_BODY}self.train()"] * bool(holding),
        "",
        *forward,
    ]
    if holding:
        lines += [
            "",
            f'{INDENT}def train(self, mode: bool = True) -> "{class_name}":',
            f'{_BODY}"""Set the mode. Frozen parts stay in eval mode for as long as they are frozen."""',
            *(_BODY + line for line in ("super().train(mode)", *holding, "return self")),
        ]
    head = "\n".join([_TITLE, "", *bundle.import_lines()])
    return "\n\n\n".join([head, *bundle.definitions, "\n".join(lines)]) + "\n"


def _docstring(plan: ResolvedPlan, host: Host) -> list[str]:
    def described(ports: tuple[Port, ...]) -> str:
        return ", ".join(f"{port.name} {format_shape(port.shape)} {port.dtype}" for port in ports)

    arguments = {**host.required}
    if host.pretrained:
        arguments[host.pretrained] = "Whether to read the checkpoints' weights. Pass False only to load a state dict."
    lines = [f"{described(plan.inputs)} -> {described(plan.outputs)}"]
    if arguments:
        lines += ["", "Args:", *(f"{INDENT}{name}: {meaning}" for name, meaning in arguments.items()), ""]
    text = "\n".join(line.replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return [INDENT + line if line else "" for line in f'"""{text}"""'.split("\n")]
