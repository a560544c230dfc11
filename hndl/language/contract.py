"""Check what the caller declares: shapes, dtypes and constants."""

from __future__ import annotations

import numbers
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ..errors import HNDLError
from ..graph import Contract
from ..limits import Limits
from ..operator.checks import is_name
from ..registry import Registry
from ..shapes import Dim, Size, format_shape, names_in, parse_size
from ..shapes.text import MAX_RANK, MIN_RANK
from ..text import did_you_mean, listing, shorten
from ..values import COMPUTE_DTYPES, brief, dtype_name
from . import venues
from .arithmetic import host_constant
from .tensors import Value

ShapeArgument: TypeAlias = Sequence[int | str | None] | Mapping[str, Sequence[int | str | None] | None] | None
"""A shape as callers write it, such as `("B", 3, "H", None)` or `"B,3,32,32"`, or several shapes by name."""

DTypeArgument: TypeAlias = object
"""A dtype's name, a `torch.dtype`, or for inputs a mapping of those by name. PyTorch may not be imported here."""

_OPEN = ("?", "_", "None", "none")
_LEAVE_OPEN = "to leave an axis open, write ? in a flag or None in Python"
_FORM = venues.BATCH_FIRST.python


def make_contract(
    input_shape: ShapeArgument,
    output_shape: ShapeArgument,
    dtype: DTypeArgument,
    input_dtype: DTypeArgument,
    registry: Registry,
    limits: Limits,
    output_dtype: Mapping[str, str] | None = None,
) -> Contract:
    compute = dtype_name("float32" if dtype is None else dtype, COMPUTE_DTYPES)
    inputs = _ports("input_shape", "x", input_shape, registry, limits)
    outputs = _ports("output_shape", "out", output_shape, registry, limits)

    dtypes = input_dtype if isinstance(input_dtype, Mapping) else dict.fromkeys(inputs, input_dtype)
    if unknown := [name for name in dtypes if name not in inputs]:
        remedy = did_you_mean(str(unknown[0]), inputs, "inputs")
        raise HNDLError("E_DTYPE", f"input_dtype names {unknown[0]}, which is not an input", help=remedy)
    input_dtypes: dict[str, str | None] = {}
    for name, shape in inputs.items():
        written = dtypes.get(name)
        default = None if shape is None else compute  # an input left undeclared takes what its first reader needs
        input_dtypes[name] = default if written is None else dtype_name(written, what="input_dtype")
        if shape and shape[0] is None:
            inputs[name] = (Dim.named("B"), *shape[1:])

    contract = Contract(inputs, input_dtypes, outputs, compute, dict(output_dtype or {}))
    if None not in inputs.values():
        _check_axis_names(contract)
    return contract


def _check_axis_names(contract: Contract) -> None:
    """Each name must be the whole size of some input's axis, since that is where a model reads it."""
    sizes = [size for shape in contract.inputs.values() for size in shape or ()]
    free = list(dict.fromkeys(size.name for size in sizes if isinstance(size, Dim) and size.name))
    for name, shape in (*contract.inputs.items(), *contract.outputs.items()):
        if strangers := [axis for axis in names_in(*shape or ()) if axis not in free]:
            message = f"the shape of {name}, {format_shape(shape)}, uses {strangers[0]}, which is no input's axis"
            raise HNDLError("E_SCHEMA", message, help=f"the free axes are {listing(free)}; {_LEAVE_OPEN}")


def make_constants(constants: object, contract: Contract, registry: Registry) -> dict[str, Value]:
    if not isinstance(constants, Mapping | None):
        raise HNDLError("E_ARGUMENT", "constants must be a mapping", help='write constants={"width": 128}')
    found = {}
    for key, value in (constants or {}).items():
        name = _name("a constant", key, registry)
        if name in contract.inputs:
            raise HNDLError("E_NAME", f"{name} is both an input and a constant", help="rename one of the two")
        found[name] = host_constant(name, value)
    return found


