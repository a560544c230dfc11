"""Simulate one step of training or one pass of inference, and count what it holds."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

from ...errors import HNDLError
from ...isolation.python_generators import python_generators_kept
from ...isolation.randomness import own_seeding
from ...isolation.silence import warnings_ignored
from ...text import shorten
from ...tracing.allocations import AllocationCounter
from ...tracing.cuda_kernels import LikeCuda
from ...tracing.meta import CPU
from ...tracing.places import is_library_file
from ...tracing.simulation import Simulation
from ...tracing.tensors import all_tensors
from .settings import Settings

_READS_VALUES = ("DataDependent", "DynamicOutputShape", "GuardOnDataDependent")
"""The names of PyTorch's exceptions for an operation that cannot run on fake tensors start with one of these."""

_ONE_EXAMPLE = "batch normalization cannot train on one example"


class Subject(NamedTuple):
    """A copy of a module with tensors of a simulation's, and the arguments to call it with."""

    module: nn.Module
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


class Usage(NamedTuple):
    """The bytes of one step. `Memory` says what each is."""

    peak: int
    weights: int
    gradients: int
    optimizer: int
    activations: int


def simulate_step(make_subject: Callable[[Simulation], Subject], settings: Settings) -> Usage:
    """The user's module and every random generator stay as they are."""
    counter = AllocationCounter(settings.device)
    with own_seeding(seed=0), python_generators_kept(), warnings_ignored(), torch.inference_mode(False):
        subject = make_subject(counter)
        weights = counter.count([*subject.module.parameters(), *subject.module.buffers()])
        counter.count(all_tensors((subject.args, subject.kwargs)))
        with _explained(), counter:
            if settings.make_optimizer:
                return _train(subject, settings, counter, weights)
            subject.module.eval()
            with torch.no_grad(), _kernels(settings), _autocast(settings):
                subject.module(*subject.args, **subject.kwargs)
    return Usage(peak=counter.peak, weights=weights, gradients=0, optimizer=0, activations=counter.peak - weights)


def _train(subject: Subject, settings: Settings, counter: AllocationCounter, weights: int) -> Usage:
    module = subject.module
    if not module.training:  # otherwise, parts that the user has put in eval mode stay so
        module.train()
    trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
    with torch.enable_grad(), _kernels(settings):
        with _autocast(settings):
            outputs = module(*subject.args, **subject.kwargs)
            activations = counter.peak - weights
            loss = _stand_in_loss(outputs)
        del outputs
        if loss is not None and trainable:
            # Only these: the module may also reach real parameters, which must not get fake gradients.
            torch.autograd.backward(loss, inputs=trainable)
        del loss
    passes = counter.restart_peak()
    gradients = counter.size_of(parameter.grad for parameter in trainable if parameter.grad is not None)

    # The first step makes the optimizer's state, which the passes of every later step have beside them.
    before = counter.held
    optimizer = _optimizer(trainable, settings) if trainable else None
    if optimizer:
        optimizer.step()
    state = counter.held - before
    peak = max(passes + state, counter.peak)
    return Usage(peak=peak, weights=weights, gradients=gradients, optimizer=state, activations=activations)


def _stand_in_loss(outputs: object) -> torch.Tensor | None:
    """Cross-entropy over each output's last axis. Like a squared error, it takes three times the output at most."""
    losses = []
    for output in all_tensors(outputs):
        if not output.requires_grad:
            continue
        if output.is_complex():
            output = torch.view_as_real(output)
        if output.dim() < 2 or not output.numel():
            losses.append(output.sum())
        else:
            rows = output.flatten(0, -2)
            losses.append(F.cross_entropy(rows, rows.new_zeros((), dtype=torch.int64).expand(len(rows))))
    return sum(losses[1:], losses[0]) if losses else None


def _optimizer(parameters: list[nn.Parameter], settings: Settings) -> torch.optim.Optimizer:
    assert settings.make_optimizer
    optimizer = settings.make_optimizer(parameters)
    if not isinstance(optimizer, torch.optim.Optimizer):
        message = f"what was passed as the optimizer makes a {type(optimizer).__name__}"
        raise HNDLError("E_ARGUMENT", message, help="pass a class such as torch.optim.RMSprop")
    for group in optimizer.param_groups:
        # On CUDA, PyTorch's optimizers update all parameters at once by default, which takes more memory.
        if settings.device == "cuda" and group.get("foreach", False) is None and not group.get("fused"):
            group["foreach"] = not isinstance(optimizer, torch.optim.Adafactor)
    return optimizer


def _kernels(settings: Settings) -> contextlib.AbstractContextManager[object]:
    return LikeCuda() if settings.device == "cuda" else contextlib.nullcontext()


def _autocast(settings: Settings) -> contextlib.AbstractContextManager[object]:
    return torch.autocast(CPU.type, settings.autocast, enabled=settings.autocast is not None)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except HNDLError:
        raise
    except Exception as error:
        notes = [*getattr(error, "__notes__", ()), *_users_line(error)]  # a model's note names the node and its line
        if type(error).__name__.startswith(_READS_VALUES):
            cause = "the code reads the values of a tensor, and an estimate has none"
            remedy = "measure a real step instead, with torch.cuda.max_memory_allocated or torch.profiler"
        else:
            first_line = str(error).strip().partition("\n")[0]
            cause = f"a step without values fails with {type(error).__name__}: {shorten(first_line, 200)}"
            remedy = "see whether a real step runs with these sizes and settings; if it does, measure that instead"
            if "more than 1 value per channel" in first_line:
                cause = _ONE_EXAMPLE
                remedy = "give a larger batch, as in memory(B=32)"
        raise HNDLError("E_RUNTIME", f"memory cannot be estimated: {cause}", notes=tuple(notes), help=remedy) from error


def needs_several_examples(error: HNDLError) -> bool:
    """Whether a step failed only because its batch was 1."""
    return error.message.endswith(_ONE_EXAMPLE)


def _users_line(error: Exception) -> list[str]:
    frames = traceback.extract_tb(error.__traceback__)
    for frame in reversed(frames):
        is_ours = is_library_file(frame.filename) or frame.filename.startswith("<hndl")
        if not is_ours and frame.filename != contextlib.__file__:
            return [f"at {frame.filename}:{frame.lineno}: {frame.line or frame.name}"]
    return []
