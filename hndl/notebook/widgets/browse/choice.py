"""What has been picked, and the cell that says so. A choice that the language would refuse cannot be made."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....api import analyze
from ....deferral import deferring_slow_work
from ....errors import HNDLError
from ....pretrained.checkpoint import find
from ....pretrained.layer_paths import check_layers
from ....pretrained.progress import announce
from ....pretrained.request import Request, refuse
from ....pretrained.selection import select
from ....registry import Registry
from ....text import listing
from ....values import brief, literal
from .naming import variable_names
from .opened import OpenCheckpoint, identify, usual_inputs
from .tree import Sizes

_WIDTH = 100
_KEYWORDS = ("config", "provider", "sha256", "component", "output", "readout", "layer", "layers", "native_size")


@dataclass(frozen=True)
class Choice:
    opened: OpenCheckpoint
    layers: tuple[str, ...] = ()
    result: str | None = None
    """An output or a readout, when there are no layers."""

    @classmethod
    def open(cls, source: str, registry: Registry, provider: str = "", component: str = "") -> Choice:
        """A checkpoint at its usual input, returning what it does by default."""
        request, towers = identify(source, provider, component, registry)
        checkpoint = find(request, registry)
        failure = None
        for sizes in usual_inputs(checkpoint):
            try:
                return cls(OpenCheckpoint(request, towers, sizes, registry)).plain()._resolved()
            except HNDLError as error:
                failure = failure or error
        # A provider does not say what input it takes, so where no usual one fits, the user is asked.
        if failure and (checkpoint.source or failure.code != "E_CONSTRAINT"):
            raise failure
        return cls(OpenCheckpoint(request, towers, None, registry))

    def at(self, sizes: Sizes) -> Choice:
        """The same choice for another input."""
        old = self.opened
        moved = Choice(OpenCheckpoint(old.request, old.towers, sizes, old.registry))
        if self.layers:
            return moved.picking(self.layers)._resolved()
        if self.result is None:
            return moved.plain()._resolved()
        return moved.reading(self.result)._resolved()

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
        return Choice(self.opened, tuple(paths))._well_formed()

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
            return Choice(opened, result=result)._well_formed()

        self._explain(request)
        reason = opened.refused.get(result, "it is not among the results")
        others = listing([*map(literal, opened.results)], "or")
        raise refuse(f"{brief(name)} cannot be read: {reason}", f"choose {others}")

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
        if len(self.layers) > 1:
            return replace(request, layers=self.layers)
        if self.layers:
            return replace(request, layer=self.layers[0])
        if request.provider:
            return replace(request, readout=self.result or "")
        return replace(request, output=self.result or "features")

    @property
    def shapes(self) -> dict[str, Sizes]:
        """What the cell returns, by layer, output or readout."""
        if self.opened.tree and self.layers:
            return {path: self.opened.tree.layers[path].shape or () for path in self.layers}
        if self.result is None:
            return {}
        return {self.result or "forward": ("B", *self.opened.results[self.result])}

    @property
    def code(self) -> str:
        if not self.opened.sizes:
            return ""
        request = self.request
        arguments = [literal(request.source)]
        if self.opened.kind == "text":
            arguments = ["ids", *arguments, "mask=mask"]
        defaults = Request("")
        for keyword in _KEYWORDS:
            value = getattr(request, keyword)
            if value != getattr(defaults, keyword):
                arguments.append(f"{keyword}={literal(value)}")

        targets = f"{', '.join(self._names())} = " if request.layers else ""
        one_line = f"{targets}pretrained({', '.join(arguments)})"
        if len(one_line) <= _WIDTH:
            return one_line
        return "\n".join([f"{targets}pretrained(", *(f"    {argument}," for argument in arguments), ")"])

    def cell(self, registry: str | None = None) -> str:
        """`registry` is the name of the variable that holds it."""
        if not self.opened.sizes:
            return ""
        shape = ",".join(map(str, ("B", *self.opened.sizes)))
        flags = [f"-i {shape}"]
        if self.opened.kind == "text":
            flags = [f"-i ids={shape}:int64", f"-i mask={shape}:bool"]
        if len(self.layers) > 1:
            flags += [f"-o {name}" for name in self._names()]
        if registry and self.opened.request.provider:
            flags.append(f"--registry {registry}")
        return f"%%hndl backbone {' '.join(flags)}\n{self.code}"

    def _names(self) -> list[str]:
        return variable_names(self.layers, self.opened.registry)
