"""What has been picked, and the cell that says so. A choice that the language would refuse cannot be made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....api import analyze
from ....deferral import deferring_slow_work
from ....errors import HNDLError
from ....pretrained.checkpoint import find
from ....pretrained.progress import announce
from ....pretrained.request import Request, refuse
from ....pretrained.selection import check_layers, select
from ....registry import Registry
from ....text import listing
from ....values import brief, literal
from .naming import variable_names
from .session import Opened, identify, usual_inputs
from .tree import Sizes

_WIDTH = 100


@dataclass(frozen=True)
class Choice:
    opened: Opened
    layers: tuple[str, ...] = ()
    result: str | None = None
    """An output or a readout, when there are no layers."""

    @classmethod
    def open(cls, source: str, registry: Registry, provider: str = "", component: str = "") -> Choice:
        """A checkpoint at its usual input, returning what it does by default."""
        request, towers = identify(source, provider, component, registry)
        checkpoint, failure = find(request, registry), None
        for sizes in usual_inputs(checkpoint):
            try:
                return cls(Opened(request, towers, sizes, registry)).plain()._resolved()
            except HNDLError as error:
                failure = failure or error
        if failure and (checkpoint.source or failure.code != "E_CONSTRAINT"):
            raise failure
        return cls(Opened(request, towers, None, registry))

    def at(self, sizes: Sizes) -> Choice:
        old = self.opened
        moved = Choice(Opened(old.request, old.towers, sizes, old.registry))
        if self.layers:
            return moved.picking(self.layers)._resolved()
        return (moved.plain() if self.result is None else moved.reading(self.result))._resolved()

    def plain(self) -> Choice:
        """The first result that there is, or else the last layer."""
        opened = self.opened
        if opened.results or not opened.tree:
            return Choice(opened, result=next(iter(opened.results), None))
        if usable := [layer for layer in opened.tree.layers.values() if not layer.obstacle]:
            return Choice(opened, (max(usable, key=lambda layer: layer.calls[0]).path,))
        self._explain(opened.request)
        raise refuse(f"nothing can be read from {opened.checkpoint.name}", "give the input another size")

    def picking(self, paths: Sequence[str]) -> Choice:
        """This takes no trace, so it is quick however large the checkpoint is."""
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
        return Choice(self.opened, tuple(paths))._well_formed()

    def reading(self, name: str) -> Choice:
        opened = self.opened
        if opened.tree is None:
            raise self._unsized()
        asked = (
            replace(opened.request, readout=name) if opened.request.provider else replace(opened.request, output=name)
        )
        if (result := name if opened.request.provider else asked.field) in opened.results:
            return Choice(opened, result=result)._well_formed()
        self._explain(asked)
        reason = opened.refused.get(result, "it is not among the results")
        raise refuse(
            f"{brief(name)} cannot be read: {reason}", f"choose {listing([*map(literal, opened.results)], 'or')}"
        )

    def _explain(self, request: Request) -> None:
        """Raise what the language says of this call."""
        assert self.opened.tree
        select(find(request, self.opened.registry), self.opened.tree.sizes)

    def _unsized(self) -> HNDLError:
        message = f"the input of {self.opened.checkpoint.name} is not known yet"
        return refuse(message, 'set it first, as in .input_shape = ("B", 3, 32, 32)')

    def _resolved(self) -> Choice:
        announce("Resolving the cell")
        if errors := analyze(self.cell(), registry=self.opened.registry).errors:
            raise HNDLError.of(errors)
        return self

    def _well_formed(self) -> Choice:
        """Have the language check all of the cell that needs no new trace."""
        with deferring_slow_work() as put_off:
            errors = analyze(self.cell(), registry=self.opened.registry).errors
        if errors := tuple(error for error in errors if error.message not in put_off):
            raise HNDLError.of(errors)
        return self

    @property
    def request(self) -> Request:
        request = self.opened.request
        if self.layers:
            return replace(request, layers=self.layers) if self.layers[1:] else replace(request, layer=self.layers[0])
        if request.provider:
            return replace(request, readout=self.result or "")
        return replace(request, output=self.result or "features")

    @property
    def shapes(self) -> dict[str, Sizes]:
        """What the cell returns, by layer, output or readout."""
        if self.opened.tree and self.layers:
            return {path: self.opened.tree.layers[path].shape or () for path in self.layers}
        return {} if self.result is None else {self.result or "forward": ("B", *self.opened.results[self.result])}

    @property
    def code(self) -> str:
        if not self.opened.sizes:
            return ""
        request, plain, text = self.request, Request(""), self.opened.kind == "text"
        keywords = ("config", "provider", "sha256", "component", "output", "readout", "layer", "layers", "native_size")
        given = {name: value for name in keywords if (value := getattr(request, name)) != getattr(plain, name)}
        parts = [*["ids"] * text, literal(request.source), *["mask=mask"] * text]
        parts += [f"{name}={literal(value)}" for name, value in given.items()]
        start = f"{', '.join(self._names())} = " * bool(request.layers) + "pretrained("
        if len(line := f"{start}{', '.join(parts)})") <= _WIDTH:
            return line
        return "\n".join([start, *(f"    {part}," for part in parts), ")"])

    def cell(self, registry: str | None = None) -> str:
        """`registry` is the name of the variable that holds it."""
        if not self.opened.sizes:
            return ""
        shape = ",".join(map(str, ("B", *self.opened.sizes)))
        words = [f"-i ids={shape}:int64 -i mask={shape}:bool" if self.opened.kind == "text" else f"-i {shape}"]
        words += [f"-o {name}" for name in self._names() if self.layers[1:]]
        words += [f"--registry {registry}"] if registry and self.opened.request.provider else []
        return f"%%hndl backbone {' '.join(words)}\n{self.code}"

    def _names(self) -> list[str]:
        return variable_names(self.layers, self.opened.registry)
