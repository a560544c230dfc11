"""A trace's diagnostics: why the module failed, and what is probably wrong although it runs. And its remarks."""

from __future__ import annotations

import inspect
import linecache
import math
import re
import traceback
from collections.abc import Iterator
from dataclasses import replace

from torch import nn

from ...errors import Diagnostic, HNDLError, Span
from ...shapes import format_shape
from ...text import count, listing, shorten
from ...tracing.flow import Flow, Operation, Place, Scope, Value
from ...tracing.places import is_library_file
from ..example_inputs import BATCH, ExampleInputs, ExampleTensor, map_examples
from .copies import WorkingCopy
from .describing import Describer, class_name
from .faults.explaining import find_fault
from .faults.fault import Fault, Tensor
from .faults.shapes import per_example_fault, requested_shape
from .notes import TraceScene, arriving, callers_notes
from .rows import Row, failing_scope
from .runs import Runs, run_once
from .source_lines import short_name
from .valueless import NeedsValues, ValuelessRecorder

_LONGEST_QUOTATION = 300


def diagnostics_of(
    module: nn.Module, examples: ExampleInputs, runs: Runs, describer: Describer
) -> tuple[Diagnostic, ...]:
    flow = runs.main.flow
    found = [_failure(module, examples, runs, describer)] if flow.error else []
    if (mixing := _view_that_mixes_examples(flow, describer)) is not None:
        fault = _mixing_fault(mixing, describer)
        scene = TraceScene(describer, describer.rows.row_of.get(mixing), {})
        warning = _diagnostic(fault, scene, describer, mixing.place, describer.rows.row_of.get(mixing))
        found.append(replace(warning, severity="warning"))
    return (*found, *_untrainable(runs, describer), *_unregistered(runs, describer))


def remarks_on(examples: ExampleInputs, runs: Runs, describer: Describer) -> tuple[str, ...]:
    """What a reader of the table could otherwise get wrong."""
    run = runs.main
    remarks = []
    if run.has_values:
        remarks.append("This module needs values, so it ran on those of your tensors.")
    elif isinstance(run.recorder, ValuelessRecorder) and run.recorder.read_inputs and not examples.has_values:
        remarks.append(
            f"This module reads the values of {listing(run.recorder.read_inputs)}. A shape stands for all ones."
        )
    if examples.batch and not describer.scaling.batch and not run.flow.error:
        size = run.sizes[examples.batch]
        remarks.append(
            f"It does not run with a first axis other than {size}, so the figures are for these very inputs."
        )
    if not run.flow.error and (idle := describer.ownership.idle):
        parameters = sum(each.weights.parameters for each in idle)
        mode = "training" if run.flow.root.module.training else "eval"
        names = listing([each.path for each in idle], most=4)
        remarks.append(f"Not used in this run, in {mode} mode: {names}, with {count(parameters, 'parameter')}.")
    return tuple(remarks)


def _failure(module: nn.Module, examples: ExampleInputs, runs: Runs, describer: Describer) -> Diagnostic:
    run = runs.main
    flow = run.flow
    error = flow.error
    scope = failing_scope(flow)
    assert error is not None and scope is not None
    row = describer.rows.failed
    if isinstance(error, HNDLError):  # an HNDL model has worded it already
        return replace(error.diagnostics[0], node=row.id if row else None)

    scene = TraceScene(describer, row, run.recorder.id_ranges)
    place = _raising_place(error)
    fault = find_fault(flow, scene)
    notes = callers_notes(describer, place, scope)
    if fault is None and isinstance(error, NeedsValues):
        fault = _needs_values(error, module)
    elif fault is None:
        fault = _wrong_call(error, scope, place) or _unexplained(error, flow, scope, scene)
        if flow.root.module.training and _runs_in_eval_mode(module, examples, runs):
            fault = replace(fault, help="it runs in eval mode: call .eval() on the module, or pass what training needs")
    if not run.has_values and (batched := _shape_that_lacked_its_batch(module, examples)):
        remedy = f"if the input lacks its batch axis, add one: with {batched} the module runs"
        fault = replace(fault, help=f"{remedy}; or {fault.help}" if fault.help else remedy)
    if runs.worked_at:
        notes.append(f"it runs with a batch of {runs.worked_at}, but not with one of {run.sizes[examples.batch or '']}")
    assumed = [f"{name}={size}" for name, size in run.sizes.items() if name != examples.batch]
    if assumed:
        notes.append(f"this run has {listing(assumed)}; write numbers in the shape to choose others")
    diagnostic = _diagnostic(fault, scene, describer, place, row)
    return replace(diagnostic, notes=(*diagnostic.notes, *notes))


