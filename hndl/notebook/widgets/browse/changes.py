"""What an assignment in Python, or an action in the page, makes of the present choice."""

from __future__ import annotations

import ast
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from ....errors import HNDLError
from ....operator.arguments import BadValue
from ....pretrained.request import PORTS
from ....registry import Registry
from ....torch.example_inputs import check_module
from ....values import brief
from . import locations
from .choice import Choice
from .input_shapes import checked_sizes, parse_shape

Work = Callable[[], Choice | None]
"""Makes the next choice. It may take long, so the caller decides on which thread."""

IDENTITY = ("source", "subfolder", "provider", "key", "component")
"""What makes it another checkpoint. Setting one leaves those after it open again."""
_WHEN_CLEARED = {"in_channels": 0, "options": {}, "lora": {}, "outputs": (), "attention_maps": ()}


def opening(source: object, registry: Registry, provider: str = "") -> Work:
    if source is None:
        return lambda: None
    if isinstance(source, nn.Module) or (isinstance(source, type) and issubclass(source, nn.Module)):
        return functools.partial(Choice.open_module, check_module(source, "browse"), registry)
    if isinstance(source, os.PathLike):
        source = os.fspath(source)
    return functools.partial(Choice.open, _text("source", source), registry, provider=provider)


def assigning(choice: Choice | None, name: str, value: object) -> Work:
    """For any of the widget's attributes but `source`."""
    if choice is None:
        remedy = 'set it first, as in .source = "hf://timm/resnet18.a1_in1k"'
        raise HNDLError("E_ARGUMENT", f"{name} cannot be chosen while there is no source", help=remedy)
    request = choice.opened.request
    if name in IDENTITY and choice.opened.is_held:
        raise HNDLError("E_ARGUMENT", f"a module of your own has no {name}", help="set .source to open a checkpoint")
    if name in IDENTITY:
        kept = {earlier: getattr(request, earlier) for earlier in IDENTITY[1 : IDENTITY.index(name)]}
        chosen = kept | {name: _text(name, value)}
        return functools.partial(Choice.open, request.source, choice.opened.registry, **chosen)
    if name == "input_shape":
        return functools.partial(choice.at, checked_sizes(value))
    if name == "layers":
        return functools.partial(choice.picking, _paths(value))
    if name in PORTS:
        return _connecting(choice, name, value)
    if name in _WHEN_CLEARED:
        return _passing(choice, name, _as_argument(choice, name, value))
    return _reading(choice, name, _text(name, value))


def acting(choice: Choice | None, kind: str, value: Any, registry: Registry, provider: str) -> Work:
    """For one of the page's actions, which are relative to the present choice."""
    if kind == "source":
        return opening(locations.respelled(value.strip()), registry, provider)
    if choice is None:
        return assigning(choice, kind, value)
    opened = choice.opened
    if kind == "toggle" and opened.tree:
        layers = opened.tree.layers
        paths = _toggled(choice.layers, *value)
        return assigning(
            choice, "layers", sorted(paths, key=lambda path: layers[path].calls[:1] if path in layers else ())
        )
    if kind == "toggle output":
        chosen = _toggled(choice.outputs or filter(None, [choice.result]), *value)
        return assigning(choice, "outputs", [name for name in opened.results if name in chosen])
    if kind == "toggle map":
        indices = _toggled([index % opened.blocks for index in choice.attention_maps], *value)
        return assigning(choice, "attention_maps", sorted(indices))
    if kind == "stages":
        if not (opened.tree and opened.tree.stages()):
            message = f"{opened.checkpoint.name} has no row of numbered blocks"
            raise HNDLError("E_PRETRAINED", message, help="tick the layers that you want")
        return assigning(choice, "layers", opened.tree.stages())
    if kind == "sizes":
        return assigning(choice, "input_shape", parse_shape(value, opened.sizes))
    if kind == "readout" and value == "":  # the module's own result, which has no name
        return functools.partial(choice.reading, value)
    if kind == "set option":
        return assigning(choice, "options", {**opened.request.options, **_typed_option(value)})
    if kind == "unset option":
        return assigning(choice, "options", {key: kept for key, kept in opened.request.options.items() if key != value})
    if kind in ("in_channels", "lora"):
        return assigning(choice, kind, _typed_value(value) if value.strip() else None)
    return assigning(choice, kind, value)


def _reading(choice: Choice, name: str, text: str) -> Work:
    request = choice.opened.request
    applies = (name == "readout") == bool(request.provider)
    if not text:  # clearing an output or a readout that is not set changes nothing
        return choice.plain if applies and choice.result else lambda: choice
    if not applies and request.provider:
        message = f"{request.source} has no outputs, since it is a provider's"
        raise HNDLError("E_PRETRAINED", message, help="set .readout instead")
    if not applies:
        message = f"{request.source} has no readouts, since it is not a provider's"
        raise HNDLError("E_PRETRAINED", message, help="set .output instead")
    return functools.partial(choice.reading, text)


def _connecting(choice: Choice, port: str, value: object) -> Work:
    if not isinstance(value, bool):
        raise HNDLError("E_ARGUMENT", f"{port} cannot be {brief(value)}", help="write True or False")
    request = choice.opened.request
    if value and port not in choice.opened.ports:
        raise HNDLError("E_PRETRAINED", f"{request.source} takes no {port}", help="leave it False")
    connected = _toggled(request.ports, port, value)
    return functools.partial(choice.of, replace(request, ports=tuple(each for each in PORTS if each in connected)))


def _passing(choice: Choice, name: str, value: Any) -> Work:
    """For an argument that has been converted as the language would."""
    if name == "options":
        return functools.partial(choice.of, replace(choice.opened.request, options=value))
    work: dict[str, Callable[[Any], Choice]] = {
        "in_channels": choice.with_channels,
        "lora": choice.adapting,
        "outputs": choice.reading_several,
        "attention_maps": choice.mapping,
    }
    return functools.partial(work[name], value)


def _as_argument(choice: Choice, name: str, value: object) -> Any:
    operator = choice.opened.registry.get("pretrained")
    assert operator
    declared = operator.args[name]
    try:
        return declared.convert(_WHEN_CLEARED[name] if value is None else value)
    except BadValue:
        remedy = f"write {declared.describe()}, or None"
        raise HNDLError("E_ARGUMENT", f"{name} cannot be {brief(value)}", help=remedy) from None


def _toggled(members: Iterable[Any], member: Any, is_in: bool) -> set[Any]:
    return {*members, member} if is_in else {*members} - {member}


def _typed_option(text: str) -> Mapping[str, object]:
    name, sign, value = text.partition("=")
    if not sign or not value.strip():
        raise HNDLError("E_ARGUMENT", f"{brief(text)} gives no value", help="write a name and a value, as in name=8")
    return {name.strip(): _typed_value(value)}


def _typed_value(text: str) -> object:
    """A Python literal. Anything else is a string without its quotes, such as `avg`."""
    try:
        return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return {"true": True, "false": False, "null": None}.get(text.strip(), text.strip())  # as config.json has them


def _text(name: str, value: object) -> str:
    if not isinstance(value, str | None):
        raise HNDLError("E_ARGUMENT", f"{name} cannot be {brief(value)}", help="write a string, or None")
    return value or ""


def _paths(value: object) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [_text("layers", value)]
    return [_text("layers", path) for path in value]
