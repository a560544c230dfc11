"""The text in an editor, analysed as running it would."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ..api import analyze_with, failed
from ..errors import HNDLError, Span
from ..graph import Ref
from ..language.flags import Flags, header_flags
from ..language.source import Source
from ..language.tensors import Tensor
from ..limits import Limits
from ..registry import Registry
from ..shapes import shown_shape
from ..solver import Analysis
from ..values import Initializer, brief
from .variables import MAGIC, read_magic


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
    """

    def __init__(self, text: str, namespace: Mapping[str, Any], is_file: bool = False) -> None:
        self.lines, self.namespace, self.is_file = text.split("\n"), namespace, is_file
        self.flags, self.registry = Flags(), Registry.builtins()
        self.constants: dict[str, Any] = {}
        self.values: dict[Span, list[Any]] = {}
        """What each statement gave, each time that it was reached. Filled by `analysis`."""
        self._refusal: HNDLError | None = None

        body, index = list(self.lines), None if is_file else magic_line(self.lines)
        if index is not None:
            line, body[index] = body[index], ""
            try:
                self.flags, self.constants, self.registry = read_magic(line, index + 1, namespace)
            except HNDLError as error:
                self._refusal = error
        self.body = "\n".join(body)

    @cached_property
    def analysis(self) -> Analysis:
        if self._refusal:
            return failed(self._refusal)
        return analyze_with(
            self.body,
            self.flags,
            constants=self.constants,
            registry=self.registry,
            watch=self._watch,
            is_file=self.is_file,
        )

    def _watch(self, span: Span, value: Any) -> None:
        self.values.setdefault(span, []).append(value)

    @cached_property
    def header(self) -> Flags:
        with contextlib.suppress(HNDLError):
            return header_flags(Source(self.body, Limits.of(None)))
        return Flags()

    @cached_property
    def _shapes(self) -> dict[Ref | None, Any]:
        shapes = {port.ref: port.shape for port in self.analysis.inputs}
        for node in (node for node in self.analysis.nodes if node.status != "failed"):
            shapes.update({Ref(node.id, port): shape for port, shape in node.output_shapes.items()})
        return shapes | {None: None}

    def show(self, value: Any) -> str:
        """A statement's value in a few characters: a shape for a tensor, and nothing for what is unknown."""
        if isinstance(value, Tensor):
            shape = self._shapes.get(value.ref)
            return shown_shape(shape) if shape and any(size is not None for size in shape[1:]) else ""
        if type(value) is tuple and any(isinstance(item, Tensor) for item in value):
            parts = [self.show(item) for item in value]
            if len(parts) > 2 and len(set(parts)) == 1 and parts[0]:
                return f"{len(parts)} × {parts[0]}"
            return ", ".join(part or "?" for part in parts) if any(parts) else ""
        return brief(value) if is_constant(value) else ""


def is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_constant, value))
    return isinstance(value, int | float | str | Initializer)