def _diagnostic(
    fault: Fault, scene: TraceScene, describer: Describer, place: Place | None, row: Row | None
) -> Diagnostic:
    file = place.file if place else ""
    line = place.line if place else 0
    is_in_sequence = (
        row is not None and row.is_layer and isinstance((row.scope.parent or row.scope).module, nn.Sequential)
    )
    if row and (place is None or is_in_sequence) and (made := describer.constructions.find(row.scope.path)):
        file = made.file
        line = made.expression.lineno
    span = _span(file, line, row)
    label = f"in {short_name(file)}" if span else ""
    if span and row and row.inputs:
        label = f"gets {arriving(scene, row.inputs)}, {label}"
    return Diagnostic(
        code=fault.code,
        message=fault.message,
        span=span,
        label=label,
        notes=scene.notes(fault),
        help=scene.remedy(fault),
        node=row.id if row else None,
    )


def _span(file: str, line: int, row: Row | None) -> Span | None:
    """The line, with the row's own call marked if that can be told from the others."""
    if not file:
        return None
    text = linecache.getline(file, line).strip()
    names = []
    if row:
        module = row.scope.module
        names = [row.scope.path.rpartition(".")[2], type(module).__name__] if row.is_layer else [row.operations[0].name]
    for name in filter(str.isidentifier, names):
        calls = list(re.finditer(rf"(?:\w+\.)*\b{name}(?=\()", text))
        if len(calls) == 1:
            return Span(line, calls[0].start() + 1, line, calls[0].end() + 1, text)
    return Span(line, 1, line, len(text) + 1, text)


def _raising_place(error: Exception) -> Place | None:
    """The innermost line of the traceback that is neither PyTorch's nor HNDL's."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [
        Place(code.co_filename, line, code.co_name) for code, line in frames if not is_library_file(code.co_filename)
    ]
    return own[-1] if own else None


def _needs_values(error: NeedsValues, module: nn.Module) -> Fault:
    message = "forward needs the values of a tensor here, and a shape gives none"
    remedy = "pass real tensors in place of the shapes, as in trace(net, torch.randn(2, 3, 224, 224)) or -i @batch"
    if any(parameter.is_meta for parameter in module.parameters()):
        message = "forward needs the values of a tensor here, and a module on the meta device has none"
        remedy = "make the module on the CPU, and pass real tensors"
    return Fault("E_RUNTIME", message, tuple(map(Tensor, error.values[:2])), remedy)


def _wrong_call(error: Exception, scope: Scope, place: Place | None) -> Fault | None:
    """For a `forward` that does not take what it was given."""
    module = scope.module
    name = class_name(module)
    if type(module).forward is nn.Module.forward and "forward" not in vars(module):
        remedy = "define forward in its class; a ModuleList or a ModuleDict only holds layers, so call those one by one"
        return Fault("E_ARGUMENT", f"{name} has no forward", help=remedy)
    if not isinstance(error, TypeError) or scope.steps:
        return None
    try:
        signature = inspect.signature(module.forward)
    except (TypeError, ValueError):
        return None
    try:
        signature.bind(*scope.args, **scope.kwargs)
    except TypeError as mismatch:
        names = [each.name for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        remedy = f"it takes {listing(names) or 'nothing'}"
        if scope.parent is None:
            remedy += '; pass a tensor or a shape for each, where a shape is one tuple, such as ("B", 3, 224, 224)'
        return Fault("E_ARGUMENT", f"the forward of {name} cannot be called this way: {mismatch}", help=remedy)
    return None


def _unexplained(error: Exception, flow: Flow, scope: Scope, scene: TraceScene) -> Fault:
    """The exception's own words, with the tensors that were at hand."""
    lines = [line.strip() for line in str(error).strip().splitlines()] or [""]
    said = lines[-1] if "TorchScript" in lines[0] else lines[0]
    message = f"{type(error).__name__}: {shorten(said, _LONGEST_QUOTATION)}".removesuffix(": ")
    operation = flow.failed_operation
    at_hand = (operation.inputs if operation else []) or scope.inputs
    tensors = [value for value in at_hand if value.source in ("input", "operation")]
    remedy = "mend this line, or the shapes that reach it"
    if not flow.root.inputs:
        remedy = (
            'pass its inputs after the module, as in trace(net, ("B", 3, 224, 224)) or %hndl show net -i B,3,224,224'
        )
    elif isinstance(error, AssertionError | ValueError):
        remedy = "give it what this line asks for"
    if re.search(r"\bmeta\b", said.lower()):
        remedy = "this may need values: pass real tensors in place of the shapes"
    return Fault("E_RUNTIME", message, tuple(map(Tensor, tensors[:3])), remedy)


