"""`to_onnx`: write a model as an ONNX file, and check that the file gives the model's results."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import numbers
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import torch

from ...atomic_write import path_of, replacing
from ...errors import HNDLError, warn_caller
from ...plan import ResolvedPlan
from ...text import listing
from ...values import brief
from ..model import Model
from ..state.construct import dtype_text
from ..wrappers import unwrapped
from .comparing import first_fault, gist, trials_around
from .decompositions import ForOnnx, recurrent_layers_as_loops
from .noise import noise_nodes, without_noise
from .program import at_sizes, check_pytorch, exporting, quiet, sizes_argument, trace_program
from .sample_inputs import checked_sizes, working_sizes

OnnxProgram: TypeAlias = Any
"""`torch.onnx.ONNXProgram`. Its graph has the types of onnx_ir, which is an optional dependency."""

_INSTALL = 'install the extra from your HNDL checkout: pip install ".[onnx]"; with no checkout, see hndl doctor'
_UNSUPPORTED_LAYER = "replace that layer, try another opset, or use hndl.torch.export"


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
    model = unwrapped(model, "to_onnx")
    target = path_of(path, "to_onnx")
    fixed = checked_sizes(model.plan, sizes)
    if absent := [name for name in ("onnx", "onnxscript", "onnxruntime") if not importlib.util.find_spec(name)]:
        raise HNDLError("E_RUNTIME", f"to_onnx needs {listing(absent)}", help=_INSTALL)
    check_pytorch("to_onnx")
    opset = _checked_opset(opset)
    if any(tensor.is_meta for tensor in model.state_dict().values() if isinstance(tensor, torch.Tensor)):
        message = "the model is on the meta device, so it has no weights"
        raise HNDLError("E_ARGUMENT", message, help="build it on the CPU")

    with exporting(model), replacing(target, companions=(".data",)) as draft:
        traced_at = next(working_sizes(model, fixed))
        with ForOnnx():
            program = trace_program(model, fixed, traced_at)
        converted = _convert(program, model.plan, opset)
        _check_written_opset(converted, opset)
        _name_axes(converted, model.plan)
        converted.model.metadata_props["hndl.conditions"] = "; ".join(model.plan.conditions)
        noise = noise_nodes(converted.model.graph)
        with without_noise(noise) if noise else contextlib.nullcontext():
            _save(converted, draft)
            _compare(draft, model, fixed, traced_at)
        if noise:  # the file that was checked does not draw
            _save(converted, draft)


def _save(converted: OnnxProgram, path: Path) -> None:
    with quiet():
        converted.save(path)


def _checked_opset(opset: object) -> int | None:
    if opset is None:
        return None
    newest = importlib.import_module("onnx.defs").onnx_opset_version()
    if isinstance(opset, bool) or not isinstance(opset, numbers.Integral) or not 1 <= int(opset) <= newest:
        message = f"opset must be an integer from 1 to {newest}, not {brief(opset)}"
        raise HNDLError("E_ARGUMENT", message, help="write opset=18, or leave it out")
    return int(opset)


def _convert(program: torch.export.ExportedProgram, plan: ResolvedPlan, opset: int | None) -> OnnxProgram:
    input_names = [port.name for port in plan.inputs]
    # ONNX has one namespace for inputs and outputs.
    output_names = [f"{port.name}.out" if port.name in input_names else port.name for port in plan.outputs]
    try:
        with quiet(), recurrent_layers_as_loops():
            return torch.onnx.export(
                program,
                input_names=input_names,
                output_names=output_names,
                opset_version=opset,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        message = f"PyTorch cannot convert the model to ONNX ({gist(error)})"
        raise HNDLError("E_RUNTIME", message, help=_UNSUPPORTED_LAYER) from error


def _check_written_opset(converted: OnnxProgram, wanted: int | None) -> None:
    """Where PyTorch cannot convert its graph to the opset that was asked for, it logs that and keeps its own."""
    written = converted.model.opset_imports.get("")
    if wanted not in (None, written):
        message = f"PyTorch cannot write this model in opset {wanted}, and would have given opset {written} instead"
        remedy = f"write opset={written}, or give the class from to_python_source to torch.onnx.export(dynamo=False)"
        raise HNDLError("E_RUNTIME", message, help=remedy)


def _name_axes(converted: OnnxProgram, plan: ResolvedPlan) -> None:
    """Replace the tracer's symbols, such as `s77`, by the plan's names everywhere in the graph."""
    graph = converted.model.graph
    names: dict[str, str] = {}
    for value, port in zip(graph.inputs, plan.inputs):
        for symbol, size in zip(value.shape, port.shape):
            if isinstance(size, str) and size.isidentifier() and str(symbol).isidentifier():
                names.setdefault(str(symbol), size)

    def renamed(size: Any) -> object:
        if isinstance(size, int) or not size.value:
            return size
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), size.value)

    onnx_ir = importlib.import_module("onnx_ir")
    results = [value for node in graph.all_nodes() for value in node.outputs]
    for value in (*graph.inputs, *results):
        if value.shape is not None:
            value.shape = onnx_ir.Shape(map(renamed, value.shape))


def _compare(path: Path, model: Model, fixed: Mapping[str, int], traced_at: dict[str, int]) -> None:
    """ONNX drops the tracer's assumptions about sizes, so a file can be right at one size and wrong at the next."""
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # fatal errors only
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        model._marker.cpu().numpy()  # raises for bfloat16, which NumPy lacks
    except Exception as error:
        if model._marker.dtype == torch.float32:
            message = f"onnxruntime refuses the exported model ({gist(error)})"
            raise HNDLError("E_RUNTIME", message, help=_UNSUPPORTED_LAYER) from error
        # Its CPU kernels are mostly for float32 only.
        dtype = dtype_text(model._marker.dtype)
        warn_caller(f"the ONNX file was not checked, because onnxruntime cannot run it in {dtype} on the CPU")
        return

    def run(*inputs: torch.Tensor) -> list[torch.Tensor]:
        arrays = {port.name: x.cpu().numpy() for port, x in zip(model.plan.inputs, inputs)}
        return [torch.tensor(result) for result in session.run(None, arrays)]

    if fault := first_fault(run, trials_around(model, fixed, traced_at)):
        remedy = "use hndl.torch.export"
        if fault.sizes != traced_at:
            remedy = f"fix the sizes that you need, as in {sizes_argument(fault.sizes)}; or {remedy}"
        message = f"the ONNX model {fault.problem} {at_sizes(fault.sizes)}, where PyTorch's runs, so it was not written"
        raise HNDLError("E_RUNTIME", message, help=remedy)
