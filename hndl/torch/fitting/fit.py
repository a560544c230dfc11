"""`fit`: check the arguments, and set a run going."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...errors import HNDLError
from ...plan import ResolvedPlan
from ...render import numbers as written
from ...text import did_you_mean
from ...tracing.wrappers import inside_wrappers
from ...values import brief
from ..example_inputs import check_module
from ..freezing import modes_restored
from ..state.devices import DeviceLike
from .batches import BatchMaker
from .data import Batching, read_data
from .loop import Loop
from .machine import choose_machine
from .modes import has_training_batch_norm, held_in_eval, set_mode
from .progress import progress_for
from .run import Run
from .scores import Score
from .scoring import Scoring
from .trunk_cache import Allowance

_LEARNING_RATE = 1e-3
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": torch.optim.SGD,
    "momentum": functools.partial(torch.optim.SGD, momentum=0.9),
}


def fit(
    model: nn.Module,
    train: Any,
    validation: Any = None,
    *,
    loss: str | Score | Mapping[str, str | Score],
    epochs: int = 1,
    batch_size: int = 64,
    lr: float | None = None,
    metrics: str | Sequence[str | Score] | Mapping[str, str | Score] = (),
    optimizer: str | torch.optim.Optimizer | None = None,
    shuffle: bool = True,
    resume: Run | None = None,
    device: DeviceLike = None,
    autocast: str | torch.dtype | None = None,
    cache_limit: int = 2**30,
    check: bool = True,
    progress: bool = True,
) -> Run:
    """Train any module, to see whether it learns. The order of the examples comes from `torch.manual_seed`.

    >>> x = torch.randn(256, 4)
    >>> run = fit(nn.Linear(4, 2), (x, x[:, 0] > 0), loss="cross_entropy", epochs=5, lr=0.1, progress=False)
    >>> run.history["loss"][-1] < run.history["loss"][0]
    True

    Args:
        model: It is trained in place. Its modes end as they began.
        train: `(inputs, targets)` as tensors or arrays, a `Dataset` or a `DataLoader`. Several inputs or targets are a
            tuple or a dict.
        validation: The same, to be scored after each epoch.
        loss: A name such as `"cross_entropy"` or `"mse"`, a function of the output and the target that gives the
            batch's mean, or a dict of those by output.
        epochs: How many to add.
        batch_size: A `DataLoader` keeps its own.
        lr: 0.001, unless a run or an optimizer that is passed has its own.
        metrics: `"accuracy"`, the name of a loss, or functions. A dict names them.
        optimizer: `"adamw"`, which is the default, `"adam"`, `"sgd"`, `"momentum"`, or one that you have made.
        shuffle: Whether each epoch has a new order. A `DataLoader` keeps its own.
        resume: A run of this model to go on from, with its optimizer and its history.
        device: Where to move the model. By default it stays where it is.
        autocast: `"bfloat16"` or `"float16"`, for mixed precision.
        cache_limit: The most bytes in which to store a frozen trunk's results, so that it runs only once. 0 is none.
        check: Whether to refuse a loss that runs but is probably a mistake, such as cross-entropy after a softmax.
        progress: Whether to show live curves in a notebook, or else a progress bar.

    Raises:
        HNDLError: Before any weight changes, if the first batch does not fit; or when the loss turns NaN. The error's
            `run` then has the history so far.
    """
    if isinstance(model, ResolvedPlan):
        raise HNDLError("E_ARGUMENT", "a plan has no weights to train", help="pass hndl.torch.build(plan)")
    given = check_module(model, "fit")
    model = inside_wrappers(given)
    _check_numbers(epochs=epochs, batch_size=batch_size, lr=lr, cache_limit=cache_limit)
    _check_resume(resume, model, optimizer)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        remedy = "unfreeze a layer with trainable=True or requires_grad_(), or add a head"
        raise HNDLError("E_TRAINING", "the model has no parameter that trains", help=remedy)
    scoring = Scoring(loss, metrics)
    machine = choose_machine(model, device, autocast)

    with modes_restored(model), torch.inference_mode(False), torch.enable_grad():
        set_mode(model, is_training=True, held=held_in_eval(model))
        batching = Batching(int(batch_size), False, machine, BatchMaker(model, machine.device))
        for_training = replace(batching, shuffles=shuffle, needs_pairs=has_training_batch_norm(model))
        train_data = read_data(train, "the training data", for_training)
        validation_data = None if validation is None else read_data(validation, "the validation data", batching)
        for module in (model, *scoring.modules()):
            module.to(machine.device)
        run = _start(model, resume, optimizer, lr)

        # Skipping calls would make a compiled model compile again, and a process sees other examples in each epoch.
        can_cache = cache_limit and epochs > 1 and given is model and machine.processes == 1
        is_compiled = "_orig_mod" in given._modules
        loop = Loop(
            run=run,
            model=model,
            callable=given if is_compiled else model,
            train=train_data,
            validation=validation_data,
            scoring=scoring,
            machine=machine,
            checks=check,
            allowance=Allowance(int(cache_limit)) if can_cache else None,
        )
        _go(loop, epochs, progress, cache_limit)
    return run


def _go(loop: Loop, epochs: int, shows_progress: bool, cache_limit: int) -> None:
    run = loop.run
    progress = progress_for(run, run.epochs + epochs, shows_progress and loop.machine.rank == 0)
    state = "stopped"
    try:
        for _ in range(epochs):
            loop.epoch(progress)
        state = ""
    except KeyboardInterrupt:
        run.interrupted = True
        state = "interrupted"
    except HNDLError as error:
        vars(error)["run"] = run
        raise error.with_traceback(None) from error.__cause__  # the loop's frames would only bury the message
    finally:
        run.optimizer.zero_grad()  # the gradients are as large as the weights
        run.notes = tuple(_notes(loop, cache_limit))
        progress.close(state)


def _notes(loop: Loop, cache_limit: int) -> Iterator[str]:
    stored = {data: cache.bytes for data, cache in loop.caches.items() if cache and cache.skipped_batches}
    if any(stored.values()):
        examples = "example" if loop.train in stored else "example of the validation data"
        size = written.size(sum(stored.values()))
        yield f"The frozen trunk ran once for each {examples}, and its results took {size}."
    held = {id(parameter) for group in loop.run.optimizer.param_groups for parameter in group["params"]}
    own = [parameter for module in loop.scoring.modules() for parameter in module.parameters()]
    if any(parameter.requires_grad and id(parameter) not in held for parameter in own):
        yield "The loss has parameters that did not train. To train them, pass an optimizer that holds them."
    if loop.allowance and loop.allowance.is_exceeded:
        limit = written.size(int(cache_limit))
        yield f"The frozen trunk ran in every epoch, since its results take more than the cache_limit of {limit}."


def _start(model: nn.Module, resume: Run | None, optimizer: object, lr: float | None) -> Run:
    """A run that goes on is a new one, so that the earlier one keeps its history."""
    if resume is None:
        run = Run(model, _optimizer(optimizer, model))
    else:
        history = {name: list(values) for name, values in resume.history.items()}
        steps = [(position, loss) for position, loss in resume._steps if position <= resume.epochs]
        run = Run(model, resume.optimizer, history, resume.seconds, _steps=steps)
        run.optimizer.load_state_dict(run.optimizer.state_dict())  # this moves its state to the model's device
    if lr is not None:
        for group in run.optimizer.param_groups:
            group["lr"] = lr
    return run


def _optimizer(given: object, model: nn.Module) -> torch.optim.Optimizer:
    if isinstance(given, torch.optim.LBFGS):
        raise HNDLError("E_ARGUMENT", "LBFGS runs each batch several times", help="write a loop of your own for it")
    if isinstance(given, torch.optim.Optimizer):
        own = {id(parameter) for parameter in model.parameters()}
        if not any(id(parameter) in own for group in given.param_groups for parameter in group["params"]):
            remedy = "make it again from model.parameters(); running a cell again makes a new model"
            raise HNDLError("E_ARGUMENT", "the optimizer holds none of this model's parameters", help=remedy)
        return given
    name = "adamw" if given is None else given.lower() if isinstance(given, str) else ""
    if name not in _OPTIMIZERS:
        remedy = did_you_mean(name, _OPTIMIZERS, "names") if name else "make one from model.parameters(), and pass that"
        raise HNDLError("E_ARGUMENT", f"the optimizer cannot be {brief(given)}", help=remedy)
    return _OPTIMIZERS[name](model.parameters(), lr=_LEARNING_RATE)


def _check_resume(resume: object, model: nn.Module, optimizer: object) -> None:
    if resume is None:
        return
    if not isinstance(resume, Run):
        raise HNDLError("E_ARGUMENT", f"resume cannot be {brief(resume)}", help="pass what an earlier fit returned")
    if resume.model is not model:
        remedy = "pass run.model, or leave resume out to start afresh from this model's weights"
        raise HNDLError("E_ARGUMENT", "the run to go on from is that of another model", help=remedy)
    if optimizer is not None and optimizer is not resume.optimizer:
        raise HNDLError("E_ARGUMENT", "a run goes on with its own optimizer", help="leave out optimizer or resume")


def _check_numbers(*, epochs: object, batch_size: object, lr: object, cache_limit: object) -> None:
    for name, value in (("epochs", epochs), ("batch_size", batch_size)):
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
            raise HNDLError("E_ARGUMENT", f"{name} cannot be {brief(value)}", help="it is a whole number, 1 or more")
    for name, value in (("lr", 0 if lr is None else lr), ("cache_limit", cache_limit)):
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
            raise HNDLError("E_ARGUMENT", f"{name} cannot be {brief(value)}", help="it is a number, 0 or more")
