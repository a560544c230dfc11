"""What one `pretrained(...)` call asks for, and the error that says why it is refused."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from ..errors import HNDLError
from ..operator import Advice
from ..text import shorten
from ..values import brief

FIELD_NAMES = {
    "last_hidden_state": "features",
    "pooler_output": "pooled",
    "image_embeds": "embeds",
    "text_embeds": "embeds",
}
"""The output fields of transformers that have a short name."""


class Refusal(HNDLError):
    """An error that knows which argument it is about, and which edits may cure it."""

    argument: str = ""
    advice: tuple[Advice, ...] = ()


def refuse(message: str, remedy: str, argument: str = "", *advice: Advice, code: str = "E_PRETRAINED") -> Refusal:
    error = Refusal(code, message, help=remedy)
    error.argument = argument
    error.advice = advice
    return error


def gist(error: BaseException) -> str:
    """Another library's exception in one line."""
    lines = str(error).strip().splitlines()
    return shorten(f"{type(error).__name__}: {lines[0].rstrip('.')}" if lines else type(error).__name__, 240)


@dataclass(frozen=True)
class Request:
    """The operator's arguments, without `revision`."""

    source: str
    output: str = "features"
    component: str = ""
    config: str = ""
    provider: str = ""
    sha256: str = ""
    layer: str = ""
    layers: tuple[str, ...] = ()
    readout: str = ""
    native_size: bool = True

    @classmethod
    def of(cls, args: Mapping[str, Any]) -> Request:
        return cls(**{field.name: args[field.name] for field in fields(cls)})

    @property
    def taps(self) -> tuple[str, ...]:
        return (self.layer,) if self.layer else self.layers

    @property
    def field(self) -> str:
        return FIELD_NAMES.get(self.output, self.output)

    def check(self) -> None:
        """Refuse arguments that contradict each other. No file is looked at."""
        given = [field.name for field in fields(self)[1:] if getattr(self, field.name) != field.default]
        if not self.source.strip():
            raise refuse("source is empty", 'write a Hub repository, as in "hf://timm/resnet18.a1_in1k", or a path')
        if self.provider:
            if foreign := [name for name in ("output", "component", "config") if name in given]:
                message = f"{foreign[0]}= is for transformers and timm checkpoints, not for providers"
                raise refuse(message, "remove it; layer=, layers= or readout= choose what such a node returns")
        elif stray := [name for name in ("readout", "sha256") if name in given]:
            remedy = 'add provider="...", or remove it; other checkpoints have their revision recorded for them'
            raise refuse(f"{stray[0]}= is only for a file that is loaded with provider=", remedy)
        if len(rivals := [name for name in ("output", "layer", "layers", "readout") if name in given]) > 1:
            raise refuse(f"{rivals[0]}= and {rivals[1]}= both say what the node returns", "keep one of them")
        if self.sha256 and not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256):
            remedy = "leave it out once: the error then shows the file's digest"
            raise refuse(f"sha256 must be 64 hexadecimal digits, not {brief(self.sha256)}", remedy)
        if "" in self.layers:
            raise refuse("layers has an empty entry", 'give each entry a submodule\'s path, such as "layer1"')
        if len(set(self.layers)) < len(self.layers):
            twice = next(path for path in self.layers if self.layers.count(path) > 1)
            raise refuse(f"layers names {brief(twice)} twice", "name it once, and use its tensor as often as you like")