def split_shape(text: str) -> list[str]:
    """The sizes in `B,3,32,32`, `[B, 3, 32, 32]`, `("B", 3)`, `B 3 32 32` or `Bx3x32x32`."""
    text = re.sub("[\"'“”‘’]", "", unicodedata.normalize("NFKC", text)).strip().removeprefix("torch.Size")
    while text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip()
    if "," in text:
        return [word.strip() for word in text.removesuffix(",").split(",")]
    return re.split(r"\s+(?:[x×]\s+)?" if re.search(r"\s", text) else "[x×]", text)


def _name(what: str, name: str, registry: Registry) -> str:
    if not is_name(name) or name in ("self", "range") or (what == "a port" and name.startswith("_")):
        remedy = "use letters, digits and _, starting with a letter"
        raise HNDLError("E_NAME", f"{brief(name)} cannot be the name of {what}", help=remedy)
    if registry.reserves(name):
        remedy = f"choose another name, such as {name}_1"
        raise HNDLError("E_NAME", f"{name} is an operator, so it cannot be the name of {what}", help=remedy)
    return unicodedata.normalize("NFKC", name)


def _ports(
    what: str, default: str, value: ShapeArgument, registry: Registry, limits: Limits
) -> dict[str, tuple[Size | None, ...] | None]:
    if not isinstance(value, Mapping):
        return {default: _shape(what, value, limits)}
    if not value:
        raise HNDLError("E_SCHEMA", f"{what} names no port", help=f'write {what}={{"name": ("B", 8)}}')
    return {
        _name("a port", name, registry): _shape(f"the shape of {name}", shape, limits) for name, shape in value.items()
    }


def _shape(what: str, value: object, limits: Limits) -> tuple[Size | None, ...] | None:
    if value is None:
        return None
    sizes = split_shape(value) if isinstance(value, str) else value
    if not isinstance(sizes, tuple | list):
        raise HNDLError("E_SCHEMA", f"{what} is {shorten(type(value).__name__)}, not a tuple of sizes", help=_FORM)
    if sizes and str(sizes[0]) == "-1":
        sizes = [None, *sizes[1:]]
    shape = tuple(_size(what, size, limits) for size in sizes[: MAX_RANK + 2])
    if shape and isinstance(shape[0], int):
        # Guessing would be wrong half the time: 3,32,32 may be one image, or a batch of three matrices.
        options = [("B", *shape)[: MAX_RANK + 1], ("B", *shape[1:])]
        remedy = listing([",".join(map(str, sizes)) for sizes in options if MIN_RANK <= len(sizes) <= MAX_RANK], "or")
        message = f"{what} {format_shape(shape)} starts with a number, but the batch axis comes first and is a name"
        raise HNDLError("E_SCHEMA", message, help=f"write {remedy}" if remedy else _FORM)
    if not MIN_RANK <= len(shape) <= MAX_RANK:
        message = f"{what} {format_shape(shape)} must have {MIN_RANK} to {MAX_RANK} axes"
        raise HNDLError("E_SCHEMA", message, help=_FORM)
    return shape


def _size(what: str, value: object, limits: Limits) -> Size | None:
    if value is None or (isinstance(value, str) and value in _OPEN):
        return None
    try:
        size = parse_size(value) if isinstance(value, str) else value
    except ValueError:
        size = None
    if isinstance(size, Dim):
        return size
    if isinstance(size, bool) or not isinstance(size, numbers.Integral) or int(size) < 1:
        remedy = "a size is a positive integer, or a name such as T for a free axis; " + _LEAVE_OPEN
        raise HNDLError("E_SCHEMA", f"{brief(value)} in {what} is not a size", help=remedy)
    if int(size) > limits.max_dimension:
        raise limits.exceeded("max_dimension", f"{what} has the size {brief(int(size))}")
    return int(size)
