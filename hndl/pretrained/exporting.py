"""Say how exported source makes a `pretrained` node: from its configuration, with the weights at their revision."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..isolation.randomness import own_randomness
from ..module_paths import covering
from ..operator.construction import Constant, Construction, FromCaller, IfLoadingWeights
from ..registry import Registry
from ..tracing.meta import CPU
from . import exported
from .backends import configs
from .backends.backend import Assembly
from .backends.timm import Timm
from .backends.transformers import Transformers
from .checkpoint import Checkpoint, recorded
from .embedded import EmbeddedSource
from .module import Wrapper
from .request import Refusal
from .selection import samples, token_axes
from .sources.locations import HubSource, LocalSource, locate
from .sources.source_names import hub_address
from .sources.weights import file_digest

_LABELS = ("id2label", "label2id", "label_names", "label_descriptions")


def construction_of(
    module: Wrapper, input_shapes: Mapping[str, Any], dtype: torch.dtype, registry: Registry
) -> Construction:
    request = module.request
    checkpoint = recorded(request, registry, module.revision)
    axes = input_shapes["x"][1:]
    route = next(samples(checkpoint, axes)).route
    with checkpoint.working():
        assembly = checkpoint.library.skeleton(route, dtype)
        make_model = _library_call(checkpoint, assembly, route)
    options = dict(make_model.kwargs)
    if not request.provider and (unused := _unused(module)):
        options["unused"] = unused
    weights = IfLoadingWeights(_weights(checkpoint))
    model = Construction(make_model.function, (*make_model.args, weights, dtype), options)

    settings: dict[str, object] = {}
    if request.layers:
        settings["layers"] = request.layers
    elif request.layer:
        settings["layer"] = request.layer
    else:
        settings["output"] = request.field
    if request.taps and assembly.root:
        settings["root"] = assembly.root
    if "mask" in input_shapes:
        if not isinstance(checkpoint.source, EmbeddedSource):
            # Only real weights tell whether it ignores the padding. If it does not, this raises.
            with own_randomness(), CPU, torch.inference_mode(False):
                Wrapper(checkpoint, axes, masked=True, dtype=dtype)
        padding = {"pad_id": module.pad_id or 0, "token_axes": [list(each) for each in token_axes(checkpoint)]}
        settings["padding"] = Construction(exported.PaddingLast, kwargs=padding)

    holder = exported.Tapped if request.taps else exported.Pretrained
    return Construction(holder, (model, _runner(checkpoint, assembly), dtype), settings)


def _library_call(checkpoint: Checkpoint, assembly: Assembly, route: str) -> Construction:
    """The call that makes the library's module, without its last two arguments: the weights and the dtype."""
    library = checkpoint.library
    request = checkpoint.request
    if isinstance(library, Transformers):
        kept = dict(assembly.model.named_children())
        dropped = [name for name, _ in library.on_meta(route, torch.float32).named_children() if name not in kept]
        config = configs.cleaned(library.source.config)
        if config.get("id2label"):
            config["num_labels"] = len(config["id2label"])
        args = (type(assembly.model).__name__, _without_labels(config, config["model_type"]))
        return Construction(exported.transformers_model, args, {"dropped": dropped} if dropped else {})
    if isinstance(library, Timm):
        constant = _without_labels(library.source.config, library.source.config["architecture"])
        return Construction(exported.timm_model, (constant,), {} if request.native_size else library.any_size)
    build = FromCaller(("provider", request.provider), "This provider: a function that builds its module.")
    return Construction(exported.provided_model, (build,))


def _runner(checkpoint: Checkpoint, assembly: Assembly) -> Construction:
    """The back end's own `Run`, which is a dataclass."""
    request = checkpoint.request
    run: Any = assembly.run
    fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(run)}
    if request.readout:
        key = ("readout", request.provider, request.readout)
        fields["readout"] = FromCaller(key, "This readout: a function of (module, x).")
    return Construction(type(run), kwargs=fields, name=f"Run{type(checkpoint.library).__name__}")


def _without_labels(config: Mapping[str, Any], architecture: str) -> Constant:
    """The configuration, without the names of a thousand classes."""
    return Constant(f"{architecture}_config", {key: value for key, value in config.items() if key not in _LABELS})


def _unused(module: Wrapper) -> list[str]:
    """The parts of the library's module that the node's output does not depend on."""
    unused = {name.removeprefix("model.") for name in module.unused_parameters()}
    names = [name for name, _ in module.model.named_parameters(remove_duplicate=False)]
    return list(covering(unused, {name: name in unused for name in names}))


def _weights(checkpoint: Checkpoint) -> Construction:
    request = checkpoint.request
    if request.provider:
        return Construction(exported.file_weights, ({request.source: checkpoint.revision},))
    try:
        source = locate(request, checkpoint.revision)
        if isinstance(source, HubSource) and (address := hub_address(request.source)):
            return Construction(exported.hub_weights, (address[0], source.revision, source.weight_files()))
        if isinstance(source, LocalSource) and source.revision == checkpoint.revision and source.weights:
            written = Path(request.source)  # a relative path stays relative
            folder = written if written.expanduser().is_dir() else written.parent
            digests = {(folder / path.name).as_posix(): file_digest(path) for path in source.weights}
            return Construction(exported.file_weights, (digests,))
    except Refusal:  # a saved model outlives its checkpoints' sources
        pass
    return Construction(exported.lost_weights, (request.source,))
