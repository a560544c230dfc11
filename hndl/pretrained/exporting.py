"""Say how exported source makes a `pretrained` node: from its configuration, with the weights at their revision."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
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
from .backends.adapters import add_lora, is_adapter, without_adapter
from .backends.backend import Assembly, Published
from .backends.loaders import change_channels, unfuse_attention
from .backends.sentence import add_sentence_head
from .backends.timm import Timm
from .backends.transformers import Transformers
from .checkpoint import Checkpoint, recorded
from .embedded import EmbeddedSource
from .module import Wrapper
from .request import SENTENCE, Refusal
from .selection import samples, token_axes
from .sources import locations
from .sources.folders import HubFolder
from .sources.source import ADAPTER, File, FolderSource
from .state_dicts.finding import Found
from .state_dicts.unpickling import renamed

_LABELS = ("id2label", "label2id", "label_names", "label_descriptions")


def construction_of(
    module: Wrapper, input_shapes: Mapping[str, Any], dtype: torch.dtype, registry: Registry
) -> Construction:
    request = module.request
    checkpoint = recorded(request, registry, module.revision)
    axes = input_shapes["x"][1:]
    route = next(samples(checkpoint, axes)).route
    with checkpoint.working():
        assembly = checkpoint.skeleton(route, dtype)
        model = _ModelWriter(checkpoint, assembly, route, dtype, _unused(module)).construction()

    settings: dict[str, object] = {}
    if request.layer:
        settings["layer"] = request.layer
    elif checkpoint.taps:
        settings["layers"] = checkpoint.taps
    else:
        settings["output"] = request.fields if request.returns_tuple else request.fields[0]
    if checkpoint.taps and assembly.root:
        settings["root"] = assembly.root
    if "mask" in input_shapes:
        if not isinstance(checkpoint.source, EmbeddedSource):
            # Only real weights tell whether it ignores the padding. If it does not, this raises.
            with own_randomness(), CPU, torch.inference_mode(False):
                Wrapper(checkpoint, axes, masked=True, dtype=dtype)
        padding = {"pad_id": module.pad_id or 0, "token_axes": [list(each) for each in token_axes(checkpoint)]}
        settings["padding"] = Construction(exported.PaddingLast, kwargs=padding)

    holder = exported.Tapped if checkpoint.taps else exported.Pretrained
    return Construction(holder, (model, _runner(checkpoint, assembly), dtype), settings)


@dataclasses.dataclass
class _ModelWriter:
    """Writes the steps that make the node's module, in the order in which its library takes them."""

    checkpoint: Checkpoint
    assembly: Assembly
    route: str
    dtype: torch.dtype
    unused: list[str]

    def construction(self) -> Construction:
        library = self.checkpoint.library
        if isinstance(library, Transformers):
            model = self._transformers(library)
        elif isinstance(library, Timm):
            model = self._timm(library)
        else:
            provider = self.checkpoint.request.provider
            build = FromCaller(("provider", provider), "This provider: a function that builds its module.")
            model = Construction(exported.provided_model, (build, self._provided_weights(), self.dtype))
        return Construction(add_lora, (model, self.assembly.lora)) if self.assembly.lora else model

    def _transformers(self, library: Transformers) -> Construction:
        kept = dict(self.assembly.model.named_children())
        dropped = [name for name, _ in library.on_meta(self.route, torch.float32).named_children() if name not in kept]
        config = configs.cleaned(library.source.config)
        if config.get("id2label"):
            config["num_labels"] = len(config["id2label"])
        class_name = type(self.assembly.model).__name__
        args = (class_name, _without_labels(config, config["model_type"]), self._weights(library), self.dtype)
        model = Construction(exported.transformers_model, args, self._keywords(library.keywords, dropped))
        model = self._with_adapter(model, library, dropped)

        if dropped:
            model = Construction(exported.without_parts, (model, dropped))
        if changed := self.assembly.changed_convolution:
            model = Construction(change_channels, (model, changed[0], library.request.in_channels))
        if self.route == SENTENCE:
            settings = Constant("sentence_settings", library.sentence_settings())
            weights = [self._part(path) for path in library.sentence_parts()]
            model = Construction(add_sentence_head, (model, settings, self.dtype, *weights))
        return model

    def _timm(self, library: Timm) -> Construction:
        config = _without_labels(library.source.config, library.source.config["architecture"])
        args = (config, self._weights(library), self.dtype)
        model = self._with_adapter(Construction(exported.timm_model, args, self._keywords(library.keywords)), library)
        if paths := library.mapped_paths(self.assembly.model):
            model = Construction(unfuse_attention, (model, paths))
        return model

    def _keywords(self, options: Mapping[str, Any], dropped: Sequence[str] = ()) -> dict[str, Any]:
        """An adapter that replaces a layer leaves the checkpoint's own unused."""
        own = (without_adapter(f"{path}.").rstrip(".") for path in self.unused if not is_adapter(path))
        unused = [*own, *dropped]
        return {"unused": unused, **options} if unused else dict(options)

    def _with_adapter(self, model: Construction, library: Published, dropped: Sequence[str] = ()) -> Construction:
        if not (adapter := library.source.extras.adapter):
            return model
        args = (model, Constant("adapter_config", adapter), self._part(ADAPTER), [*self.unused, *dropped])
        return Construction(exported.with_adapter, args)

    def _source(self) -> FolderSource | None:
        """A saved model outlives its checkpoints' sources."""
        with contextlib.suppress(Refusal):
            return locations.recorded(self.checkpoint.request, self.checkpoint.revision)
        return None

    def _lost(self) -> IfLoadingWeights:
        return IfLoadingWeights(Construction(exported.lost_weights, (self.checkpoint.request.source,)))

    def _weights(self, library: Published) -> IfLoadingWeights:
        source = self._source()
        if source is None or not source.weights:
            return self._lost()
        contents = source.outline()
        if contents is None and not source.weights[0].name.endswith(".safetensors"):
            contents = source.contents()
        return _taking(_reader(source.weights), None if contents is None else library.find_in(contents))

    def _provided_weights(self) -> IfLoadingWeights:
        path = self.checkpoint.request.source.replace(os.sep, "/")  # the exported file may be run on another system
        reader = Construction(exported.file_weights, ({path: self.checkpoint.revision},))
        try:
            return _taking(reader, self.checkpoint.library.found())
        except Refusal as refusal:
            if refusal.argument == "key":
                raise
            return IfLoadingWeights(reader)  # the file may be there when the exported one is run

    def _part(self, name: str) -> IfLoadingWeights:
        source = self._source()
        return IfLoadingWeights(_reader([source.parts[name]])) if source else self._lost()


