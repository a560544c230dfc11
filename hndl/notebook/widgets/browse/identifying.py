"""Which module a source stands for: what the user left open is filled in, and the other possibilities are listed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ....errors import HNDLError
from ....pretrained import choices
from ....pretrained.backends.providers import Provided
from ....pretrained.checkpoint import Checkpoint, find
from ....pretrained.progress import announce
from ....pretrained.request import Refusal, Request, refuse
from ....pretrained.sources.digests import file_digest
from ....pretrained.sources.layouts import MARKERS, readable_below
from ....pretrained.sources.locations import top_folder
from ....pretrained.sources.source_names import hub_address, local_path
from ....registry import Registry
from ....text import did_you_mean, printable
from ....values import brief, literal
from ..common.variables import notebook_variables
from .tree import UNWRITABLE, Sizes, is_writable

_USUAL_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384, 512, 16, 8)
_USUAL_IMAGES = ((3, 224, 224), (3, 32, 32), (1, 28, 28))
_FIXED_TEXT = 128


class Alternatives(NamedTuple):
    """The values that the arguments which say what module it is could have, where there is a choice."""

    subfolders: Sequence[str]
    """`""` is the top."""
    keys: Sequence[str]
    towers: Mapping[str, str]


def identify(request: Request, registry: Registry) -> tuple[Request, Alternatives]:
    """Each argument that is needed and was left open takes the first value that there is."""
    request.check()
    source = request.source
    if not is_writable(source):
        raise refuse(f"the source {printable(brief(source))} {UNWRITABLE}", "rename it", "source")
    announce(f"Reading {source}")
    if hub_address(source) is None and (path := local_path(source)).is_file():
        config = Path(source).with_name("config.json")
        is_for_provider = request.provider or (registry.providers and path.suffix != ".safetensors")
        if not is_for_provider and path.suffix != ".json" and config.expanduser().is_file():
            request = replace(request, config=str(config))
        elif request.provider or path.suffix != ".json":
            if not registry.providers and not request.provider:
                raise _needs_provider(source)
            request, keys = _with_provider(replace(request, sha256=file_digest(path)), registry)
            return request, Alternatives((), keys, {})

    request, subfolders = _with_subfolder(request)
    request, towers = _with_tower(request, registry)
    request, keys = _with_key(request, registry)
    _ = find(request, registry).description  # which raises if it cannot be read
    return request, Alternatives(subfolders, keys, towers)


def _with_subfolder(request: Request) -> tuple[Request, list[str]]:
    top = None if request.provider else top_folder(request.source)
    below = [path for path in readable_below(top) if is_writable(path)] if top else []
    if not top or not below:
        return request, []
    subfolders = ["", *below] if any(map(top.has, MARKERS)) else below
    return replace(request, subfolder=request.subfolder or subfolders[0]), subfolders


def _with_tower(request: Request, registry: Registry) -> tuple[Request, dict[str, str]]:
    towers = {} if request.provider else dict(choices.components(replace(request, component=""), registry))
    if request.component and towers and request.component not in towers:
        message = f"{request.source} has no tower {brief(request.component)}"
        raise refuse(message, did_you_mean(request.component, towers, "its towers"), "component")
    return replace(request, component=request.component or next(iter(towers), "")), towers


def _with_key(request: Request, registry: Registry) -> tuple[Request, list[str]]:
    keys = [key for key, _ in choices.keys(request, registry)]
    return replace(request, key=request.key or next(iter(keys), "")), keys


def _needs_provider(source: str) -> Refusal:
    """The language's own remedy is `provider=` or `config=`, and neither can be written here."""
    variables = notebook_variables().items()
    name = next((name for name, value in variables if isinstance(value, Registry) and value.providers), None)
    if name:
        remedy = f"browse with the registry that has its provider, as in {_browse_calls(source, name)}"
    else:
        remedy = 'make registry = hndl.Registry.builtins(), call registry.pretrained_provider("name", build), '
        remedy += f"and then run {_browse_calls(source, 'registry')}"
    if source.endswith(".safetensors"):
        remedy = f"for a transformers or timm checkpoint, put its config.json beside it; otherwise {remedy}"
    return refuse(f"{source} does not say which architecture its tensors belong to", remedy, "source")


def _browse_calls(source: str, registry: str) -> str:
    return f'%hndl browse "{source}" --registry {registry}, or browse({literal(source)}, {registry})'


def _with_provider(request: Request, registry: Registry) -> tuple[Request, list[str]]:
    """With the first provider that the file fits, unless one is named. One that fits only a part of it comes last."""
    failures = []
    fitting = []
    for name in [request.provider] if request.provider else registry.providers:
        try:
            named = replace(request, provider=name)
            named.check()
            named, keys = _with_key(named, registry)
            checkpoint = find(named, registry)
            assert isinstance(checkpoint.library, Provided)
            with checkpoint.working():
                checkpoint.library.check_file()
            if not checkpoint.reading.beside:
                return named, keys
            fitting.append((named, keys))
        except Refusal as refusal:
            failures.append(refusal.diagnostics[0])
    if not fitting:
        raise HNDLError.of(list(dict.fromkeys(failures))[:3])
    return fitting[0]


def usual_inputs(checkpoint: Checkpoint) -> list[Sizes]:
    """The inputs to try when none is given."""
    known = checkpoint.description
    if known.kind == "text":
        return [("T",), (min(known.max_length or _FIXED_TEXT, _FIXED_TEXT),)]
    if checkpoint.usual_sizes:
        return [checkpoint.usual_sizes]
    first, *rest = known.guessed_sizes or [0]
    guesses = [(first, *[side] * len(rest)) for side in _USUAL_SIDES if first]
    return list(dict.fromkeys([*guesses, *_USUAL_IMAGES]))  # the first weight to be defined may not be the first to run
