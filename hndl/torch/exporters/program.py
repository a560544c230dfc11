"""Trace a model with `torch.export`, with its free axes left free. Both exporters start from this."""

from __future__ import annotations

import contextlib
import io
import logging
import re
import threading
from collections.abc import Collection, Iterator, Mapping

import torch

from ...errors import HNDLError
from ...isolation.randomness import own_seeding
from ...isolation.silence import warnings_ignored
from ...plan import ResolvedPlan
from ...plan.to_graph import sizes_of
from ...shapes import names_in
from ...shapes.conditions import Conditions
from ...solver import Port
from ...text import listing
from ..freezing import in_eval_mode
from ..model import Model
from ..runtime.free_axes import batch_axes, format_sizes, free_axes
from .comparing import gist
from .decompositions import recurrent_layers_as_loops
from .sample_inputs import inputs_at

_EXPORTING = threading.RLock()
"""One export runs at a time. PyTorch's exporters change settings of the process and put them back, as `quiet` does."""

_SPECIALIZED_AXIS = re.compile(r"static shape .* inputs\['?(\w+)'?\]\.shape\[(\d)\]")
"""How PyTorch says that a layer needed the actual size of an input's axis."""


def check_pytorch(function: str) -> None:
    """Before 2.9 the tracer cannot leave a condition on free sizes to be checked at run time."""
    if torch.__version__ < "2.9":  # which compares as a version
        message = f"{function} needs PyTorch 2.9 or later, and this is {torch.__version__}"
        raise HNDLError("E_RUNTIME", message, help="pip install --upgrade torch, or use save or to_python_source")


def trace_program(model: Model, fixed: Mapping[str, int], example: Mapping[str, int]) -> torch.export.ExportedProgram:
    """Trace at the sizes `example`. The program takes other sizes too, except on the `fixed` axes."""
    ranges = Conditions(model.plan.requirements).ranges
    with_one_size = {name for name, axis in ranges.items() if axis.step(axis.nearest(1) + 1, 1) is None}
    free = [name for name in free_axes(model.plan) if name not in fixed and name not in with_one_size]
    dynamic_shapes = tuple(_dynamic_axes(port, free) for port in model.plan.inputs)
    try:
        with quiet(), recurrent_layers_as_loops():
            return torch.export.export(
                model,
                inputs_at(model, example),
                dynamic_shapes=dynamic_shapes,
                strict=False,
                prefer_deferred_runtime_asserts_over_guards=True,
            )
    except HNDLError:
        raise
    except Exception as error:
        raise _untraceable(error, model.plan, {name: example[name] for name in free}) from error


def _dynamic_axes(port: Port, free: Collection[str]) -> dict[int, object]:
    dynamic: dict[int, object] = {}
    for axis, size in enumerate(sizes_of(port.shape)):
        if any(name in free for name in names_in(size)):
            dynamic[axis] = torch.export.Dim.DYNAMIC
    return dynamic


def _untraceable(error: Exception, plan: ResolvedPlan, free: Mapping[str, int]) -> HNDLError:
    # PyTorch names an input by its position or by its name, depending on the release.
    ports = {str(position): port for position, port in enumerate(plan.inputs)}
    ports |= {port.name: port for port in plan.inputs}
    specialized: list[str] = []
    for port, axis in _SPECIALIZED_AXIS.findall(str(error)):
        specialized += names_in(sizes_of(ports[port].shape)[int(axis)])

    suspects = [name for name in free if name in specialized]
    suspects = suspects or [name for name in free if name not in batch_axes(plan)] or list(free)
    fix_them = f"fix the size: {sizes_argument({name: free[name] for name in suspects})}"
    if specialized:
        message = f"the model cannot be traced with {listing(suspects)} free, because a layer needs the actual number"
        return HNDLError("E_RUNTIME", message, help=fix_them)
    remedy = "replace the layer that looks at its tensors' values"
    if free:
        remedy = f"{fix_them}; or {remedy}"
    return HNDLError("E_RUNTIME", f"torch.export cannot trace the model ({gist(error)})", help=remedy)


def at_sizes(sizes: Mapping[str, int]) -> str:
    """For a message: `at B=2, H=32`."""
    return f"at {format_sizes(sizes) or 'its only size'}"


def sizes_argument(sizes: Mapping[str, int]) -> str:
    """For a remedy: `sizes={"B": 2}`."""
    items = ", ".join(f'"{name}": {size}' for name, size in sizes.items())
    return f"sizes={{{items}}}"


@contextlib.contextmanager
def exporting(model: Model) -> Iterator[None]:
    with _EXPORTING, in_eval_mode(model), own_seeding():
        yield


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The exporters print whole graphs, and warn of their own internals. What matters comes as an exception."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings_ignored(), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous)
