"""`export` and `to_onnx`: one traced program for every size that the plan allows."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import io
import logging
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ..errors import HNDLError, HNDLWarning, listing, shorten
from ..plan.regraph import sizes_of
from ..shapes import names_in
from ..shapes.conditions import Conditions
from .drafts import path_of, replacing
from .model import Model
from .samples import checked_sizes, inputs_at, sizes_near, working_sizes
from .sizes import batch_axes, free_axes
from .wrappers import unwrapped

_INSTALL = 'install the extra from your HNDL checkout: pip install ".[onnx]"'


def export(model: Model, *, sizes: Mapping[str, int] | None = None) -> torch.export.ExportedProgram:
    """Trace a model's eval mode with `torch.export`. The free axes stay free, and the program checks the conditions.

    >>> from hndl.torch import network
    >>> program = export(network("linear(8)", input_shape=("B", "T", 4)))
    >>> program.module()(torch.zeros(1, 50, 4)).shape
    torch.Size([1, 50, 8])

    Args:
        model: What `network`, `build` or `load` returned. Its modes are put back afterwards.
        sizes: Free axes to fix, such as `{"B": 1}`.
    """
    model = unwrapped(model, "export")
    fixed = checked_sizes(model.plan, sizes)
    with _evaluating(model):
        return _trace(model, fixed, next(working_sizes(model, fixed)))


def to_onnx(
    model: Model, path: str | os.PathLike[str], *, sizes: Mapping[str, int] | None = None, opset: int | None = None
) -> None:
    """Write a model's eval mode as an ONNX file, whose ports and free axes have the plan's names.

    >>> from hndl.torch import network
    >>> to_onnx(network("linear(8)", input_shape=("B", "T", 4)), "model.onnx")  # doctest: +SKIP

    Args:
        model: What `network`, `build` or `load` returned. Its modes are put back afterwards.
        path: It is replaced only once onnxruntime has given the model's results at several sizes. Weights that are
            too large for one ONNX file go beside it, under the same name with `.data` added.
        sizes: Free axes to fix, such as `{"B": 1}`.
        opset: The ONNX operator set. The default is that of PyTorch's exporter.
    """
    model, target = unwrapped(model, "to_onnx"), path_of(path, "to_onnx")
    plan, fixed = model.plan, checked_sizes(model.plan, sizes)
    if absent := [name for name in ("onnx", "onnxscript", "onnxruntime") if not importlib.util.find_spec(name)]:
        raise HNDLError("E_RUNTIME", f"to_onnx needs {listing(absent)}", help=_INSTALL)
    if any(tensor.is_meta for tensor in model.state_dict().values() if isinstance(tensor, torch.Tensor)):
        raise HNDLError(
            "E_ARGUMENT", "the model is on the meta device, so it has no weights", help="build it on the CPU"
        )
    with _evaluating(model), replacing(target) as draft:
        traced_at = next(working_sizes(model, fixed))
        program = _trace(model, fixed, traced_at)
        try:
            with _quiet():
                converted: Any = torch.onnx.export(
                    program, input_names=[port.name for port in plan.inputs], output_names=_output_names(model),
                    opset_version=opset, dynamo=True, verbose=False,
                )  # fmt: skip
        except Exception as error:
            remedy = "replace that layer, try another opset, or use hndl.torch.export"
            raise HNDLError(
                "E_RUNTIME", f"PyTorch cannot convert the model to ONNX ({_gist(error)})", help=remedy
            ) from error
        _name_axes(converted, model, fixed)
        converted.model.metadata_props["hndl.conditions"] = "; ".join(plan.conditions)
        with _quiet():
            converted.save(draft)
        _compare(draft, model, fixed, traced_at)


def _trace(model: Model, fixed: Mapping[str, int], example: Mapping[str, int]) -> torch.export.ExportedProgram:
    ranges = Conditions(model.plan.requirements).ranges
    single = {name for name, axis in ranges.items() if axis.step(axis.nearest(1) + 1, 1) is None}
    free = [name for name in free_axes(model.plan) if name not in fixed and name not in single]
    dynamic = tuple(
        {
            axis: torch.export.Dim.DYNAMIC
            for axis, size in enumerate(sizes_of(port.shape))
            if {*names_in(size)} & {*free}
        }
        for port in model.plan.inputs
    )
    try:
        with _quiet():
            return torch.export.export(
                model, inputs_at(model, example), dynamic_shapes=dynamic, strict=False,
                prefer_deferred_runtime_asserts_over_guards=True,
            )  # fmt: skip
    except HNDLError:
        raise
    except Exception as error:
        raise _untraceable(error, model, {name: example[name] for name in free}) from error


def _untraceable(error: Exception, model: Model, free: Mapping[str, int]) -> HNDLError:
    shapes = {port.name: sizes_of(port.shape) for port in model.plan.inputs}
    blamed = re.findall(r"L\['(\w+)'\]\.size\(\)\[(\d)\]", str(error)) if "specialized" in str(error) else []
    pinned = [name for port, axis in blamed if port in shapes for name in names_in(shapes[port][int(axis)])]
    names = [name for name in free if name in pinned] or [n for n in free if n not in batch_axes(model.plan)] or [*free]
    remedy = "fix the size: sizes={" + ", ".join(f'"{name}": {free[name]}' for name in names) + "}"
    if pinned:
        message = f"the model cannot be traced with {listing(names)} free, because a layer needs the actual number"
        return HNDLError("E_RUNTIME", message, help=remedy)
    remedy = (f"{remedy}; or " if free else "") + "replace the layer that looks at its tensors' values"
    return HNDLError("E_RUNTIME", f"torch.export cannot trace the model ({_gist(error)})", help=remedy)


def _output_names(model: Model) -> list[str]:
    """ONNX has one namespace for both sides."""
    inputs = {port.name for port in model.plan.inputs}
    return [f"{port.name}.out" if port.name in inputs else port.name for port in model.plan.outputs]


def _name_axes(converted: Any, model: Model, fixed: Mapping[str, int]) -> None:
    """Replace the tracer's symbols, such as `s77`, everywhere in the graph."""
    names: dict[str, str] = {}
    for value, port in zip(converted.model.graph.inputs, model.plan.inputs):
        for symbol, size in zip(value.shape, port.shape):
            if isinstance(size, str) and size.isidentifier() and str(symbol).isidentifier():
                names.setdefault(str(symbol), size)
    ir, graph = importlib.import_module("onnx_ir"), converted.model.graph
    for value in (*graph.inputs, *(value for node in graph.all_nodes() for value in node.outputs)):
        if value.shape is not None:
            value.shape = ir.Shape(
                re.sub(r"\w+", lambda word: names.get(word[0], word[0]), size.value)
                if not isinstance(size, int) and size.value
                else size
                for size in value.shape
            )


