"""The training loop."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from ...errors import HNDLError
from ...isolation.python_generators import python_generators_kept
from ...isolation.randomness import own_randomness
from ...tracing.tensors import all_tensors
from ..example_inputs import read_inputs
from .batches import Batch, as_arguments, call, map_arrays
from .data import Data
from .faults import Examiner, batch_with_stray_labels, is_suspect, loss_failure, noted, watched_loss
from .machine import Machine
from .modes import held_in_eval, set_mode
from .progress import Progress
from .run import Run
from .scoring import Measured, Scoring
from .trunk_cache import Allowance, TrunkCache, cache_for


class _Averages:
    """Of the loss and the metrics over one pass through the data."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = collections.defaultdict(float)
        self._weights: dict[str, float] = collections.defaultdict(float)

    def add(self, measured: Measured) -> None:
        self._totals[measured.name] += measured.total if measured.weight else 0.0
        self._weights[measured.name] += measured.weight

    def over(self, machine: Machine) -> dict[str, float]:
        totals = machine.summed(list(self._totals.values()))
        weights = machine.summed(list(self._weights.values()))
        return {
            name: total / weight if weight else math.nan for name, total, weight in zip(self._totals, totals, weights)
        }


@dataclass(eq=False)
class Loop:
    run: Run
    model: nn.Module
    """The user's module, without any wrapper."""
    callable: nn.Module
    """The same, as the user compiled it."""
    train: Data
    validation: Data | None
    scoring: Scoring
    machine: Machine
    checks: bool
    allowance: Allowance | None
    """`None` if a frozen trunk is not to be stored."""
    caches: dict[Data, TrunkCache | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._examiner = Examiner(self.model, self.scoring)
        self._trainer = self.machine.for_training(self.callable)
        self._parameters = [parameter for group in self.run.optimizer.param_groups for parameter in group["params"]]
        self._held = held_in_eval(self.model)
        self._first_epoch = self.run.epochs
        self._is_first_step = True
        self._buffers: dict[str, torch.Tensor] = {}

    def epoch(self, progress: Progress) -> None:
        """Train for one epoch, validate, and add both to the history."""
        run = self.run
        number = run.epochs
        started = time.perf_counter() - run.seconds
        self._buffers = {name: buffer.clone() for name, buffer in self.model.named_buffers()}
        self._set_mode(is_training=True)
        averages = _Averages()
        steps = 0
        for steps, batch in enumerate(self.train.batches(number), 1):
            loss = self._step(batch, averages, f"epoch {number + 1}, batch {steps:,}")
            # Without a known length, the place only nears the epoch's end.
            position = number + min(steps / (self.train.length or steps + 10), 1)
            run._steps.append((position, loss))
            run.seconds = time.perf_counter() - started
            progress.step(position, loss)
        if not steps:
            raise _empty(self.train)
        self.train.length = steps

        self.machine.share_buffers(self.model)
        figures = averages.over(self.machine)
        if self.validation:
            figures |= {f"validation_{name}": value for name, value in self._validate(self.validation).items()}
        for name in dict.fromkeys([*run.history, *figures]):  # a run that goes on may measure other things
            run.history.setdefault(name, [math.nan] * number).append(figures.get(name, math.nan))
        run.seconds = time.perf_counter() - started
        if number > self._first_epoch:
            self._drop_idle_caches()

    def _set_mode(self, is_training: bool) -> None:
        set_mode(self.model, is_training=is_training, held=self._held)

    def _drop_idle_caches(self) -> None:
        """Data that gave no hit in its second epoch is augmented anew each time."""
        for cache in filter(None, self.caches.values()):
            if not cache.skipped_batches:
                cache.give_up()

    def _step(self, batch: Batch, averages: _Averages, where: str) -> float:
        optimizer = self.run.optimizer
        optimizer.zero_grad()
        if self._is_first_step:
            with self._buffers_kept_on_error():
                output, loss = self._first_step(batch)
            self._is_first_step = False
        else:
            output = self._forward(self._trainer, self.train, batch, where)
            loss = self._loss(output, batch, where)
        weight = self.scoring.weight(batch.target, batch.size)
        self.machine.backward(self._share_of(loss, weight))

        value = loss.item()
        if not math.isfinite(value) and weight:  # a mean over no labels is NaN too, but has a gradient of 0
            raise self._stopped(batch, where, f"the loss turned {value}")
        if not self.machine.scales_gradients and not self._gradients_are_finite():
            raise self._stopped(batch, where, "a gradient was not finite")
        averages.add(Measured("loss", value * weight, weight))
        with torch.no_grad():
            for measured in self.scoring.measure(output, batch.target, batch.size):
                averages.add(measured)
        self.machine.step(optimizer)
        return value

    def _share_of(self, loss: torch.Tensor, weight: float) -> torch.Tensor:
        """DDP averages the processes' gradients evenly, though their parts of a batch may differ in size."""
        if self.machine.processes == 1:
            return loss
        [whole] = self.machine.summed([weight])
        return loss * (weight * self.machine.processes / (whole or 1))

    def _gradients_are_finite(self) -> bool:
        gradients = [each.grad for each in self._parameters if each.grad is not None and not each.grad.is_sparse]
        if not gradients:
            return True
        # The norms are quick to take, but may overflow although each value is finite.
        if math.isfinite(torch.stack(torch._foreach_norm(gradients)).sum().item()):
            return True
        return all(gradient.isfinite().all() for gradient in gradients)

    def _stopped(self, batch: Batch, where: str, what: str) -> HNDLError:
        """A NaN has by now reached the running statistics, so those go back to the start of the epoch."""
        for name, buffer in self.model.named_buffers():
            if name in self._buffers and not buffer.isfinite().all():
                buffer.copy_(self._buffers[name])
        return self._examiner.not_finite_error(batch, where, what)

    def _validate(self, data: Data) -> dict[str, float]:
        self._set_mode(is_training=False)
        averages = _Averages()
        with torch.no_grad():
            for number, batch in enumerate(data.batches(0), 1):
                where = f"batch {number:,} of the validation data"
                output = self._forward(self.callable, data, batch, where)
                loss = self._loss(output, batch, where).item()
                weight = self.scoring.weight(batch.target, batch.size)
                if math.isnan(loss) and weight:
                    raise self._examiner.not_finite_error(batch, where, "the loss turned nan")
                averages.add(Measured("loss", loss * weight, weight))
                for measured in self.scoring.measure(output, batch.target, batch.size):
                    averages.add(measured)
        return averages.over(self.machine)

    def _forward(self, model: nn.Module, data: Data | None, batch: Batch, where: str) -> Any:
        try:
            cache = self._cache_for(data, batch)
            with self.machine.autocast():
                output = cache.run(model, batch) if cache else call(model, batch.inputs)
        except HNDLError as error:
            raise noted(error, where) from None
        except torch.OutOfMemoryError:
            raise
        except Exception:
            explained = self._examiner.forward_error(batch, where)
            if explained is None:
                raise
            raise explained from None
        return _widened(output)

    def _cache_for(self, data: Data | None, batch: Batch) -> TrunkCache | None:
        if data is None or self.allowance is None:
            return None
        if data not in self.caches:
            self.caches[data] = cache_for(self.model, batch, self.allowance)
        return self.caches[data]

    def _loss(self, output: Any, batch: Batch, where: str) -> torch.Tensor:
        try:
            return self.scoring.loss(output, batch.target)
        except HNDLError:
            raise
        except Exception as error:
            self._checked_loss(output, batch, where)
            raise loss_failure(error, output, batch.target, where) from error

    # ---- Before the first step changes anything

    def _first_step(self, batch: Batch) -> tuple[Any, torch.Tensor]:
        where = "the first batch"
        output = self._forward(self._trainer, self.train, batch, where)
        loss = self._checked_loss(output, batch, where, is_first=True)
        if not loss.requires_grad:
            remedy = "look for detach(), argmax() or no_grad on the way; probe() finds the place"
            raise HNDLError("E_TRAINING", "the loss does not depend on any parameter that trains", help=remedy)
        with torch.no_grad():
            list(self.scoring.measure(output, batch.target, batch.size))
        if self.validation:
            self._try_validation(self.validation)
        inputs = map_arrays(batch.inputs, lambda tensor: tensor.to("meta"))
        self.run._loss_name = self.scoring.name
        self.run._examples = read_inputs(self.model, *as_arguments(inputs))
        return output, loss

    def _checked_loss(self, output: Any, batch: Batch, where: str, is_first: bool = False) -> torch.Tensor:
        try:
            loss, trace = watched_loss(self.scoring, output, batch.target)
        except HNDLError:
            raise
        except Exception as error:
            raise loss_failure(error, output, batch.target, where) from error
        if loss is None:
            raise self._examiner.refused_loss(batch, where)
        if self.checks and any(map(is_suspect, trace.uses)):
            self._examiner.check_loss(batch, where)
        if not is_first:
            return loss
        self.scoring.learn_from(trace.uses, output, batch.target)
        for data in filter(None, [self.train, self.validation]):
            if stray := batch_with_stray_labels(data, batch, trace.uses):
                raise self._examiner.refused_loss(stray, f"the labels of {data.name}")
        return loss

    def _try_validation(self, data: Data) -> None:
        """Its first batch, so that a mistake there does not wait for the end of an epoch."""
        where = "the first batch of the validation data"
        self._set_mode(is_training=False)
        with own_randomness(), python_generators_kept(), torch.no_grad():
            for batch in itertools.islice(data.batches(0), 1):
                self._checked_loss(self._forward(self.callable, None, batch, where), batch, where)
                break
            else:
                raise _empty(data)
        self._set_mode(is_training=True)

    @contextlib.contextmanager
    def _buffers_kept_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            with torch.no_grad():
                for name, buffer in self.model.named_buffers():
                    if name in self._buffers and buffer.shape == self._buffers[name].shape:
                        buffer.copy_(self._buffers[name])
            raise


def _widened(output: Any) -> Any:
    """A loss in half precision is too coarse."""
    if not any(map(_is_half, all_tensors(output))):
        return output
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.float() if _is_half(tensor) else tensor, output)


def _is_half(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16)


def _empty(data: Data) -> HNDLError:
    remedy = "check the split, and that drop_last does not drop the only batch"
    return HNDLError("E_ARGUMENT", f"{data.name} has no examples", help=remedy)
