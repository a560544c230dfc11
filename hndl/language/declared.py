"""Merge the shapes and dtypes that a call's arguments, a cell's flags and a file's header each declare."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..errors import HNDLError, Span
from ..graph import Contract
from ..limits import Limits
from ..registry import Registry
from .contract import DTypeArgument, ShapeArgument, make_contract
from .flags import Flags


class Declared(NamedTuple):
    """The arguments of `resolve` of the same names."""

    input_shape: ShapeArgument = None
    output_shape: ShapeArgument = None
    dtype: DTypeArgument = None
    input_dtype: DTypeArgument = None


NOTHING_DECLARED = Declared()


def merged_contract(declared: Declared, layers: Sequence[Flags], registry: Registry, limits: Limits) -> Contract:
    """Each of the four comes from `declared`, or else from the first of `layers` that has it."""
    input_shape, output_shape, dtype, input_dtype = declared
    input_span: Span | None = None
    output_span: Span | None = None
    output_dtype = None
    for flags in layers:
        if input_shape is None and flags.inputs:
            input_shape = flags.inputs
            input_span = flags.span
        if output_shape is None and flags.outputs:
            output_shape = flags.outputs
            output_dtype = flags.output_dtypes
            output_span = flags.span
        # The dtypes in the flags still apply when the arguments give other shapes for the same inputs.
        input_names = set(input_shape) if isinstance(input_shape, Mapping) else {"x"}
        if input_dtype is None and flags.inputs and flags.inputs.keys() == input_names:
            input_dtype = flags.input_dtypes
        if dtype is None:
            dtype = flags.dtype

    def inputs_are_wrong() -> bool:
        try:
            make_contract(input_shape, None, dtype, input_dtype, registry, limits)
        except HNDLError:
            return True
        return False

    try:
        contract = make_contract(input_shape, output_shape, dtype, input_dtype, registry, limits, output_dtype)
    except HNDLError as error:
        span = output_span or input_span
        # The inputs and the outputs may come from different lines of flags.
        if input_span not in (None, span) and inputs_are_wrong():
            span = input_span
        raise HNDLError.of([replace(error.diagnostics[0], span=span)]) from None
    return replace(contract, output_label="-o") if output_span else contract