def _reader(files: Sequence[File]) -> Construction:
    folder = files[0].folder
    if isinstance(folder, HubFolder):
        return Construction(
            exported.hub_weights, (folder.repo, folder.commit, [folder.prefix + name for _, name in files])
        )
    # The folder is called as the user wrote it, so a relative path stays relative.
    digests = {Path(folder.name, name).as_posix(): folder.digest(name) for _, name in files}
    return Construction(exported.file_weights, (digests,))


def _taking(reader: Construction, found: Found | None) -> IfLoadingWeights:
    """The call that takes the state dict out of what `reader` gives."""
    if found is None:
        return IfLoadingWeights(reader)
    prefix = found.stored_prefix
    if prefix is None or any(name.startswith(prefix) for name in found.passed_over):
        names = Constant("stored_names", dict(found.names))
        reader = Construction(renamed, (reader, found.path, found.prefix, names))
    elif found.path or prefix:
        reader = Construction(renamed, (reader, found.path, prefix))
    return IfLoadingWeights(reader)


def _runner(checkpoint: Checkpoint, assembly: Assembly) -> Construction:
    """The back end's own `Run`, which is a dataclass."""
    request = checkpoint.request
    run: Any = assembly.run
    fields = {
        field.name: getattr(run, field.name)
        for field in dataclasses.fields(run)
        if getattr(run, field.name) != field.default
    }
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
