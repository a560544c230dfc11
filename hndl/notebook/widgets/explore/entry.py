"""The `explore` function: check what it is given, and open the widget on it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from torch import nn

from ....api import analyze
from ....errors import HNDLError
from ....language.contract import make_constants, make_contract
from ....language.source import read_file
from ....limits import Limits
from ....plan import ResolvedPlan
from ....registry import Registry
from ....text import shorten
from ....torch import Model
from ....torch.wrappers import inside_wrappers
from ....values import COMPUTE_DTYPES, literal
from ..common.variables import variable_holding
from .widget import Explorer

_LONGEST_PATH = 1000


def explore(
    source_or_plan: str | bytes | os.PathLike[str] | ResolvedPlan | nn.Module,
    input_shape: Any = None,
    output_shape: Any = None,
    *,
    dtype: Any = None,
    input_dtype: Any = None,
    constants: Mapping[str, object] | None = None,
    registry: Registry | None = None,
) -> Explorer:
    """A widget with a control for each constant, number and input size. No weights are allocated.

    >>> widget = explore("width = 8\\nlinear(width)", ("B", 4))
    >>> widget.constants = {"width": 16}
    >>> widget.profile.parameters, widget.code
    (80, 'width = 16\\nlinear(width)')

    Args:
        source_or_plan: A config, a `Path` to one, a plan or a model.
        input_shape, output_shape, dtype, input_dtype, constants, registry: As for `resolve`. They go with a config or
            a `Path` only, since a plan has its own.
    """
    model = inside_wrappers(source_or_plan)
    given = getattr(model, "plan", None) or model
    if isinstance(given, ResolvedPlan):
        if any(value is not None for value in (input_shape, output_shape, dtype, input_dtype, constants, registry)):
            remedy = "set the widget's .input_shape or .constants afterwards, or pass plan.source"
            raise HNDLError("E_ARGUMENT", "a plan brings its own shapes, constants and registry", help=remedy)
        if isinstance(model, Model):
            return Explorer(given, given.constants, dtype=_present_dtype(model), variable=variable_holding(model))
        return Explorer(given, given.constants)

    analysis = analyze(
        _config_text(given),
        input_shape,
        output_shape,
        dtype=dtype,
        input_dtype=input_dtype,
        constants=constants,
        registry=registry,
    )
    # A config with errors can be explored until it fits, but only if its inputs are known.
    lacks_input_shape = not all(port.shape for port in analysis.inputs)
    if not analysis.inputs or (analysis.errors and lacks_input_shape):
        raise HNDLError.of(analysis.errors)
    plain = {name: value for name, value in (constants or {}).items() if name not in analysis.registry.supplied}
    empty_contract = make_contract(None, None, None, None, analysis.registry, Limits.of(None))
    return Explorer(analysis.plan or analysis, make_constants(plain, empty_contract, analysis.registry))


def _present_dtype(model: Model) -> str | None:
    """The dtype that the model has now, after any `.half()` or `.to()`, if `--dtype` can say it."""
    dtype = str(model._marker.dtype).removeprefix("torch.")
    return dtype if dtype in COMPUTE_DTYPES else None


def _config_text(given: object) -> str | bytes:
    """The config that was passed or pointed to. Anything else gets an error that says how to explore it."""
    if isinstance(given, bytes):
        return given
    if isinstance(given, os.PathLike):
        path = os.fsdecode(given).strip()
        _refuse_weights(path, is_folder=os.path.isdir(path))
        return read_file(given, Limits.of(None))
    if not isinstance(given, str):
        message = f"explore takes a config, a plan or a whole HNDL model, not the {type(given).__name__} it was given"
        remedy = "pass resolve_callable(function, shape)" if isinstance(given, FunctionType) else "pass one of these"
        raise HNDLError("E_ARGUMENT", message, help=remedy)

    text = given.strip()
    may_be_path = len(text) <= _LONGEST_PATH and not re.search(r"[(\n=#]", text)
    if may_be_path:
        _refuse_weights(text)
        if text.endswith(".hndl"):
            raise _not_a_config(text, f"to read the file, write explore(Path({literal(text)}))")
    return given


def _refuse_weights(path: str, is_folder: bool = False) -> None:
    if path.startswith("hf://") or is_folder:
        config = f"pretrained({literal(path)})"
        raise _not_a_config(path, f"for a checkpoint, write explore({config!r})")
    if path.endswith(".safetensors"):
        raise _not_a_config(path, f"for a saved model, write explore(hndl.torch.load({literal(path)}))")


def _not_a_config(path: str, remedy: str) -> HNDLError:
    return HNDLError("E_ARGUMENT", f"{shorten(path, 200)} is not a config", help=remedy)