def _runs_in_eval_mode(module: nn.Module, examples: ExampleInputs, runs: Runs) -> bool:
    run = runs.main
    twin = WorkingCopy(module, has_values=run.has_values).module
    for part in twin.modules():
        part.training = False
    return run_once(twin, examples, run.sizes, has_values=run.has_values).flow.error is None


def _shape_that_lacked_its_batch(module: nn.Module, examples: ExampleInputs) -> str:
    """The input's shape with a batch axis, if that mends the module. Some other tools take a shape without one."""
    if examples.batch_is_named or len(examples.tensors) != 1:
        return ""
    [example] = examples.tensors
    if example.dtype is None or not example.dtype.is_floating_point:  # the values of ids may be what is wrong
        return ""
    batched = ExampleTensor((BATCH, *example.sized(examples.sizes)), example.dtype)
    args, kwargs = map_examples((examples.args, dict(examples.kwargs)), lambda _: batched)
    other = ExampleInputs(args, kwargs, {BATCH: 2}, BATCH, batch_is_named=True)
    has_failed = run_once(module, other, other.sizes, has_values=False).flow.error
    return "" if has_failed else format_shape(batched.shape)


def _view_that_mixes_examples(flow: Flow, describer: Describer) -> Operation | None:
    """`x.view(-1, 400)` raises nothing for examples of 800 values. It makes two rows of each."""
    scaling = describer.scaling
    if scaling.batch is None:
        return None
    ends = [*flow.root.outputs, *(flow.failed_operation.inputs if flow.failed_operation else ())]
    first_sizes = {scaling.shape(value)[0] for value in ends if value.shape} - {scaling.batch}
    for operation in flow.operations if first_sizes else ():
        if operation.name not in ("view", "reshape") or not isinstance(result := operation.result, Value):
            continue
        x = operation.inputs[0]
        sizes = requested_shape(operation)
        if not sizes or len(sizes) != 2 or sizes[0] != -1 or scaling.shape(x)[:1] != (scaling.batch,):
            continue
        whole_axes = {math.prod(x.shape[axis:]) for axis in range(1, len(x.shape) + 1)}
        if sizes[1] not in whole_axes and scaling.shape(result)[0] in first_sizes and len(x.shape) > 2:
            return operation
    return None


def _mixing_fault(view: Operation, describer: Describer) -> Fault:
    scene = TraceScene(describer, describer.rows.row_of.get(view), {})
    fault = per_example_fault(view.inputs[0], requested_shape(view) or (), scene)
    return replace(fault, message=f"{fault.message}, so the batch becomes {scene.size(view.result, 0)}")


def _untrainable(runs: Runs, describer: Describer) -> Iterator[Diagnostic]:
    operation = runs.untrainable.flow.failed_operation if runs.untrainable else None
    if runs.untrainable is None or operation is None:
        return
    row = next((row for row in describer.rows.rows if row.scope.path == operation.scope.path), None)
    scene = TraceScene(describer, row, {})
    if fault := find_fault(runs.untrainable.flow, scene):
        yield replace(_diagnostic(fault, scene, describer, operation.place, row), severity="warning")


def _unregistered(runs: Runs, describer: Describer) -> Iterator[Diagnostic]:
    strays = runs.main.recorder.unregistered
    if not strays:
        return
    wanted = set(strays)
    operation = next((each for each in runs.main.flow.operations if wanted.intersection(each.inputs)), None)
    if operation is not None:
        row = describer.rows.row_of.get(operation)
        size = count(sum(math.prod(value.shape) for value in strays), "parameter")
        message = f"forward uses {size} that the module does not hold, so they are not trained, saved or counted here"
        fault = Fault(
            "E_BINDING", message, help="keep layers in an nn.ModuleList or an nn.ModuleDict, not in a plain one"
        )
        warning = _diagnostic(fault, TraceScene(describer, row, {}), describer, operation.place, row)
        yield replace(warning, severity="warning")
