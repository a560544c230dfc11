"""`export` and `to_onnx`: one traced program for every size that the plan allows."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import io
import logging
import numbers
import os
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ...atomic_write import path_of, replacing
from ...errors import HNDLError, HNDLWarning
from ...isolation.randomness import own_seeding
from ...isolation.silence import warnings_ignored
from ...plan.to_graph import sizes_of
from ...shapes import names_in
from ...shapes.conditions import Conditions
from ...text import listing
from ...values import brief
from ..freezing import in_eval_mode
from ..model import Model
from ..runtime.free_axes import batch_axes, free_axes
from ..state.construct import dtype_text
from ..wrappers import unwrapped
from .decompositions import ForOnnx, recurrent_layers_as_loops, sizes_may_be_one
from .sample_inputs import checked_sizes, first_fault, gist, inputs_at, trials_around, working_sizes

_INSTALL = 'install the extra from your HNDL checkout: pip install ".[onnx]"'
_EXPORTING = threading.RLock()
"""One export runs at a time. PyTorch's exporters change settings of the process and put them back, as `_quiet` does."""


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
    _check_pytorch("export")
    model = unwrapped(model, "export")
    fixed = checked_sizes(model.plan, sizes)
    with _exporting(model):
        traced_at = next(working_sizes(model, fixed))
        trials = list(trials_around(model, fixed, traced_at))
        program = _trace(model, fixed, traced_at)
        if refusal := first_fault(program.module(), trials):
            # Neither way of tracing suits every layer: this one keeps an LSTM from taking a batch of 1.
            with contextlib.suppress(HNDLError), sizes_may_be_one():
                if not first_fault((second := _trace(model, fixed, traced_at)).module(), trials):
                    return second
            sizes, problem = refusal
            message = f"the exported program {problem} at {_at(sizes)}, where the model runs"
            warnings.warn(f"{message}; to serve that size, export again with {_pins(sizes)}", HNDLWarning, stacklevel=2)
        return program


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
        opset: The ONNX operator set. The default is that of PyTorch's exporter. One that it cannot write is refused.
    """
    model, target = unwrapped(model, "to_onnx"), path_of(path, "to_onnx")
    plan, fixed = model.plan, checked_sizes(model.plan, sizes)
    if absent := [name for name in ("onnx", "onnxscript", "onnxruntime") if not importlib.util.find_spec(name)]:
        raise HNDLError("E_RUNTIME", f"to_onnx needs {listing(absent)}", help=_INSTALL)
    _check_pytorch("to_onnx")
    opset = _checked_opset(opset)
    if any(tensor.is_meta for tensor in model.state_dict().values() if isinstance(tensor, torch.Tensor)):
        raise HNDLError(
            "E_ARGUMENT", "the model is on the meta device, so it has no weights", help="build it on the CPU"
        )
    with _exporting(model), replacing(target, companions=(".data",)) as draft:
        traced_at = next(working_sizes(model, fixed))
        with ForOnnx():
            program = _trace(model, fixed, traced_at)
        try:
            with _quiet(), recurrent_layers_as_loops():
                converted: Any = torch.onnx.export(
                    program, input_names=[port.name for port in plan.inputs], output_names=_output_names(model),
                    opset_version=opset, dynamo=True, verbose=False,
                )  # fmt: skip
        except Exception as error:
            remedy = "replace that layer, try another opset, or use hndl.torch.export"
            raise HNDLError(
                "E_RUNTIME", f"PyTorch cannot convert the model to ONNX ({gist(error)})", help=remedy
            ) from error
        _check_written_opset(converted, opset)
        _name_axes(converted, model)
        converted.model.metadata_props["hndl.conditions"] = "; ".join(plan.conditions)
        with _quiet():
            converted.save(draft)
        _compare(draft, model, fixed, traced_at)


def _check_pytorch(function: str) -> None:
    """Before 2.9 the tracer cannot leave a condition on free sizes to be checked at run time."""
    if torch.__version__ < "2.9":  # which compares as a version
        message = f"{function} needs PyTorch 2.9 or later, and this is {torch.__version__}"
        raise HNDLError("E_RUNTIME", message, help="pip install --upgrade torch, or use save or to_python_source")


def _checked_opset(opset: Any) -> int | None:
    if opset is None:
        return None
    newest = importlib.import_module("onnx.defs").onnx_opset_version()
    if isinstance(opset, bool) or not isinstance(opset, numbers.Integral) or not 1 <= int(opset) <= newest:
        message = f"opset must be an integer from 1 to {newest}, not {brief(opset)}"
        raise HNDLError("E_ARGUMENT", message, help="write opset=18, or leave it out")
    return int(opset)


def _check_written_opset(converted: Any, wanted: int | None) -> None:
    """Where PyTorch cannot convert its graph to the opset that was asked for, it logs that and keeps its own."""
    written = converted.model.opset_imports.get("")
    if wanted not in (None, written):
        message = f"PyTorch cannot write this model in opset {wanted}, and would have given opset {written} instead"
        remedy = f"write opset={written}, or give the class from to_python_source to torch.onnx.export(dynamo=False)"
        raise HNDLError("E_RUNTIME", message, help=remedy)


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
        with _quiet(), recurrent_layers_as_loops():
            return torch.export.export(
                model, inputs_at(model, example), dynamic_shapes=dynamic, strict=False,
                prefer_deferred_runtime_asserts_over_guards=True,
            )  # fmt: skip
    except HNDLError:
        raise
    except Exception as error:
        raise _untraceable(error, model, {name: example[name] for name in free}) from error


def _untraceable(error: Exception, model: Model, free: Mapping[str, int]) -> HNDLError:
    # PyTorch names an input by its place or by its name, depending on the release.
    shapes = {key: sizes_of(port.shape) for n, port in enumerate(model.plan.inputs) for key in (str(n), port.name)}
    blamed = re.findall(r"static shape .* inputs\['?(\w+)'?\]\.shape\[(\d)\]", str(error))
    pinned = [name for port, axis in blamed for name in names_in(shapes[port][int(axis)])]
    names = [name for name in free if name in pinned] or [n for n in free if n not in batch_axes(model.plan)] or [*free]
    remedy = f"fix the size: {_pins({name: free[name] for name in names})}"
    if pinned:
        message = f"the model cannot be traced with {listing(names)} free, because a layer needs the actual number"
        return HNDLError("E_RUNTIME", message, help=remedy)
    remedy = (f"{remedy}; or " if free else "") + "replace the layer that looks at its tensors' values"
    return HNDLError("E_RUNTIME", f"torch.export cannot trace the model ({gist(error)})", help=remedy)


def _output_names(model: Model) -> list[str]:
    """ONNX has one namespace for both sides."""
    inputs = {port.name for port in model.plan.inputs}
    return [f"{port.name}.out" if port.name in inputs else port.name for port in model.plan.outputs]


def _name_axes(converted: Any, model: Model) -> None:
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
        model._marker.cpu().numpy()  # NumPy has no bfloat16 to pass it
    except Exception as error:
        if model._marker.dtype != torch.float32:  # its CPU kernels are mostly for float32 only
            dtype = dtype_text(model._marker.dtype)
            message = f"the ONNX file was not checked, because onnxruntime cannot run it in {dtype} on the CPU"
            return warnings.warn(message, HNDLWarning, stacklevel=3)
        remedy = "replace that layer, try another opset, or use hndl.torch.export"
        raise HNDLError("E_RUNTIME", f"onnxruntime refuses the exported model ({gist(error)})", help=remedy) from error

    def run(*inputs: torch.Tensor) -> list[torch.Tensor]:
        results = session.run(None, {port.name: x.cpu().numpy() for port, x in zip(plan.inputs, inputs)})
        return [torch.tensor(result) for result in results]

    if fault := first_fault(run, trials_around(model, fixed, traced_at)):
        sizes, problem = fault
        remedy = f"fix the sizes that you need, as in {_pins(sizes)}; or " if sizes != traced_at else ""
        message = f"the ONNX model {problem} at {_at(sizes)}, where PyTorch's runs, so it was not written"
        raise HNDLError("E_RUNTIME", message, help=f"{remedy}use hndl.torch.export")


def _at(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items()) or "its only size"


def _pins(sizes: Mapping[str, int]) -> str:
    return "sizes={" + ", ".join(f'"{name}": {size}' for name, size in sizes.items()) + "}"


@contextlib.contextmanager
def _exporting(model: Model) -> Iterator[None]:
    with _EXPORTING, in_eval_mode(model), own_seeding():
        yield


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters print whole graphs, and warn of their own internals. What matters comes as an exception."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings_ignored(), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous)
