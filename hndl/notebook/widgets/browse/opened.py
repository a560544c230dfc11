"""A checkpoint at one input size, with all that can be read from it. No weights are fetched."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from pathlib import Path

from ....errors import HNDLError
from ....pretrained import choices, output_routes, selection
from ....pretrained.backends.backend import READS, TAPS
from ....pretrained.backends.providers import Provided
from ....pretrained.checkpoint import Checkpoint, find
from ....pretrained.progress import announce
from ....pretrained.request import Refusal, Request, refuse
from ....pretrained.sources import hub
from ....pretrained.sources.digests import file_digest
from ....pretrained.sources.folders import HubFolder, LocalFolder
from ....pretrained.sources.source import FolderSource, Source
from ....pretrained.sources.source_names import hub_address, local_path
from ....registry import Registry
from ....render import numbers
from ....shapes import format_shape
from ....text import did_you_mean, printable
from ....values import brief, literal
from ..common.variables import notebook_variables
from .tree import UNWRITABLE, Sizes, Tree, is_writable, lengths, merged

_USUAL_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384, 512, 16, 8)
_USUAL_IMAGES = ((3, 224, 224), (3, 32, 32), (1, 28, 28))
_FIXED_TEXT = 128
# The `license:` line of a model card's front matter.
_CARD = re.compile(r"\A---\s*\n(?:(?!---).*\n)*?license:[ \t]*[\"']?([^\"'\n]+)")


def identify(source: str, provider: str, component: str, registry: Registry) -> tuple[Request, dict[str, str]]:
    """The call's arguments, with what was left open filled in, and the checkpoint's towers."""
    request = Request(source, component=component, provider=provider)
    request.check()
    if not is_writable(source):
        raise refuse(f"the source {printable(brief(source))} {UNWRITABLE}", "rename it", "source")
    announce(f"Reading {source}")
    if hub_address(source) is None and (path := local_path(source)).is_file():
        config = Path(source).with_name("config.json")
        if not provider and path.suffix == ".safetensors" and config.expanduser().is_file():
            request = replace(request, config=str(config))
        elif provider or path.suffix != ".json":
            if not registry.providers and not provider:
                raise _needs_provider(source)
            return _with_provider(replace(request, sha256=file_digest(path)), registry), {}
    towers = {} if provider else dict(choices.components(replace(request, component=""), registry))
    if component and towers and component not in towers:
        message = f"{source} has no tower {brief(component)}"
        raise refuse(message, did_you_mean(component, towers, "its towers"), "component")
    request = replace(request, component=component or next(iter(towers), ""))
    _ = find(request, registry).description  # which raises if it cannot be read
    return request, towers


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


def _with_provider(request: Request, registry: Registry) -> Request:
    """With the first provider that the file fits, unless one is named."""
    failures = []
    for name in [request.provider] if request.provider else registry.providers:
        try:
            named = replace(request, provider=name)
            named.check()
            checkpoint = find(named, registry)
            assert isinstance(checkpoint.library, Provided)
            with checkpoint.working():
                checkpoint.library.check_file()
            return named
        except Refusal as refusal:
            failures.append(refusal.diagnostics[0])
    raise HNDLError.of(list(dict.fromkeys(failures))[:3])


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


class OpenCheckpoint:
    """Without `sizes` there is no tree and nothing to read: a provider does not say what input it takes."""

    def __init__(self, request: Request, towers: dict[str, str], sizes: Sizes | None, registry: Registry) -> None:
        self.registry = registry
        self.towers = towers
        self.sizes = sizes
        known = find(replace(request, native_size=True), registry).description
        self.kind = known.kind
        self.native = known.native
        self.max_length = known.max_length
        resized = bool(sizes and known.native and list(sizes[-2:]) != list(known.native))
        self.request = replace(request, native_size=not resized)
        self.checkpoint = find(self.request, registry)
        self.tree: Tree | None = None
        self.results: dict[str, Sizes] = {}
        """The outputs, or a provider's readouts, in which the module's own result is called `""`."""
        self.refused: dict[str, str] = {}
        """The readouts that cannot be read at this size, and why."""
        if sizes:
            self._trace(sizes)
        self.facts = self._facts()

    def _trace(self, sizes: Sizes) -> None:
        self._check(sizes)
        announce(f"Tracing {self.checkpoint.name} at {format_shape(('B', *sizes))}")
        if self.request.provider:
            # A provider's module may return several tensors only if layers are read from it.
            self.tree = Tree(find(replace(self.request, layer=TAPS), self.registry), sizes)
            self._read_readouts(sizes)
        else:
            self.tree = Tree(self.checkpoint, sizes)
            self._read_outputs(sizes)

    def _check(self, sizes: Sizes) -> None:
        axes = self.checkpoint.description.axes
        name = self.checkpoint.name
        shape = format_shape(("B", *sizes))
        if any(isinstance(size, str) for size in sizes) and (self.kind, sizes) != ("text", ("T",)):
            remedy = "only a text's length can be free here, as T; free other axes in the cell afterwards"
            raise HNDLError("E_ARGUMENT", f"{shape} has a size that is not a number", help=remedy)
        if axes and (len(axes) != len(sizes) or any(isinstance(a, int) and a != b for a, b in zip(axes, sizes))):
            message = f"{name} reads {READS[self.kind]} {format_shape(('B', *axes))}, not {shape}"
            raise refuse(message, "give the input that shape", code="E_CONSTRAINT")
        if self.max_length and sizes != ("T",) and int(sizes[0]) > self.max_length:
            message = f"{name} has positions for {self.max_length} tokens, but gets {shape}"
            raise refuse(message, "use shorter sequences", code="E_CONSTRAINT")

    def _read_outputs(self, sizes: Sizes) -> None:
        announce(f"Finding the outputs of {self.checkpoint.name}")
        inputs = lengths(self.checkpoint, sizes)
        found = [output_routes.outputs(self.checkpoint, each) for each in inputs]
        for name in found[0]:
            if "?" in (shape := merged([each.get(name) for each in found], inputs)):
                self.refused[name] = "one of its sizes depends on the text's length; give the length a number"
            else:
                self.results[name] = shape

    def _read_readouts(self, sizes: Sizes) -> None:
        for name in ("", *sorted(self.registry.providers[self.request.provider].readouts)):
            try:
                found = selection.select(find(replace(self.request, readout=name), self.registry), [*map(int, sizes)])
                self.results[name] = tuple(found.results[0].shape[1:])
            except Refusal as refusal:
                self.refused[name] = refusal.message

    def _facts(self) -> dict[str, str]:
        tree = self.tree
        description = self.checkpoint.description
        facts = {"Architecture": self._architecture()}
        if tree:
            facts["Parameters"] = numbers.rounded(tree.watch.total_parameters) + self._part()
        if tree and tree.macs and not description.recurrent:
            facts["MACs"] = numbers.rounded(tree.macs)
            if self.sizes == ("T",):
                facts["MACs"] += f" at T={tree.sizes[0]}"
        if axes := list(description.axes or ()):
            if self.native:
                axes[-len(self.native) :] = self.native
            facts["Reads"] = f"{READS[self.kind]} {format_shape(('B', *axes))}"
            if self.max_length:
                facts["Reads"] += f", T ≤ {self.max_length}"
        if self.request.sha256:
            facts["SHA-256"] = f"{self.request.sha256[:12]}…"
        return facts

    def _architecture(self) -> str:
        """As timm's or transformers' configuration names it, or else the module's class."""
        source = self.checkpoint.source
        config = source.config if source else {}
        classes = config.get("architectures")
        if config.get("architecture"):
            return str(config["architecture"])
        if isinstance(classes, list) and classes and classes[0]:
            return str(classes[0])
        return self.tree.watch.architecture if self.tree else self.request.provider

    def _part(self) -> str:
        """Which part of the checkpoint the tree shows, if not all of it."""
        known = self.checkpoint.description
        if self.towers:
            return " in this tower"
        if known.has_decoder:
            return " in the encoder"
        return " before the head" if "head" in known.routes.get("logits", ()) else ""

    def provenance(self) -> dict[str, str]:
        """The licence and the download. They depend on the connection and the cache, so no saved picture has them."""
        source = self.checkpoint.source
        facts = {}
        if source and (licence := _declared_licence(source) or _timm_licence(source)):
            facts["Licence"] = licence
        if isinstance(source, FolderSource) and isinstance(source.folder, HubFolder):
            facts["Download"] = _download_size(source)
        return facts


def _declared_licence(source: Source) -> str:
    folder = source.folder if isinstance(source, FolderSource) else None
    if isinstance(folder, HubFolder):
        return hub.licence(folder.repo, folder.commit)
    if isinstance(folder, LocalFolder):
        with contextlib.suppress(OSError), (folder.path / "README.md").open(errors="replace") as card:
            if found := _CARD.match(card.read(2**16)):
                return found[1].strip()
    return ""


def _timm_licence(source: Source) -> str:
    settings = source.config.get("pretrained_cfg")
    return str(settings.get("license") or "") if isinstance(settings, dict) else ""


def _download_size(source: FolderSource) -> str:
    try:
        size = source.download_bytes()
    except Refusal:
        return "no weights found"
    if size is None:
        return "unknown"
    return numbers.size(size) if size else "none, it is cached"
