"""The text in an editor, analysed as running it would."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..api import analyze_with, failed
from ..caching import cached_property
from ..errors import Diagnostic, HNDLError, Span
from ..graph import NO_UNKNOWNS, Ref
from ..language.flags import Flags, header_flags
from ..language.imports import Library
from ..language.sizes import FreeSize
from ..language.source import Source, located
from ..language.tensors import Tensor
from ..limits import Limits
from ..plan import Analysis
from ..registry import Registry
from ..shapes import Shape, shown_shape
from ..values import FrozenDict, Initializer, brief
from .unknowns import follows_from, read_magic_alone, unknowns_of_file
from .variables import MAGIC, read_magic


@dataclass(frozen=True)
class Project:
    """What an editor with no kernel knows around a text."""

    folders: tuple[Path, ...] = ()
    """Where imports and relative paths start: first the text's own folder, then the workspace's."""
    file: Path | None = None
    """The text's file, unless it is a cell or has never been saved."""
    unsaved: Mapping[Path, str] = field(default_factory=FrozenDict)
    """The text of each open file, by its real path."""


def magic_line(lines: list[str]) -> int | None:
    """The index of a cell's `%%hndl` line, which only comments may precede."""
    for index, line in enumerate(lines):
        if line.split()[:1] == [MAGIC]:
            return index
        if line.strip() and not line.lstrip().startswith("#"):
            break
    return None


class Document:
    """A `%%hndl` cell with its notebook's variables, or a file. Lines and columns are the editor's.

    In a file a `%%hndl` line is a header, as for `hndl check`, and so names no variables.
    With a `project` there is no kernel, and `namespace` has only the notebook's cells of definitions.
    """

    def __init__(
        self, text: str, namespace: Mapping[str, object], is_file: bool = False, project: Project | None = None
    ) -> None:
        self.text = text
        self.lines = text.split("\n")
        self.namespace = namespace
        self.is_file = is_file
        self.project = project or Project()
        self.flags = Flags()
        self.unknowns = NO_UNKNOWNS
        self.registry = Registry.builtins()
        self.constants: dict[str, object] = {}
        self.values: dict[Span, list[object]] = {}
        """What each statement gave, each time that it was reached. Filled by `analysis`."""
        self._flags_error: HNDLError | None = None

        body = list(self.lines)
        index = None if is_file else magic_line(self.lines)
        if index is not None:
            body[index] = ""  # not removed, so that line numbers stay the editor's
            try:
                if project:
                    self.flags, self.unknowns = read_magic_alone(self.lines[index], index + 1)
                else:
                    self.flags, self.constants, self.registry = read_magic(self.lines[index], index + 1, namespace)
            except HNDLError as error:
                self._flags_error = error
        self.body = "\n".join(body)
        if is_file and (self.header.use or self.header.registry):
            with contextlib.suppress(HNDLError):  # the analysis reports a text beyond the limits
                self.unknowns = unknowns_of_file(self.header, self.source())

    def _contents(self) -> str | bytes:
        file = self.project.file
        return located(self.body.encode(), file) if file else self.body

    def source(self) -> Source:
        """This raises if the text is too long."""
        return Source(self._contents(), Limits())

    def library(self, source: Source) -> Library:
        """What finds the imports of this text, given as `source`."""
        return Library(source, Limits(), self.namespace, self.project.unsaved)

    @cached_property
    def analysis(self) -> Analysis:
        if self._flags_error:
            return failed(self._flags_error)
        return analyze_with(
            self._contents(),
            self.flags,
            constants=self.constants,
            registry=self.registry,
            watch=self._watch,
            is_file=self.is_file,
            variables=self.namespace,
            unsaved=self.project.unsaved,
            unknowns=self.unknowns,
        )

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Those that hold whatever the unknowns turn out to be."""
        return [found for found in self.analysis.diagnostics if not follows_from(self.unknowns, found)]

    def _watch(self, span: Span, value: object) -> None:
        self.values.setdefault(span, []).append(value)

    def values_at(self, line: int, column: int) -> list[object]:
        """The values of the statement that starts here."""
        return self._values_by_start.get((line, column), [])

    @cached_property
    def _values_by_start(self) -> dict[tuple[int, int], list[object]]:
        return {(span.line, span.column): values for span, values in reversed(self.values.items())}

    @cached_property
    def header(self) -> Flags:
        with contextlib.suppress(HNDLError):
            return header_flags(self.source())
        return Flags()

    @cached_property
    def _shapes(self) -> dict[Ref | None, Shape | None]:
        shapes: dict[Ref | None, Shape | None] = {port.ref: port.shape for port in self.analysis.inputs if port.ref}
        for node in self.analysis.nodes:
            if node.status != "failed":
                shapes.update({Ref(node.id, port): shape for port, shape in node.output_shapes.items()})
        return shapes

    def show(self, value: object) -> str:
        """A statement's value in a few characters: a shape for a tensor, and nothing for what is unknown."""
        if isinstance(value, Tensor):
            shape = self._shapes.get(value.ref) or ()
            says_something = len(shape) == 1 or any(size is not None for size in shape[1:])
            return shown_shape(shape) if says_something else ""
        if type(value) is tuple and any(isinstance(item, Tensor) for item in value):
            return self._show_several(value)
        return brief(value) if is_constant(value) else ""

    def _show_several(self, values: tuple[object, ...]) -> str:
        parts = [self.show(value) for value in values]
        if not any(parts):
            return ""
        if len(parts) > 2 and len(set(parts)) == 1:
            return f"{len(parts)} × {parts[0]}"
        return ", ".join(part or "?" for part in parts)


def is_constant(value: object) -> bool:
    if type(value) is tuple:
        return all(map(is_constant, value))
    return isinstance(value, int | float | str | Initializer | FreeSize)
