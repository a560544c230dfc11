"""Fill in the box of a layer, or of a closed block. Each takes *twins*: the like parts that the one box stands for."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from ...description import NodeInfo, ParameterInfo
from ...text import count
from .dataflow import Dataflow
from .items import Box, Phrase
from .kinds import Kind, argument, family, is_frozen, is_minor, is_reshape, kind_of, sign_of
from .parts import Block, Layers, Part, Repeat, nodes_of
from .style import DETAIL, TITLE
from .wording import Wording, clipped, wording_of

_MOST_DETAILS = 4
_IN_WORDS = {"+": "+", "-": "−", "*": "multiply by", "/": "divide by", "**": "to the power", "@": "matmul with"}


def layers_box(twins: Sequence[Layers], flow: Dataflow) -> Box:
    first = twins[0]
    host = first.nodes[first.main]
    box = _plain_box("layer", nodes_of(twins), flow)
    box.kind = kind_of(host)
    wordings = [wording_of(nodes) for nodes in zip(*(twin.nodes for twin in twins))]
    if not flow.inputs[host.id] and box.kind == "other":
        box.phrases = _source_phrases(first, wordings)
    elif sign_of(host):
        _write_arithmetic(box, host, wordings[0], flow)
    elif is_reshape(host):
        is_lone = len(first.nodes) == 1 and host.op.lower() != "index" and not host.symbol
        box.phrases = [Phrase((wordings[0].name if is_lone and host.op != "view" else "reshape",), DETAIL)]
    elif is_minor(host):
        box.phrases = [Phrase(tuple(map(_briefly, wordings)), TITLE)]
    else:
        box.phrases = _around_host(first, wordings)
    return box


def _source_phrases(layers: Layers, wordings: Sequence[Wording]) -> list[Phrase]:
    """A parameter, a buffer or a constant, and what is done to it on its way in, other than laying it out."""
    held = argument(layers.nodes[0], "input")
    is_laid_out = [is_reshape(node) or family(node) in ("expand", "repeat", "index") for node in layers.nodes]
    steps = [wording.title for wording, is_plain in zip(wordings, is_laid_out) if not is_plain]
    title, *others = [clipped(held), *steps] if held else steps or ["constant"]
    return [Phrase((title,), TITLE), *([Phrase(tuple(others), DETAIL)] if others else [])]


def _briefly(wording: Wording) -> str:
    return " ".join([wording.title, *wording.details[:1]])


def _around_host(layers: Layers, wordings: Sequence[Wording]) -> list[Phrase]:
    """The layers of a box from top to bottom, in the order in which they run."""

    # Those around an `addmm` only fold the batch for it.
    shows_reshapes = layers.nodes[layers.main].op != "addmm"

    def trimmings(positions: range) -> Phrase:
        titles: list[str] = []
        for index in positions:
            if is_minor(layers.nodes[index]):
                titles.append(wordings[index].title)
            elif shows_reshapes and titles[-1:] != ["reshape"]:
                titles.append("reshape")
        return Phrase(tuple(titles), DETAIL)

    host = wordings[layers.main]
    phrases = [
        trimmings(range(layers.main)),
        Phrase((host.title, *host.sizes), TITLE),
        Phrase(host.details[:_MOST_DETAILS], DETAIL),
        trimmings(range(layers.main + 1, len(wordings))),
    ]
    return [phrase for phrase in phrases if phrase.pieces]


def _write_arithmetic(box: Box, node: NodeInfo, wording: Wording, flow: Dataflow) -> None:
    sign = sign_of(node)
    inputs = flow.inputs[node.id]
    title = wording.name
    if is_reshape(node):
        title = "reshape"
    elif " " in sign or sign.startswith("["):  # it has a number, a parameter or an index
        title = _with_operand(sign)
    elif len(inputs) != 2:
        title = f"x {title} x" if not box.has_failed else title
    elif sign in ("+", "*") and not box.has_failed:
        box.form = "joint"
        box.sign = sign
    else:
        title = f"a {title} b"
        box.operands = dict(zip(inputs, "ab"))
    box.phrases = [Phrase((title,), DETAIL if is_reshape(node) else TITLE)]


def _with_operand(sign: str) -> str:
    """Arithmetic with a number or a parameter. `× 2` would look like a repeat, so a product is put in words."""
    first, _, second = sign.partition(" ")
    if first in _IN_WORDS:
        return f"{_IN_WORDS[first]} {clipped(second)}"
    if second == "*":
        return f"{_IN_WORDS[second]} {clipped(first)}"
    return clipped(sign if sign.startswith("[") else f"{sign} x".replace(" - ", " − ").replace("**", "^"))


def closed_box(twins: Sequence[Sequence[Part]], flow: Dataflow, title: str, details: Sequence[str] = ()) -> Box:
    """One box for a block or for a loop's pass, in the colour of the layers that have most of its weights."""
    nodes = nodes_of(part for parts in twins for part in parts)
    box = _plain_box("block", nodes, flow)
    weights: Counter[Kind] = Counter()
    for node in nodes_of(twins[0]):
        weights[kind_of(node)] += sum(map(_elements, node.parameters))
    if "sequence" in weights or any(family(node) == "softmax" for node in nodes_of(twins[0])[:-1]):
        box.kind = "sequence"  # attention has fewer weights than the layers around it, but is what the block is for
    elif any(weights.values()):
        box.kind = weights.most_common(1)[0][0]
    box.phrases = [Phrase((title or _contents(twins[0]), *details), TITLE)]
    return box


def _contents(parts: Sequence[Part]) -> str:
    """A title for what has none: `3 Bottleneck blocks`, or else `8 operations`."""
    calls: list[Part] = []
    for part in parts:
        calls += itertools.chain(*part.passes) if isinstance(part, Repeat) else [part]
    label, *others = {call.label if isinstance(call, Block) else "" for call in calls}
    if label and not others:
        return count(len(calls), f"{clipped(label)} block")
    return count(len(nodes_of(parts)), "operation")


def _elements(parameter: ParameterInfo) -> int:
    return math.prod(parameter.shape)


def block_title(twins: Sequence[Block]) -> str:
    nodes = [twin.node for twin in twins if twin.node]
    return wording_of(nodes).name if nodes else clipped(twins[0].label)


def _plain_box(form: Literal["layer", "block"], nodes: tuple[NodeInfo, ...], flow: Dataflow) -> Box:
    weighted = [node for node in nodes if node.parameters]
    return Box(
        form=form,
        nodes=nodes,
        is_frozen=bool(weighted) and all(map(is_frozen, weighted)),
        has_failed=any(flow.description.status(node) == "failed" for node in nodes),
    )
