"""Say where the numbers of a fault came from, with the lines of the user's code, and which argument to change."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator

from torch import nn

from ...description import SourceLine
from ...shapes import format_shape
from ...text import listing
from ...tracing.flow import Place, Scope, Value
from .constructions import Construction, written_argument
from .describing import Describer, class_name
from .faults.fault import Axis, Cause, DTypeOf, Fault, Scene, Setting, Tensor, dtype_word
from .faults.origins import origin_of_dtype, origin_of_size, parts_of_size
from .rows import Row, function_name
from .source_lines import is_installed

_MOST_NOTES = 6


class TraceScene(Scene):
    """Words a fault with the names, the free axes and the source lines of a trace."""

    def __init__(self, describer: Describer, row: Row | None, id_ranges: dict[Value, tuple[int, int]]) -> None:
        self._describer = describer
        super().__init__(self.row_name(row) if row else "forward", id_ranges)

    def shape(self, value: Value) -> str:
        return format_shape(self._describer.scaling.shape(value))

    def size(self, value: Value, axis: int) -> str:
        return str(self._describer.scaling.shape(value)[axis])

    def row_name(self, row: Row) -> str:
        return self.layer_name(row.scope) if row.is_layer else function_name(row.operations[0])

    def layer_name(self, scope: Scope) -> str:
        """A path that ends in a number says little, so it comes with the class."""
        name = self._describer.rows.name_of(scope)
        if not name:
            return class_name(scope.module)
        if name.rpartition(".")[2].isdigit():
            return f"{'layer ' if name[0].isdigit() else ''}{name} ({class_name(scope.module)})"
        return name

    def notes(self, fault: Fault) -> tuple[str, ...]:
        notes = dict.fromkeys(note for cause in fault.causes for note in self._notes_on(cause))
        return tuple(notes)[:_MOST_NOTES]

    def remedy(self, fault: Fault) -> str:
        """The fault's own help, and the change of an argument."""
        change = self._change(*fault.change) if fault.change else ""
        if not fault.help or not change:
            return fault.help or change
        leads_on = fault.help.endswith((" and", " or"))
        return f"{fault.help} {change}" if leads_on else f"{fault.help}; or {change}"

    def _change(self, cause: Cause, new: object) -> str:
        if isinstance(cause, Axis):
            return f"give axis {cause.axis % len(cause.value.shape)} of {self._tensor_name(cause.value)} the size {new}"
        assert isinstance(cause, Setting)
        module = cause.scope.module
        if not hasattr(module, cause.name):
            return f"pass {new} as {cause.name}"
        scope, name = _as_the_user_sets_it(cause)
        advice = f"change {name} of {self.layer_name(scope)} to {new}"
        construction = self._describer.constructions.find(scope.path)
        argument = written_argument(construction, scope.module, name) if construction else None
        if construction is None or argument is None:
            return advice
        if is_installed(construction.file):
            return f"use the input that the library made it for, or {advice}"
        if any(isinstance(node, ast.Name) for node in ast.walk(argument)):
            return f"{advice}; it is {ast.unparse(argument)} at {construction.place}"
        return f"{advice}: {_rewritten(construction, argument, new)}"

    def _notes_on(self, cause: Cause) -> Iterator[str]:
        if isinstance(cause, Setting):
            yield from self._on_setting(cause)
        elif isinstance(cause, Axis):
            yield from self._on_size(cause)
        elif isinstance(cause, DTypeOf):
            origin = origin_of_dtype(cause.value)
            verb = "comes from" if origin.producer else "is the dtype of"
            yield f"{dtype_word(cause.value.dtype)} {verb} {self._whence(origin)}"
        elif isinstance(cause, Tensor):
            verb = "comes from" if cause.value.producer else "is"
            whence = self._whence(cause.value).removesuffix(f", {self.shape(cause.value)}")
            yield f"{self.shape(cause.value)} {verb} {whence}"

    def _on_setting(self, setting: Setting, size: int | None = None) -> Iterator[str]:
        own = getattr(setting.scope.module, setting.name, None)
        if own is None:
            return  # a function got it, on the line that is quoted already
        if isinstance(own, tuple) and len(set(own)) == 1:
            own = own[0]
        verb = f"{own} is" if size in (None, own) else f"{size} follows from"
        yield f"{verb} {setting.name} of {self.layer_name(setting.scope)}{self._made_at(setting.scope.path)}"

    def _on_size(self, axis: Axis, *, follow: bool = True) -> Iterator[str]:
        origin = origin_of_size(axis)
        if isinstance(origin, Setting):
            yield from self._on_setting(origin, axis.size)
            return
        value = origin.value
        size = self.size(*axis)
        size = size if size.isdigit() else f"{size} = {axis.size}"
        if value.producer is None:
            yield f"{size} is axis {origin.axis} of {self._whence(value)}"
            return
        sign, parts = parts_of_size(origin)
        if parts:
            yield f"{size} = {f' {sign} '.join(str(part.size) for part in parts)} comes from {self._whence(value)}"
            for part in parts if follow else ():
                yield from self._on_size(part, follow=False)
            return
        row = self._describer.rows.row_of.get(value.producer)
        before = f", which makes {self.shape(value)} of {self.shape(row.inputs[0])}" if row and row.inputs else ""
        yield f"{size} comes from {self._whence(value, before)}"

    def _tensor_name(self, value: Value) -> str:
        if value.producer is None:
            return f"the {value.source} {value.name}" if value.name else "a tensor from outside the module"
        row = self._describer.rows.row_of.get(value.producer)
        return self.row_name(row) if row else function_name(value.producer)

    def _whence(self, value: Value, aside: str = "") -> str:
        """What made a tensor, and on which line."""
        name = self._tensor_name(value)
        if value.producer is None:
            is_state = value.name and value.source != "input"
            return name + (self._made_at(value.name) if is_state else f", {self.shape(value)}")
        row = self._describer.rows.row_of.get(value.producer)
        if row and row.is_layer and (made := self._made_at(row.scope.path)):
            return name + aside + made
        place = row.place if row else value.producer.place
        return name + aside + _quoted(self._describer.lines[place])

    def _made_at(self, path: str) -> str:
        """The line that made a part. If that is a library's, also the user's line that made the module around it."""
        constructions = self._describer.constructions
        found = constructions.find(path)
        text = _quoted(found.place) if found else ""
        while path and (found is None or is_installed(found.file)):
            path = path.rpartition(".")[0]
            found = constructions.find(path)
            if found and not is_installed(found.file):
                return f"{text}, inside what is made{_quoted(found.place)[1:]}"
        return text


def callers_notes(describer: Describer, place: Place | None, scope: Scope) -> list[str]:
    """For a failure inside a library, the innermost line of the user's own that led there."""
    if place is None or not is_installed(place.file):
        return []
    own = [each.place for each in scope.lineage() if each.place and not is_installed(each.place.file)]
    return [f"your code leads there{_quoted(describer.lines[own[0]])[1:]}"] if own else []


def arriving(scene: Scene, values: list[Value]) -> str:
    """The shapes that reach a call."""
    return listing([scene.shape(value) for value in values], most=4)


def _as_the_user_sets_it(setting: Setting) -> Setting:
    """PyTorch's transformer layers make their own attention, with a width that they call otherwise."""
    parent = setting.scope.parent
    is_in_layer = parent and isinstance(parent.module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer)
    return Setting(parent, "d_model") if parent and is_in_layer and setting.name == "embed_dim" else setting


def _quoted(place: SourceLine | None) -> str:
    if place is None:
        return ""
    return f", at {place}: {place.text}" if place.text else f", at {place}"


def _rewritten(construction: Construction, argument: ast.expr, new: object) -> str:
    replacement = ast.parse(repr(new), mode="eval").body
    return ast.unparse(copy.deepcopy(construction.expression, {id(argument): replacement}))
