"""What `load_weights` did, as data, as text and as HTML."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...render.html import text, wrap
from ...render.text_table import aligned
from ...text import count, listing, printable

_HEADINGS = ("Layer", "From", "By", "Changes")
_MOST_ROWS = 24
"""In text. HTML has all the rows, and scrolls."""
_MOST_LISTED = 6


class Origin(NamedTuple):
    """Where one tensor came from."""

    source: str
    """Its name in the source. A fused tensor may come from several, with ` + ` between them."""
    rule: str
    """`"names="`, `"name"`, `"order of use"` or, for a state dict, `"shape"` or `"numbering"`."""
    changes: tuple[str, ...] = ()
    """What was done to it on the way, such as `"transposed"`."""


@dataclass(frozen=True, repr=False)
class Loaded:
    """What `load_weights` did. The model's tensors are named `node.parameter`.

    Attributes:
        source: What the weights came from.
        loaded: The tensors that were filled, each with its `source`, `rule` and `changes`.
        missing: Those left as they were, each with the reason.
        unused: The source's tensors that went nowhere.
        notes: What was assumed, and settings in which the model differs from the source.
    """

    source: str
    loaded: Mapping[str, Origin]
    missing: Mapping[str, str]
    unused: tuple[str, ...]
    notes: tuple[str, ...] = ()

    def summary(self) -> list[str]:
        """One sentence for each thing worth knowing."""
        total = count(len(self.loaded) + len(self.missing), "tensor")
        share = f"{len(self.loaded):,} of {total}" if self.missing else f"all {total}"
        lines = [f"Loaded {share} from {self.source}."]
        if self.missing:
            lines.append(f"Not loaded: {listing(with_reasons(self.missing), most=_MOST_LISTED)}.")
        if self.unused:
            lines.append(f"Not used: {listing(_layer_names(self.unused), most=_MOST_LISTED)}.")
        return [*lines, *self.notes]

    def _rows(self) -> list[tuple[str, str, str, str]]:
        """One for each layer, with what was done to any of its tensors."""
        layers: dict[tuple[str, str, str], dict[str, None]] = {}
        for name, origin in self.loaded.items():
            source = " + ".join(map(_layer_name, origin.source.split(" + ")))
            layers.setdefault((_layer_name(name), source, origin.rule), {}).update(dict.fromkeys(origin.changes))
        return [(*cells, ", ".join(changes)) for cells, changes in layers.items()]

    def __repr__(self) -> str:
        rows = self._rows()
        if len(rows) > _MOST_ROWS:
            hidden = len(rows) - _MOST_ROWS + 1
            rows[_MOST_ROWS - 5 : -4] = [(f"… {hidden:,} more, in .loaded", "", "", "")]
        cells = [[printable(cell) for cell in row] for row in (_HEADINGS, *rows)]
        table = ["", aligned(cells, text_columns=len(_HEADINGS))] if rows else []
        return "\n".join([*map(printable, self.summary()), *table])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        first, *others = map(text, self.summary())
        remarks = "".join(f'<div class="hndl-remark">{line}</div>' for line in (f"<b>{first}</b>", *others))
        if not self.loaded:
            return wrap(remarks)
        headings = f'<tr class="hndl-headings">{_cells(_HEADINGS)}</tr>'
        rows = "".join(f"<tr>{_cells(row)}</tr>" for row in self._rows())
        table = f"<table>{headings}{rows}</table>"
        return wrap(f'{remarks}<div class="hndl-table" style="max-height:26em;overflow:auto">{table}</div>')


def _cells(row: Sequence[str]) -> str:
    return "".join(f"<td>{text(cell)}</td>" for cell in row)


def _layer_name(name: str) -> str:
    """A tensor's name without the end that every layer has."""
    name = name.partition(".parametrizations.")[0]
    for end in ("weight", "bias", "gamma", "beta", "running_mean", "running_var", "num_batches_tracked"):
        if name.endswith((f".{end}", f"_{end}")):
            return name[: -len(end) - 1]
    return name


def _layer_names(names: Iterable[str]) -> list[str]:
    """A layer's name for its tensors, but a bias's own if the weight is not among them."""
    given = list(names)
    whole = {_layer_name(name) for name in given if not name.endswith("bias")}
    return list(dict.fromkeys(_layer_name(name) if _layer_name(name) in whole else name for name in given))


def with_reasons(missing: Mapping[str, str]) -> list[str]:
    """Each reason once, after the layers that it is for."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in missing.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"{listing(_layer_names(names), most=3)} ({reason})" for reason, names in by_reason.items()]
