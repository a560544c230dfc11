"""A choice as the page draws it, and as the notebook saves it."""

from __future__ import annotations

from html import escape
from typing import Any

from ....render import numbers as figures
from ....shapes import format_shape
from ....text import printable
from .choice import Choice
from .preview import takes
from .session import Opened
from .tree import Layer

_TITLES = ("Layer", "Class", "Output", "Stride", "Parameters", "Compute so far")
_MOST_SAVED = 40


def _cells(layer: Layer) -> list[str]:
    share = "" if layer.share is None else figures.share(round(layer.share * 10**9), 10**9)
    return [
        layer.kind, format_shape(layer.shape) if layer.shape else "", f"{layer.grid.stride:g}" if layer.grid else "",
        figures.rounded(layer.parameters) if layer.parameters else "", share,
    ]  # fmt: skip


def _marks(layer: Layer) -> list[str]:
    times = len(layer.calls)
    repeated = [f"runs {'twice' if times == 2 else f'{times} times'}"] * (times > 1)
    return [*repeated, *["never runs"] * layer.idle, *["channels-last"] * layer.channels_last]


def checkpoint_view(opened: Opened, provenance: dict[str, str]) -> dict[str, Any]:
    """What stays the same while layers and outputs are picked."""
    tree, request = opened.tree, opened.request
    layers = list(tree.layers.values()) if tree else []
    places = {layer.path: index for index, layer in enumerate(layers)}
    results = [[name, format_shape(("B", *sizes)), ""] for name, sizes in opened.results.items()]
    return {
        "source": request.source, "provider": request.provider, "component": request.component,
        "towers": list(opened.towers.items()), "facts": list((opened.facts | provenance).items()),
        "sizes": ", ".join(map(str, opened.sizes or ())), "takes": takes(opened), "cut": tree.cut if tree else "",
        "results": [*results, *([name, "", why] for name, why in opened.refused.items())],
        "stages": list(tree.stages()) if tree else [],
        "rows": [
            [layer.path, places.get(layer.parent, -1), _cells(layer), layer.share, _marks(layer), layer.obstacle]
            for layer in layers
        ],
    }  # fmt: skip


def choice_view(choice: Choice, cell: str) -> dict[str, Any]:
    tree = choice.opened.tree
    clashes = tree.clashes(choice.layers) if tree else {}
    shapes = [[name, format_shape(shape)] for name, shape in choice.shapes.items()]
    return {
        "layers": choice.layers,
        "result": choice.result,
        "clashes": [*clashes.items()],
        "shapes": shapes,
        "cell": cell,
    }


def saved_text(choice: Choice, cell: str) -> str:
    facts = ", ".join(f"{title} {value}" for title, value in choice.opened.facts.items())
    shapes = "\n".join(f"{name}: {format_shape(shape)}" for name, shape in choice.shapes.items())
    return printable("\n\n".join(filter(None, (f"{choice.opened.request.source}\n{facts}", cell, shapes))))


def saved_html(choice: Choice, cell: str) -> str:
    """The top of the tree, the stages and the chosen layers."""
    opened, tree = choice.opened, choice.opened.tree
    facts = "".join(
        f'<div><span class="hndl-quiet">{title}</span> <b>{escape(value)}</b></div>'
        for title, value in opened.facts.items()
    )
    layers = tree.layers if tree else {}
    top = [path for path, layer in layers.items() if not layer.parent][:_MOST_SAVED]
    wanted, rows = {*top, *(tree.stages() if tree else ()), *choice.layers}, []
    for path, layer in layers.items():
        if path in wanted:
            marks = "".join(f' <span class="hndl-mark">{mark}</span>' for mark in _marks(layer))
            kind, shape, *numbers = map(escape, _cells(layer))
            left = (f"{'✓ ' * (path in choice.layers)}{escape(path)}{marks}", kind, shape)
            cells = [*(f'<td class="hndl-left">{text}</td>' for text in left), *(f"<td>{n}</td>" for n in numbers)]
            rows.append(f'<tr class="{"hndl-chosen" * (path in choice.layers)}">{"".join(cells)}</tr>')
    titles = "".join(f'<th class="{"hndl-left" * (n < 3)}">{title}</th>' for n, title in enumerate(_TITLES))
    table = f"<table><thead><tr>{titles}</tr></thead><tbody>{''.join(rows)}</tbody></table>" if rows else ""
    shapes = ", ".join(f"{name} {format_shape(shape)}" for name, shape in choice.shapes.items())
    ending = f'<pre>{escape(cell)}</pre><p class="hndl-quiet">It returns {escape(shapes)}.</p>' if cell else ""
    return f'<p><b>{escape(opened.request.source)}</b></p><div class="hndl-facts">{facts}</div>{table}{ending}'
