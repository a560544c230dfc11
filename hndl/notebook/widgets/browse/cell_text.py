"""The cell that a choice writes."""

from __future__ import annotations

from collections.abc import Sequence

from ....pretrained.request import DECODER_IDS, TOKEN_TYPES, Request
from ....values import literal
from .naming import variable_names
from .opened import OpenCheckpoint

_WIDTH = 100
_KEYWORDS = (
    "subfolder",
    "config",
    "provider",
    "sha256",
    "key",
    "component",
    "output",
    "outputs",
    "readout",
    "layer",
    "layers",
    "attention_maps",
    "native_size",
    "in_channels",
    "options",
    "lora",
)
_PORT_INPUTS = {"mask": "mask", TOKEN_TYPES: "segments", DECODER_IDS: "decoder_ids"}
"""What the cell calls the input for each port."""


def code_of(opened: OpenCheckpoint, request: Request) -> str:
    arguments = [literal(request.source)]
    if ports := _ports(opened):
        arguments = [_first_input(opened), *arguments, *(f"{port}={_PORT_INPUTS[port]}" for port in ports)]
    defaults = Request("")
    for keyword in _KEYWORDS:
        value = getattr(request, keyword)
        if value == getattr(defaults, keyword):
            continue
        is_only_a_rank = keyword == "lora" and list(value) == ["r"]
        arguments.append(f"{keyword}={literal(value['r'] if is_only_a_rank else value)}")

    targets = _targets(_variables(opened, request))
    one_line = f"{targets}pretrained({', '.join(arguments)})"
    if len(one_line) <= _WIDTH:
        return one_line
    return "\n".join([f"{targets}pretrained(", *(f"    {argument}," for argument in arguments), ")"])


def flags_of(opened: OpenCheckpoint, request: Request) -> list[str]:
    """Those that declare the inputs and the outputs."""
    shape = ",".join(map(str, ("B", *(opened.sizes or ()))))
    first = f"{shape}:int64" if opened.takes_ids else shape
    declared = {"mask": f"{shape}:bool", TOKEN_TYPES: f"{shape}:int64", DECODER_IDS: "B,U:int64"}
    flags = [f"-i {first}"]
    if ports := _ports(opened):
        flags = [f"-i {_first_input(opened)}={first}", *(f"-i {_PORT_INPUTS[port]}={declared[port]}" for port in ports)]
    return flags + [f"-o {name}" for name in _variables(opened, request)]


def _ports(opened: OpenCheckpoint) -> list[str]:
    masked = ["mask"] if opened.kind == "text" else []
    return [*masked, *opened.request.ports]


def _first_input(opened: OpenCheckpoint) -> str:
    return "ids" if opened.kind == "text" else opened.kind


def _variables(opened: OpenCheckpoint, request: Request) -> list[str]:
    """The names of the tensors of a call that returns a tuple."""
    maps = [f"attention {index}".replace("-", "back ") for index in request.attention_maps]
    return variable_names([*request.layers, *request.outputs, *maps], opened.registry)


def _targets(variables: Sequence[str]) -> str:
    if len(variables) == 1:
        return f"({variables[0]},) = "
    return f"{', '.join(variables)} = " if variables else ""
