"""A choice as the page draws it, and as the notebook saves it."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from ....pretrained.request import DECODER_IDS, TOKEN_TYPES
from ....render import numbers
from ....shapes import format_shape
from ....text import printable
from ....values import literal
from ..common.panel import Json
from .choice import Choice
from .opened import OpenCheckpoint
from .preview import takes
from .tree import Submodule, Tree

_TITLES = ("Layer", "Class", "Output", "Stride", "Parameters", "Compute so far")
_TEXT_COLUMNS = 3
"""The first columns hold words, and so are aligned left."""
_MOST_SAVED = 40


def _cells(layer: Submodule) -> list[str]:
    """A row's texts after the layer's name."""
    shape = format_shape(layer.shape) if layer.shape else ""
    stride = f"{layer.grid.stride:g}" if layer.grid else ""
    parameters = numbers.rounded(layer.parameters) if layer.parameters else ""
    share = "" if layer.share is None else numbers.share(round(layer.share * 10**9), 10**9)
    return [layer.kind, shape, stride, parameters, share]


def _marks(layer: Submodule) -> list[str]:
    marks = []
    if len(layer.calls) == 2:
        marks.append("runs twice")
    elif len(layer.calls) > 2:
        marks.append(f"runs {len(layer.calls)} times")
    if layer.idle:
        marks.append("never runs")
    if layer.channels_last:
        marks.append("channels-last")
    return marks


def checkpoint_view(opened: OpenCheckpoint, provenance: dict[str, str]) -> Json:
    """What stays the same while layers and outputs are picked."""
    tree = opened.tree
    results = [[name, format_shape(("B", *sizes)), ""] for name, sizes in opened.results.items()]
    refused = [[name, "", reason] for name, reason in opened.refused.items()]
    return {
        "source": opened.request.source,
        **_settings(opened),
        "provider": opened.request.provider,
        "is_held": opened.is_held,
        "component": opened.request.component,
        "towers": list(opened.alternatives.towers.items()),
        "blocks": opened.blocks,
        "facts": list((opened.facts | provenance).items()),
        "sizes": ", ".join(map(str, opened.sizes or ())),
        "takes": takes(opened),
        "results": [*results, *refused],
        "cut": tree.cut if tree else "",
        "stages": list(tree.stages()) if tree else [],
        "rows": _rows(tree) if tree else [],
    }


def _settings(opened: OpenCheckpoint) -> Json:
    """The arguments that apply to it, with their values."""
    request = opened.request
    source = opened.checkpoint.source
    port_shapes = {TOKEN_TYPES: format_shape(("B", *(opened.sizes or ()))), DECODER_IDS: "[B, U]"}
    return {
        "subfolder": request.subfolder,
        "subfolders": list(opened.alternatives.subfolders),
        "key": request.key,
        "keys": list(opened.alternatives.keys),
        "ports": [[port, port_shapes[port], port in request.ports] for port in opened.ports],
        "channels": str(request.in_channels or opened.own_channels or ""),
        "options": [[name, literal(value)] for name, value in request.options.items()],
        "known_options": list(opened.known_options.items()),
        "takes_lora": bool(opened.sizes) and not opened.is_held and not (source and source.extras.adapter),
    }


def _rows(tree: Tree) -> list[list[object]]:
    positions = {path: index for index, path in enumerate(tree.layers)}
    return [
        [layer.path, positions.get(layer.parent, -1), _cells(layer), layer.share, _marks(layer), layer.obstacle]
        for layer in tree.layers.values()
    ]


def choice_view(choice: Choice, cell: str, doubts: Sequence[str]) -> Json:
    tree = choice.opened.tree
    clashes = tree.clashes(choice.layers) if tree else {}
    shapes = [[name, format_shape(shape)] for name, shape in choice.shapes.items()]
    return {
        "layers": choice.layers,
        "result": choice.result,
        "outputs": choice.outputs,
        "maps": [index % choice.opened.blocks for index in choice.attention_maps],
        "lora": str(choice.lora.get("r", 8)) if choice.lora else "",
        "doubts": doubts,
        "clashes": [*clashes.items()],
        "shapes": shapes,
        "cell": cell,
    }


def saved_text(choice: Choice, cell: str) -> str:
    facts = ", ".join(f"{title} {value}" for title, value in choice.opened.facts.items())
    shapes = "\n".join(f"{name}: {format_shape(shape)}" for name, shape in choice.shapes.items())
    return printable("\n\n".join(filter(None, (f"{choice.opened.request.source}\n{facts}", cell, shapes))))


def saved_html(choice: Choice, cell: str) -> str:
    opened = choice.opened
    facts = "".join(
        f'<div><span class="hndl-quiet">{title}</span> <b>{escape(value)}</b></div>'
        for title, value in opened.facts.items()
    )
    markup = f'<p><b>{escape(opened.request.source)}</b></p><div class="hndl-facts">{facts}</div>'
    if opened.tree and opened.tree.layers:
        markup += _saved_table(opened.tree, choice.layers)
    if cell:
        shapes = ", ".join(f"{name} {format_shape(shape)}" for name, shape in choice.shapes.items())
        markup += f'<pre>{escape(cell)}</pre><p class="hndl-quiet">It returns {escape(shapes)}.</p>'
    return markup


def _saved_table(tree: Tree, chosen: tuple[str, ...]) -> str:
    """The top of the tree, the stages and the chosen layers."""
    top = [path for path, layer in tree.layers.items() if not layer.parent]
    wanted = {*top[:_MOST_SAVED], *tree.stages(), *chosen}
    rows = "".join(_saved_row(layer, path in chosen) for path, layer in tree.layers.items() if path in wanted)
    return f"<table><thead><tr>{_aligned('th', _TITLES)}</tr></thead><tbody>{rows}</tbody></table>"


def _saved_row(layer: Submodule, is_chosen: bool) -> str:
    name = escape(layer.path) + "".join(f' <span class="hndl-mark">{mark}</span>' for mark in _marks(layer))
    others = list(map(escape, _cells(layer)))
    if is_chosen:
        return f'<tr class="hndl-chosen">{_aligned("td", [f"✓ {name}", *others])}</tr>'
    return f"<tr>{_aligned('td', [name, *others])}</tr>"


def _aligned(tag: str, contents: Sequence[str]) -> str:
    words = [f'<{tag} class="hndl-left">{content}</{tag}>' for content in contents[:_TEXT_COLUMNS]]
    figures = [f"<{tag}>{content}</{tag}>" for content in contents[_TEXT_COLUMNS:]]
    return "".join(words + figures)
