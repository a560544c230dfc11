"""A checkpoint at one input size, with all that can be read from it. No weights are fetched."""

from __future__ import annotations

from dataclasses import replace

from ....errors import HNDLError
from ....pretrained import choices, output_routes, selection
from ....pretrained.backends.adapting import adapter_in_words
from ....pretrained.backends.backend import READS, TAPS
from ....pretrained.checkpoint import find
from ....pretrained.progress import announce
from ....pretrained.request import Refusal, Request, refuse
from ....pretrained.tracing import OTHER_DECODER_LENGTH
from ....registry import Registry
from ....render import numbers
from ....shapes import format_shape
from ....values import FrozenDict
from .held import Held
from .identifying import Alternatives
from .tree import Sizes, Tree, lengths, merged


class OpenCheckpoint:
    """Without `sizes` there is no tree and nothing to read: a provider does not say what input it takes."""

    def __init__(self, request: Request, alternatives: Alternatives, sizes: Sizes | None, registry: Registry) -> None:
        """The request's `native_size` and `in_channels` follow from `sizes`."""
        self.registry = registry
        self.alternatives = alternatives
        self.sizes = sizes
        request = replace(request, native_size=True, in_channels=0)
        known = find(request, registry).description
        self.kind = known.kind
        self.takes_ids = known.takes_ids
        self.native = known.native
        self.max_length = known.max_length
        self.own_channels = known.own_channels
        self.ports = known.ports
        """Those after `mask` that it can take."""
        resized = bool(sizes and known.native and list(sizes[-2:]) != list(known.native))
        self.request = replace(request, native_size=not resized, in_channels=self._other_channels())
        self.checkpoint = find(self.request, registry)
        self.is_held = isinstance(self.checkpoint.library, Held)
        """Whether it is a module of the user's, and no file."""
        self.tree: Tree | None = None
        self.results: dict[str, Sizes] = {}
        """The outputs, or a provider's readouts, in which the module's own result is called `""`."""
        self.refused: dict[str, str] = {}
        """The readouts that cannot be read at this size, and why."""
        self.known_options = (
            {} if request.provider else find(replace(request, options=FrozenDict()), registry).option_values
        )
        self.blocks = 0
        """How many attention maps it has."""
        if sizes:
            self._trace(sizes)
        self.facts = self._facts()

    def _other_channels(self) -> int:
        """The input's channels, if the checkpoint has others. `[224, 224, 3]` is more likely a mistake."""
        if not self.own_channels or not self.sizes or len(self.sizes) != 3:
            return 0
        channels, _, width = self.sizes
        is_other = isinstance(channels, int) and self.own_channels not in (channels, width)
        return int(channels) if is_other else 0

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
            self.blocks = choices.count_blocks(self.request, self.registry)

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
        shorter = found[0]
        if self.request.decodes:
            shorter = output_routes.outputs(self.checkpoint, inputs[0], decoder_length=OTHER_DECODER_LENGTH)
        for name in found[0]:
            if "?" in (shape := merged([each.get(name) for each in found], inputs, shorter.get(name))):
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
        source = self.checkpoint.source
        if source and source.extras.adapter:
            facts["Adapter"] = adapter_in_words(source.extras.adapter)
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
        return self.tree.watch.architecture if self.tree else self.checkpoint.name.removeprefix("the provider ")

    def _part(self) -> str:
        """Which part of the checkpoint the tree shows, if not all of it."""
        known = self.checkpoint.description
        if self.alternatives.towers:
            return " in this tower"
        if known.has_decoder and not self.request.decodes:
            return " in the encoder"
        return " before the head" if "head" in known.routes.get("logits", ()) else ""
