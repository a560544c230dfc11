"""Write a `pretrained` node: the library's own module from its configuration, and the weights at their revision."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..isolation.randomness import own_randomness
from ..pretrained.backends import configs
from ..pretrained.backends.backend import CPU, Assembly
from ..pretrained.backends.timm import Timm
from ..pretrained.backends.transformers import Transformers
from ..pretrained.checkpoint import Checkpoint, recorded
from ..pretrained.embedded import EmbeddedSource
from ..pretrained.module import Wrapper
from ..pretrained.request import Refusal
from ..pretrained.selection import samples, token_axes
from ..pretrained.sources import locations as sources
from ..pretrained.sources.source_names import hub_address
from ..pretrained.sources.weights import file_digest
from ..torch.state.construct import construct
from ..torch.state.inventory import Recipe
from . import loading
from .codegen import Bracketed, Code, call
from .copy_definitions import Bundle
from .host import Host
from .paths import covering

_LABELS = ("id2label", "label2id", "label_names", "label_descriptions")


def checkpoint_code(recipe: Recipe, module: Wrapper, bundle: Bundle, host: Host) -> Code:
    node, request, spell = recipe.node, module.request, bundle.literal
    checkpoint, dtype = recorded(request, recipe.registry, module.revision), getattr(torch, recipe.dtype)
    route = next(samples(checkpoint, node.input_shapes["x"][1:])).route
    with checkpoint.working():
        assembly = checkpoint.library.skeleton(route, dtype)
        builder, arguments, options = _library(checkpoint, assembly, route, bundle, host)
    if not request.provider and (unused := _unused(module)):
        options["unused"] = unused
    reader = _weights(checkpoint, bundle)
    weights = reader._replace(closing=f"{reader.closing} if {host.pretrained} else None")
    model = call(
        bundle.include(builder), *arguments, weights, spell(dtype), **{k: spell(v) for k, v in options.items()}
    )

    run: Any = assembly.run
    fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(run)}
    readout = host.readouts.get((request.provider, request.readout), "None")
    given = {name: readout if name == "readout" else spell(value) for name, value in fields.items()}
    runner = call(bundle.include(type(run), f"Run{type(checkpoint.library).__name__}"), **given)

    settings = {"layers": spell(request.taps)} if request.taps else {"output": spell(request.field)}
    if request.taps and assembly.root:
        settings["root"] = spell(assembly.root)
    if "mask" in node.inputs:
        if not isinstance(checkpoint.source, EmbeddedSource):
            # Only real weights tell whether it ignores the padding; if not, this raises.
            with own_randomness():
                construct(node, recipe.operator, CPU, recipe.dtype, recipe.registry)
        axes = [list(axes) for axes in token_axes(checkpoint)]
        settings["padding"] = call(
            bundle.include(loading.PaddingLast), pad_id=spell(module.pad_id or 0), token_axes=spell(axes)
        )
    holder = bundle.include(loading.Tapped if request.taps else loading.Pretrained)
    return call(holder, model, runner, spell(dtype), **settings)


def _library(
    checkpoint: Checkpoint, assembly: Assembly, route: str, bundle: Bundle, host: Host
) -> tuple[Any, list[Code], dict[str, Any]]:
    """The function that makes the module, what it takes before the weights, and its options."""
    library, request = checkpoint.library, checkpoint.request
    if isinstance(library, Transformers):
        kept = dict(assembly.model.named_children())
        dropped = [name for name, _ in library.on_meta(route, torch.float32).named_children() if name not in kept]
        config = configs.cleaned(library.source.config)
        config |= {"num_labels": len(config["id2label"])} if config.get("id2label") else {}
        arguments = [bundle.literal(type(assembly.model).__name__), _constant(config, config["model_type"], bundle)]
        return loading.transformers_model, arguments, {"dropped": dropped} if dropped else {}
    if isinstance(library, Timm):
        constant = _constant(library.source.config, library.source.config["architecture"], bundle)
        return loading.timm_model, [constant], {} if request.native_size else dict(library.any_size)
    return loading.provided_model, [host.providers[request.provider]], {}


def _constant(config: Mapping[str, Any], architecture: str, bundle: Bundle) -> str:
    """The configuration, without the names of a thousand classes."""
    kept = {key: value for key, value in config.items() if key not in _LABELS}
    return bundle.constant(f"{architecture}_config", bundle.literal(kept))


def _unused(module: Wrapper) -> list[str]:
    """The parts of the library's module that the node's output does not depend on."""
    unused = {name.removeprefix("model.") for name in module.unused_parameters()}
    names = [name for name, _ in module.model.named_parameters(remove_duplicate=False)]
    return list(covering(unused, {name: name in unused for name in names}))


def _weights(checkpoint: Checkpoint, bundle: Bundle) -> Bracketed:
    request, spell = checkpoint.request, bundle.literal
    if request.provider:
        return call(bundle.include(loading.file_weights), spell({request.source: checkpoint.revision}))
    try:
        source = sources.locate(request, checkpoint.revision)
        if isinstance(source, sources.HubSource) and (address := hub_address(request.source)):
            files = source.weight_files()
            return call(bundle.include(loading.hub_weights), spell(address[0]), spell(source.revision), spell(files))
        if isinstance(source, sources.LocalSource) and source.revision == checkpoint.revision and source.weights:
            written = Path(request.source)  # a relative path stays relative
            folder = written if written.expanduser().is_dir() else written.parent
            digests = {(folder / path.name).as_posix(): file_digest(path) for path in source.weights}
            return call(bundle.include(loading.file_weights), spell(digests))
    except Refusal:  # a saved model outlives its checkpoints' sources
        pass
    return call(bundle.include(loading.lost_weights), spell(request.source))