def _compare(path: Path, model: Model, fixed: Mapping[str, int], traced_at: dict[str, int]) -> None:
    """ONNX drops the tracer's assumptions about sizes, so a file can be right at one size and wrong at the next."""
    runtime, plan = importlib.import_module("onnxruntime"), model.plan
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    try:
        session = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        inputs_at(model, traced_at)[0].new_zeros(1, dtype=model._marker.dtype).cpu().numpy()
    except Exception as error:
        if model._marker.dtype != torch.float32:  # its CPU kernels are mostly for float32 only
            dtype = str(model._marker.dtype).removeprefix("torch.")
            message = f"the ONNX file was not checked, because onnxruntime cannot run it in {dtype} on the CPU"
            return warnings.warn(message, HNDLWarning, stacklevel=3)
        remedy = "replace that layer, try another opset, or use hndl.torch.export"
        raise HNDLError("E_RUNTIME", f"onnxruntime refuses the exported model ({_gist(error)})", help=remedy) from error
    inner = [size for name, size in traced_at.items() if name not in fixed and name not in batch_axes(plan)]
    start = min(inner, default=1)
    trials = [traced_at, *(sizes_near(plan, fixed, b, s, apart) for b, s, apart in _others(start))]
    tolerance = 1e-3 if model._marker.dtype.itemsize >= 4 else 5e-2
    for sizes in [dict(items) for items in dict.fromkeys(tuple(trial.items()) for trial in trials)]:
        inputs = inputs_at(model, sizes)
        try:
            with torch.no_grad():
                result = model(*inputs)
        except (HNDLError, RuntimeError, ValueError):  # the model does not take this size either
            continue
        wanted = [tensor.cpu() for tensor in (result.values() if isinstance(result, dict) else [result])]
        try:
            given = session.run(None, {port.name: x.cpu().numpy() for port, x in zip(plan.inputs, inputs)})
            problem = "" if all(_close(torch.tensor(a), b, tolerance) for a, b in zip(given, wanted)) else "differs"
        except Exception as error:
            problem = f"fails ({_gist(error)})"
        if problem:
            at = ", ".join(f"{name}={size}" for name, size in sizes.items())
            pins = ", ".join(f'"{name}": {size}' for name, size in sizes.items())
            remedy = f"fix the sizes that you need, as in sizes={{{pins}}}; or " if sizes != traced_at else ""
            message = f"the ONNX model {problem} at {at}, where PyTorch's runs, so it was not written"
            raise HNDLError("E_RUNTIME", message, help=f"{remedy}use hndl.torch.export")


def _others(start: int) -> list[tuple[int, int, int]]:
    """The smallest sizes, those just past the traced ones, and about twice those, as arguments of `sizes_near`."""
    return [(1, 1, 0), (1, start - 1, 0), (2, start + 1, 2), (4, 2 * start + 5, 1)]


def _close(given: torch.Tensor, wanted: torch.Tensor, tolerance: float) -> bool:
    if given.shape != wanted.shape or not wanted.is_floating_point():
        return given.shape == wanted.shape and bool((given == wanted).all())
    finite = wanted.isfinite()
    given, wanted = given[finite].double(), wanted[finite].double()
    return bool((given - wanted).norm() <= tolerance * wanted.norm() + 1e-5 * wanted.numel() ** 0.5)


@contextlib.contextmanager
def _evaluating(model: Model) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.random.fork_rng([]):
            yield
    finally:
        for module, mode in modes:
            module.training = mode


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters print whole graphs, and warn of their own internals. What matters comes as an exception."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)


def _gist(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return shorten(next(iter(str(error).strip().splitlines()), type(error).__name__), 240)
