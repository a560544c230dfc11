"""What the operators behind `+ - * / ** @` share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ..operator import STANDARD, Advice, Arg, NodeView
from ..shapes import same
from ..values import FLOAT_DTYPES
from ._elementwise import broadcast, broadcast_advice, called, shortcut_advice
from ._free_sizes import formula, solved, worked_out
from ._numbers import LARGEST, must_fit

_EXACT_INTEGERS = 2**53
"""The number is kept as a float, which holds every integer below this."""

RULE = (
    "Two tensors have the same number of axes. On each axis the sizes are equal, or one is 1 and stretches. "
    "A size that is left open is taken to equal the other."
)


def stretch_or_equal(s: NodeView, skipped: int = 0) -> None:
    """The rule of `a + b`, on all axes but the last `skipped`."""
    broadcast(s, skipped)
    for axis in range((s.rank("a") or 0) - skipped):
        for port, other in (("a", "b"), ("b", "a")):
            if s.axis(port, axis) is not None:
                continue
            # An open size may yet turn out to be 1, so it is made equal only when nothing else fixes it.
            if (size := s.axis(other, axis)) is not None and not same(size, 1):
                if s.settled():
                    s.same(other, axis, port, axis)
            elif s.axis("out", axis) is not None:
                if s.settled():
                    s.same("out", axis, port, axis)
            elif size is not None and s.settled(last=True):  # opposite a 1 any size fits, so all else comes first
                s.same(other, axis, port, axis)


def one_dtype(s: NodeView, *, takes_integers: bool) -> None:
    """Nothing is cast, where PyTorch would promote one side."""
    operands = [port for port in ("a", "b") if port in s.inputs]
    dtypes = [dtype for port in operands if (dtype := s.dtype(port))]
    if len(set(dtypes)) > 1:
        message = f"{called(s)} needs one dtype, but gets {dtypes[0]} and {dtypes[1]}"
        s.error("E_DTYPE", message, help="nothing is cast silently")
    if not dtypes:
        return
    if dtypes[0] == "bool" or not (takes_integers or dtypes[0] in FLOAT_DTYPES):
        s.error("E_DTYPE", f"{called(s)} cannot calculate with {dtypes[0]}", help="nothing is cast silently")
    for port in (*operands, "out"):
        s.dtype(port, dtypes[0])


def of_two_tensors(s: NodeView) -> None:
    stretch_or_equal(s)
    one_dtype(s, takes_integers=True)


def _relation(s: NodeView, takes_integers: bool) -> None:
    has_number = "number" in s.written
    if has_number == ("b" in s.inputs):
        message = f"{s.alias} takes two tensors, or a tensor and a number"
        s.error("E_BINDING", message, help=f"write {s.alias}(a, b) or {s.alias}(h, 2)")
    if has_number and called(s) == "/" and s.args["number"] == 0 and not s.args["number_first"]:
        s.error("E_ARGUMENT", "this divides by zero", because=["number"], help="check the constants that it uses")
    if has_number:
        s.share_batch("a", "out")
        s.equal("a", "out")
    else:
        stretch_or_equal(s)
    one_dtype(s, takes_integers=takes_integers)
    if isinstance(s.args["number"], str):
        solved(s, formula(s.args["number"]))
    elif has_number and (dtype := s.dtype("a")):
        _check_number(s, dtype)


def _check_number(s: NodeView, dtype: str) -> None:
    if dtype in FLOAT_DTYPES and called(s) in ("*", "/"):
        return  # PyTorch scales in float32, so a float16 tensor can be divided by 100000
    must_fit(s, "number", dtype)
    if dtype not in FLOAT_DTYPES and abs(s.args["number"]) >= _EXACT_INTEGERS:
        message = f"{called(s)} cannot calculate exactly with a number of 2**53 or more"
        s.error("E_ARGUMENT", message, because=["number"], help="use a smaller number, or a function of your own")


def advice(s: NodeView) -> Iterator[Advice]:
    if not s.failed:
        return
    operands = [port for port in ("a", "b") if port in s.inputs]
    ranks = [s.rank(port) or 0 for port in operands]
    for port in operands:
        if s.rank(port) == min(ranks) + 1 and same(s.axis(port, 1), 1):
            text = f"drop the 1 from {s.show(port)} with squeeze(1); sizes that you write leave the batch out"
            yield Advice(text, insert="squeeze(1)", port=port, likely=True)
    if len(operands) == 2:
        yield from shortcut_advice(s) or broadcast_advice(s)
    if all(ranks) and max(ranks) - min(ranks) == 1 and min(ranks) > 2:
        port = operands[ranks.index(min(ranks))]
        for axis in (1, -1):
            call = f"unsqueeze({axis})"
            yield Advice(f"give {s.show(port)} its missing axis with {call}", insert=call, port=port)
    for port in operands:
        if s.dtype(port) not in (None, s.compute_dtype):
            text = f"convert {s.variable(port) or s.dtype(port)} to {s.compute_dtype} with cast()"
            yield Advice(text, insert="cast()", port=port, likely=True)


def _validate(args: Mapping[str, Any]) -> None:
    formula(args["number"])


def declared(symbol: str, *, takes_integers: bool = False) -> dict[str, Any]:
    """The fields that these operators' declarations have in common."""
    return {
        "shape": "a:any, b?:any, like?:any -> out:any",
        "relation": lambda s: _relation(s, takes_integers),
        "shape_text": RULE,
        "batch": "relation",
        "args": {
            "number": Arg(
                float,
                0.0,
                min=-LARGEST,
                max=LARGEST,
                free=True,
                known_as=("other", "exponent"),
                help="A number in the place of the second tensor.",
            ),
            "number_first": Arg(bool, False, positional=False, help="Whether the number stands on the left."),
        },
        "validate": _validate,
        "category": "arithmetic",
        "capabilities": replace(STANDARD, symbol=symbol),
        "advice": advice,
    }


def reference_of(function: Callable[..., torch.Tensor]) -> Callable[[Arithmetic], Callable[..., torch.Tensor]]:
    """PyTorch's function, on two whole tensors."""

    def run(module: Arithmetic, a: torch.Tensor, b: torch.Tensor | None, like: torch.Tensor | None) -> torch.Tensor:
        if b is None:
            b = torch.full_like(a, worked_out(module.number, () if like is None else like.shape))
        return function(*torch.broadcast_tensors(*((b, a) if module.number_first else (a, b))))

    return lambda module: functools.partial(run, module)


class Arithmetic(nn.Module):
    def __init__(self, number: float | str, number_first: bool) -> None:
        super().__init__()
        # A whole number is kept as an int, so that it leaves a tensor of integers one.
        is_whole = isinstance(number, float) and number.is_integer() and abs(number) < _EXACT_INTEGERS
        self.number = int(number) if is_whole else formula(number)
        self.number_first = number_first
