from __future__ import annotations

import string
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Arg, Example, NodeView, operator
from ..shapes import Shape
from ..text import count
from ._equations import Term, expanded, in_letters, parse_equation


def _validate(args: Mapping[str, Any]) -> None:
    *operands, result = parse_equation(args["equation"])
    if len(operands) != args["input_count"]:
        raise ValueError(
            f"the equation is for {count(len(operands), 'tensor')}, but the call passes {args['input_count']}; "
            'pass one for each term before the arrow, as in einsum(q, k, "b i d, b j d -> b i j")'
        )
    for name in result:
        if not any(name in term for term in operands):
            raise ValueError(f"the result has {name}, but no operand does; unsqueeze or repeat makes a new axis")
        if result.count(name) > 1:
            raise ValueError(f"the result has {name} twice; give each of its axes a name of its own")


def _hidden_axes(s: NodeView, terms: Mapping[str, Term]) -> int | None:
    """How many axes `...` stands for, once a rank tells. Each known rank is checked against its term."""
    hidden = None if any("..." in term for term in terms.values()) else 0
    for port, term in terms.items():
        rank = s.rank(port)
        if rank is None:
            continue
        if hidden is None and "..." in term:
            hidden = max(rank - len(term) + 1, 0)
        wanted = len(expanded(term, hidden or 0))
        if rank != wanted:
            message = (
                f'einsum reads "{" ".join(term)}" as {count(wanted, "axis", "axes")}, but {s.show(port)} has {rank}'
            )
            remedy = "name every axis, the batch first"
            if "..." in term:
                remedy = "nothing is broadcast, so ... stands for the same axes in every tensor"
            s.error("E_CONSTRAINT", message, because=["equation"], help=remedy)
    return hidden


def _check_batch(s: NodeView, terms: Mapping[str, Term]) -> None:
    first = terms["x0"][:1]
    for port, term in terms.items():
        if not term or term[:1] != first or term[0] in term[1:]:
            whose = "the result" if port == "out" else f"operand {s.inputs.index(port) + 1}"
            message = f"einsum would mix examples: {whose} does not have the batch as its first axis and nowhere else"
            remedy = 'start every term with the same name, as in "b i d, b j d -> b i j"; linear multiplies by a weight'
            s.error("E_CONSTRAINT", message, because=["equation"], help=remedy)


def _relation(s: NodeView) -> None:
    written = dict(zip((*s.inputs, "out"), parse_equation(s.args["equation"])))
    if not any("..." in term for term in written.values()):
        _check_batch(s, written)  # before the ranks, since a term without the batch has too few axes as well
    hidden = _hidden_axes(s, written)
    if hidden is None:
        return
    terms = {port: expanded(term, hidden) for port, term in written.items()}
    _check_batch(s, terms)

    places: dict[str, list[tuple[str, int]]] = {}
    for port, term in terms.items():
        s.rank(port, len(term))
        for axis, name in enumerate(term):
            places.setdefault(name, []).append((port, axis))
    if len(places) > len(string.ascii_letters):
        message = f"the equation has {len(places)} axes, but PyTorch's einsum takes {len(string.ascii_letters)}"
        s.error("E_CONSTRAINT", message, because=["equation"], help="use two calls")
    for name, tied in places.items():
        _tie(s, name, tied)


def _tie(s: NodeView, name: str, places: list[tuple[str, int]]) -> None:
    """Give the axes that have one name one size."""
    known = [place for place in places if s.axis(*place) is not None]
    if not known:
        return
    leader = known[0]
    size = s.axis(*leader)
    for port, axis in places:
        if port != "out":
            other = s.axis(port, axis)
            label = "an axis of ..." if name.startswith("...") else name
            message = f"in einsum, {label} is {size} in {s.show(leader[0])}, but {other} in {s.show(port)}"
            remedy = "axes with one name must have one size, and a 1 is not broadcast; check the order of the names"
            s.require(size, "==", other, message, because=[leader, (port, axis)], help=remedy)
        s.same(*leader, port, axis)


def _reference(module: Einsum) -> Callable[..., torch.Tensor]:
    """Multiply the operands on a grid that has every axis, then sum over those that the result lacks."""
    operands, result = module.letters.split("->")
    terms = operands.split(",")
    letters = list(dict.fromkeys(result + "".join(terms)))

    def run(*tensors: torch.Tensor) -> torch.Tensor:
        sizes = {letter: size for term, x in zip(terms, tensors) for letter, size in zip(term, x.shape)}
        ranges = [torch.arange(sizes[letter], device=tensors[0].device) for letter in letters]
        grid = dict(zip(letters, torch.meshgrid(*ranges, indexing="ij")))
        factors = [x[tuple(grid[letter] for letter in term)] for term, x in zip(terms, tensors)]
        return torch.stack(factors).prod(0)[..., None].flatten(len(result)).sum(-1)

    return run


@operator(
    "einsum",
    identity="hndl.einsum",
    summary="Multiply tensors and sum over named axes, for each example.",
    shape="x* -> out",
    relation=_relation,
    shape_text="Axes with one name have one size. The first name of every term is the batch.",
    args={
        "input_count": Arg(int, min=1, positional=False, help="How many tensors there are; the call sets it."),
        "equation": Arg(str, known_as=("subscripts", "pattern"), help="The operands' axes, `->`, and the result's."),
    },
    validate=_validate,
    examples=[
        Example(
            'scores = einsum(linear(x, 8), linear(x), "b i d, b j d -> b i j")\n'
            'einsum(softmax(scores), x, "bij,bjd->bid")',
            ("B", "T", 16),
            note="Attention by hand; the width of the keys is inferred.",
        ),
        Example('einsum(x, x, "b c h w, b d h w -> b c d")', ("B", 4, "H", "W"), note="A Gram matrix."),
        Example('einsum("...ii->...")', ("B", 3, 5, 5), note="The trace of each matrix."),
    ],
    category="arithmetic",
    capabilities=STANDARD,
    reference=_reference,
    hints={
        "tensordot": 'name the axes with einsum, as in einsum(a, b, "b i d, b j d -> b i j")',
        "outer": 'write einsum(a, b, "b i, b j -> b i j")',
        "EinsumDense": "einsum has no weights; use linear, and rearrange to split or merge its axes",
    },
)
class Einsum(nn.Module):
    """`out = torch.einsum(equation, *tensors)`: the operands are multiplied, and summed over each axis that the result
    does not name.

    Write one letter for each axis, `"bid,bjd->bij"`, or names with spaces between them, as in einops:
    `"batch query dim, batch key dim -> batch query key"`. `...` stands for the same axes wherever it is written.

    Unlike in PyTorch, the `->` is required, nothing is broadcast, and every term starts with the batch, or with a `...`
    that holds it. So examples never mix.
    """

    def __init__(self, input_count: int, equation: str, *, input_shapes: Mapping[str, Shape]) -> None:
        super().__init__()
        terms = parse_equation(equation)
        hidden = 0
        for index, term in enumerate(terms[:input_count]):
            if "..." in term:
                hidden = len(input_shapes[f"x{index}"]) - len(term) + 1
        self.equation = equation
        self.letters = in_letters([expanded(term, hidden) for term in terms])

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return torch.einsum(self.letters, tensors)

    def extra_repr(self) -> str:
        return repr(self.equation)
