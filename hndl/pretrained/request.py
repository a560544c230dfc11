"""What one `pretrained(...)` call asks for, and the error that says why it is refused."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ..errors import HNDLError
from ..operator import Advice, Arg
from ..operator.arguments import BadValue
from ..text import did_you_mean, shorten
from ..values import FrozenDict, brief, literal

FIELD_NAMES = {
    "last_hidden_state": "features",
    "pooler_output": "pooled",
    "image_embeds": "embeds",
    "text_embeds": "embeds",
}
"""The output fields of transformers that have a short name."""


SENTENCE = "sentence"
ATTENTION = "attention map"
TOKEN_TYPES = "token_type_ids"
DECODER_IDS = "decoder_input_ids"
PORTS = (TOKEN_TYPES, DECODER_IDS)
"""The ports that pass straight to the keywords of transformers that they are named after."""

_CHOOSERS = ("output", "outputs", "layer", "layers", "attention_maps", "readout")
_NOT_FOR_PROVIDERS = (
    "output",
    "outputs",
    "attention_maps",
    "component",
    "config",
    "subfolder",
    "in_channels",
    "options",
)
_LORA_SETTINGS = {
    "r": Arg(int, min=1, max=4096),
    "alpha": Arg(float, min=0, exclusive_min=True),
    "dropout": Arg(float, min=0, max=1, exclusive_max=True),
    "targets": Arg("strs"),
}
_PEFT_NAMES = {"rank": "r", "lora_alpha": "alpha", "lora_dropout": "dropout", "target_modules": "targets"}


class Refusal(HNDLError):
    """An error that knows which argument it is about, and which edits may cure it."""

    argument: str = ""
    advice: tuple[Advice, ...] = ()


def refuse(
    message: str,
    remedy: str,
    argument: str = "",
    *advice: Advice,
    code: str = "E_PRETRAINED",
    kind: type[Refusal] = Refusal,
) -> Refusal:
    error = kind(code, message, help=remedy)
    error.argument = argument
    error.advice = advice
    return error


def gist(error: BaseException) -> str:
    """Another library's exception in one line."""
    lines = str(error).strip().splitlines()
    return shorten(f"{type(error).__name__}: {lines[0].rstrip('.')}" if lines else type(error).__name__, 240)


@dataclass(frozen=True)
class Request:
    """The operator's arguments without `revision`, and which of the ports after `mask` the call connects."""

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
    outputs: tuple[str, ...] = ()
    attention_maps: tuple[int, ...] = ()
    in_channels: int = 0
    options: FrozenDict[str, Any] = field(default_factory=FrozenDict)
    lora: FrozenDict[str, Any] = field(default_factory=FrozenDict)
    key: str = ""
    subfolder: str = ""
    ports: tuple[str, ...] = ()

    @classmethod
    def of(cls, args: Mapping[str, Any], inputs: Collection[str] = ()) -> Request:
        """A plan that an earlier release pickled lacks the newer arguments."""
        given = {field.name: args[field.name] for field in fields(cls) if field.name in args}
        return cls(**given, ports=tuple(port for port in PORTS if port in inputs))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Request("")) | state)

    @property
    def taps(self) -> tuple[str, ...]:
        return (self.layer,) if self.layer else self.layers

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the results that are asked for, unless those are submodules'."""
        if self.attention_maps:
            return tuple(f"{ATTENTION} {index}" for index in self.attention_maps)
        return tuple(FIELD_NAMES.get(name, name) for name in self.outputs or (self.output,))

    @property
    def returns_tuple(self) -> bool:
        return bool(self.layers or self.outputs or self.attention_maps)

    @property
    def chooser(self) -> str:
        """The argument that says what the call returns."""
        return next((name for name in _CHOOSERS[1:] if getattr(self, name)), "output")

    @property
    def wants_sentence(self) -> bool:
        return SENTENCE in self.fields

    @property
    def decodes(self) -> bool:
        return DECODER_IDS in self.ports

    @property
    def place(self) -> str:
        """The source with its subfolder."""
        return f"{self.source}/{self.subfolder}" if self.subfolder else self.source

    @property
    def variant(self) -> list[object]:
        """All that makes the module another one, or runs it in another way, as JSON data."""
        settings = [self.component, self.native_size, self.in_channels, self.options, self.lora, self.key]
        return [*settings, self.subfolder, self.ports, self.attention_maps, self.wants_sentence]

    def check(self) -> None:
        """Refuse arguments that contradict each other. No file is looked at."""
        plain = Request(self.source)
        given = [name for name, value in vars(self).items() if value != getattr(plain, name)]
        if not self.source.strip():
            raise refuse("source is empty", 'write a Hub repository, as in "hf://timm/resnet18.a1_in1k", or a path')
        if self.provider:
            if foreign := [name for name in _NOT_FOR_PROVIDERS if name in given]:
                message = f"{foreign[0]}= is for transformers and timm checkpoints, not for providers"
                raise refuse(message, "remove it; layer=, layers= or readout= choose what such a node returns")
        elif stray := [name for name in ("readout", "sha256") if name in given]:
            remedy = 'add provider="...", or remove it; other checkpoints have their revision recorded for them'
            raise refuse(f"{stray[0]}= is only for a file that is loaded with provider=", remedy)
        if len(rivals := [name for name in _CHOOSERS if name in given]) > 1:
            raise refuse(f"{rivals[0]}= and {rivals[1]}= both say what the node returns", "keep one of them")
        if self.sha256 and not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256):
            remedy = "leave it out once: the error then shows the file's digest"
            raise refuse(f"sha256 must be 64 hexadecimal digits, not {brief(self.sha256)}", remedy)
        if "" in self.layers:
            raise refuse("layers has an empty entry", 'give each entry a submodule\'s path, such as "layer1"')
        for argument in ("layers", "outputs", "attention_maps"):
            entries = getattr(self, argument)
            if twice := [entry for entry in entries if entries.count(entry) > 1]:
                remedy = "name it once, and use its tensor as often as you like"
                raise refuse(f"{argument} names {brief(twice[0])} twice", remedy)
        if not is_inside(self.subfolder):
            remedy = 'write a folder inside it, with / between the steps, as in subfolder="text_encoder"'
            raise refuse(f"the subfolder {brief(self.subfolder)} is not inside the source", remedy)
        if self.lora:
            _check_lora(self.lora)


def is_inside(path: str) -> bool:
    """Whether a relative path stays inside its folder, on every system."""
    return not re.search(r"^/|[\\:\0]", path) and ".." not in path.split("/")


def _check_lora(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if name not in _LORA_SETTINGS:
            ours = _PEFT_NAMES.get(name)
            remedy = f"write {literal(ours)}" if ours else did_you_mean(name, _LORA_SETTINGS, "its settings")
            raise refuse(f"lora has no setting {brief(name)}", remedy, code="E_ARGUMENT")
        declared = _LORA_SETTINGS[name]
        try:
            declared.convert(value)
        except BadValue:
            message = f"{name} of lora must be {declared.describe()}, not {brief(value)}"
            raise refuse(message, "correct it, or leave lora= out for no adapters", code="E_ARGUMENT") from None
