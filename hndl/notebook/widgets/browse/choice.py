"""What has been picked, and the cell that says so. A choice that the language would refuse cannot be made."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from ....api import analyze
from ....deferral import deferring_slow_work
from ....errors import HNDLError
from ....pretrained.checkpoint import find
from ....pretrained.doubts import doubts
from ....pretrained.layer_paths import check_layers
from ....pretrained.progress import announce
from ....pretrained.request import Request, refuse
from ....pretrained.selection import select
from ....registry import Registry
from ....text import listing
from ....values import FrozenDict, brief, literal
from .cell_text import code_of, flags_of
from .held import held_cell, holding
from .identifying import Alternatives, identify, usual_inputs
from .opened import OpenCheckpoint
from .tree import Sizes


@dataclass(frozen=True)
class Choice:
    opened: OpenCheckpoint
    layers: tuple[str, ...] = ()
    result: str | None = None
    """An output or a readout, when nothing else says what the call returns."""
    outputs: tuple[str, ...] = ()
    """Several of them."""
    attention_maps: tuple[int, ...] = ()
    lora: FrozenDict[str, Any] = field(default_factory=FrozenDict)
    """Adapters change no shape and no result until they are trained, so they are not part of `opened`."""
    planned: tuple[Sizes, ...] = ()
    """The shapes of the cell's outputs, once it has been resolved."""

    @classmethod
    def open(cls, source: str, registry: Registry, **chosen: Any) -> Choice:
        """A checkpoint at its usual input, returning what it does by default. `chosen` say which module it is."""
        return cls._at_usual_input(*identify(Request(source, **chosen), registry), registry)

    @classmethod
    def open_module(cls, module: nn.Module, registry: Registry) -> Choice:
        request, own = holding(module, registry)
        return cls._at_usual_input(request, Alternatives((), (), {}), own)

    @classmethod
    def _at_usual_input(cls, request: Request, alternatives: Alternatives, registry: Registry) -> Choice:
        checkpoint = find(request, registry)
        failure = None
        for sizes in usual_inputs(checkpoint):
            try:
                return cls(OpenCheckpoint(request, alternatives, sizes, registry)).plain()._resolved()
            except HNDLError as error:
                failure = failure or error
        # A provider does not say what input it takes, so where no usual one fits, the user is asked.
        if failure and (checkpoint.source or failure.code != "E_CONSTRAINT"):
            raise failure
        return cls(OpenCheckpoint(request, alternatives, None, registry))

    def at(self, sizes: Sizes) -> Choice:
        """The same choice for another input."""
        old = self.opened
        return self._moved_to(OpenCheckpoint(old.request, old.alternatives, sizes, old.registry))

    def with_channels(self, channels: int) -> Choice:
        """0 stands for the checkpoint's own."""
        opened = self.opened
        if opened.own_channels and opened.sizes:
            return self.at((channels or opened.own_channels, *opened.sizes[1:]))
        if channels:
            message = f"in_channels is for the image models of transformers and timm, not for {opened.request.source}"
            raise refuse(message, "set .input_shape instead", "in_channels")
        return self

    def of(self, request: Request) -> Choice:
        """The same choice with other options or ports. What the module then no longer has is not kept."""
        request.check()
        old = self.opened
        sizes = old.sizes
        native = find(replace(request, native_size=True), old.registry).description.native
        if sizes and native and old.request.native_size:  # an option may be the size
            sizes = (*sizes[:-2], *native)
        opened = OpenCheckpoint(request, old.alternatives, sizes, old.registry)
        with contextlib.suppress(HNDLError):
            return self._moved_to(opened)
        return Choice(opened, lora=self.lora).plain()._resolved()

    def _moved_to(self, opened: OpenCheckpoint) -> Choice:
        moved = Choice(opened, lora=self.lora)
        if self.outputs or self.attention_maps:
            return replace(self, opened=opened)._resolved()
        if self.layers:
            return moved.picking(self.layers)._resolved()
        if self.result is None:
            return moved.plain()._resolved()
        return moved.reading(self.result)._resolved()

    def adapting(self, lora: FrozenDict[str, Any]) -> Choice:
        replace(self.opened.request, lora=lora).check()
        if lora and self.opened.is_held:
            raise refuse("lora is for checkpoints, not for a module of your own", "use peft.get_peft_model on it")
        if self.opened.tree is None:
            raise self._unsized()
        return replace(self, lora=lora)._resolved()

    def _returning(self, **chosen: Any) -> Choice:
        """With adapters, only a trace tells whether one of them is on the way to the result."""
        choice = Choice(self.opened, lora=self.lora, **chosen)
        return choice._resolved() if self.lora else choice

    def plain(self) -> Choice:
        """The first result that there is, or else the last layer."""
        opened = self.opened
        if opened.results or not opened.tree:
            return self._returning(result=next(iter(opened.results), None))
        if usable := [layer for layer in opened.tree.layers.values() if not layer.obstacle]:
            return self._returning(layers=(max(usable, key=lambda layer: layer.calls[0]).path,))
        self._explain(opened.request)
        raise refuse(f"nothing can be read from {opened.checkpoint.name}", "give the input another size")

    def picking(self, paths: Sequence[str]) -> Choice:
        """Read these layers. That takes no trace, so it is quick however large the checkpoint is."""
        if not paths:
            return self.plain() if self.layers else self
        request = replace(self.opened.request, layers=tuple(paths))
        request.check()
        if (tree := self.opened.tree) is None:
            raise self._unsized()
        if any(path not in tree.layers for path in paths):
            check_layers(find(request, self.opened.registry))
        for layer in (tree.layers[path] for path in paths):
            if layer.obstacle:
                inside = [part.path for part in tree.layers.values() if part.parent == layer.path and not part.obstacle]
                remedy = f"choose one of its parts: {listing(inside)}" if inside else "choose the submodule around it"
                raise refuse(f"the submodule {layer.path} {layer.obstacle}", remedy, "layers")
        clashes = tree.clashes(paths)
        if twice := next((clashes[path] for path in paths if path in clashes), None):
            message = f"the submodule {twice} runs again before the pass stops, so it is ambiguous"
            raise refuse(message, "choose the submodule before it, or the one around it", "layers")
        return self._returning(layers=tuple(paths))._well_formed()

    def reading(self, name: str) -> Choice:
        """Read this output or, of a provider, this readout."""
        opened = self.opened
        if opened.tree is None:
            raise self._unsized()
        if opened.request.provider:
            request = replace(opened.request, readout=name)
            result = name
        else:
            request = replace(opened.request, output=name)
            result = request.fields[0]
        if result in opened.results:
            return self._returning(result=result)._well_formed()

        self._explain(request)
        reason = opened.refused.get(result, "it is not among the results")
        others = listing([*map(literal, opened.results)], "or")
        raise refuse(f"{brief(name)} cannot be read: {reason}", f"choose {others}")

    def reading_several(self, names: tuple[str, ...]) -> Choice:
        if not names:
            return self.plain() if self.outputs else self
        request = replace(self.opened.request, outputs=names)
        request.check()
        for name in names:
            Choice(self.opened).reading(name)  # which raises if there is no such output
        if len(names) == 1:
            return self.reading(names[0])
        self._explain(request)
        return self._returning(outputs=request.fields)._resolved()

    def mapping(self, blocks: tuple[int, ...]) -> Choice:
        """Read these blocks' attention maps."""
        if not blocks:
            return self.plain() if self.attention_maps else self
        request = replace(self.opened.request, attention_maps=blocks)
        request.check()
        self._explain(request)
        return self._returning(attention_maps=blocks)._resolved()

    def _explain(self, request: Request) -> None:
        """Raise what the language says of this call."""
        assert self.opened.tree
        select(find(request, self.opened.registry), self.opened.tree.sizes)

    def _unsized(self) -> HNDLError:
        message = f"the input of {self.opened.checkpoint.name} is not known yet"
        return refuse(message, 'set it first, as in .input_shape = ("B", 3, 32, 32)')

    def _resolved(self) -> Choice:
        announce("Resolving the cell")
        analysis = analyze(self._config(), registry=self.opened.registry)
        if analysis.errors or not analysis.plan:
            raise HNDLError.of(analysis.errors)
        return replace(self, planned=tuple(tuple(port.shape) for port in analysis.plan.outputs))

    def _well_formed(self) -> Choice:
        """Have the language check all of the cell that needs no new trace."""
        with deferring_slow_work() as put_off:
            errors = analyze(self._config(), registry=self.opened.registry).errors
        if errors := tuple(error for error in errors if error.message not in put_off):
            raise HNDLError.of(errors)
        return self

    @property
    def doubts(self) -> list[str]:
        """What running the cell will warn of. Layers are left out, since picking those must take no trace."""
        if self.layers or not self.shapes or not self.opened.tree:
            return []
        checkpoint = find(self.request, self.opened.registry)
        selection = select(checkpoint, self.opened.tree.sizes)
        found = doubts(checkpoint, selection, chosen=self.request.output != "features", trains=False)
        return [f"{message}; {advice.text}" for message, advice in found]

    @property
    def request(self) -> Request:
        request = replace(self.opened.request, lora=self.lora)
        if self.outputs or self.attention_maps:
            return replace(request, outputs=self.outputs, attention_maps=self.attention_maps)
        if len(self.layers) > 1:
            return replace(request, layers=self.layers)
        if self.layers:
            return replace(request, layer=self.layers[0])
        if request.provider:
            return replace(request, readout=self.result or "")
        return replace(request, output=self.result or "features")

    @property
    def shapes(self) -> dict[str, Sizes]:
        """What the cell returns, by layer, output, readout or attention map."""
        if self.outputs or self.attention_maps:
            return dict(zip(self.request.fields, self.planned))
        if self.opened.tree and self.layers:
            return {path: self.opened.tree.layers[path].shape or () for path in self.layers}
        if self.result is None:
            return {}
        return {self.result or "forward": ("B", *self.opened.results[self.result])}

    @property
    def code(self) -> str:
        if self.opened.is_held:
            return self.cell() if self.layers else self.cell().partition("\n")[2]
        return code_of(self.opened, self.request) if self.opened.sizes else ""

    def cell(self, registry: str | None = None) -> str:
        """`registry` is the name of the variable that holds it."""
        if self.opened.is_held and self.opened.sizes:
            return held_cell(self.opened.request.source, self.layers, flags_of(self.opened, self.request)[0])
        return self._config(registry)

    def _config(self, registry: str | None = None) -> str:
        if not self.opened.sizes:
            return ""
        flags = flags_of(self.opened, self.request)
        if registry and self.opened.request.provider:
            flags.append(f"--registry {registry}")
        return f"%%hndl backbone {' '.join(flags)}\n{code_of(self.opened, self.request)}"
