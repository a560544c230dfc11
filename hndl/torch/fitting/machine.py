"""Where a step runs. One device in full precision needs only PyTorch; the rest is Lightning Fabric's work."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from ...errors import HNDLError
from ...values import brief
from ..model import Model
from ..state.construct import dtype_text
from ..state.devices import DeviceLike, choose_device

_Value = TypeVar("_Value")
_PRECISIONS = {"bfloat16": "bf16-mixed", "float16": "16-mixed"}


class Machine:
    """One process on one device."""

    rank = 0
    processes = 1
    scales_gradients = False
    """Whether an infinite gradient is in order, since the step is then skipped and the scale lowered."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def for_training(self, model: nn.Module) -> nn.Module:
        return model

    def autocast(self) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def backward(self, loss: torch.Tensor) -> None:
        loss.backward()

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        optimizer.step()

    def as_on_the_first(self, value: _Value) -> _Value:
        """The value that the first process has."""
        return value

    def summed(self, numbers: Sequence[float]) -> list[float]:
        """Over all processes."""
        return list(numbers)

    def share_buffers(self, model: nn.Module) -> None:
        """Give every process the first one's running statistics."""


class _Fabric(Machine):
    """It uses Fabric's strategy, and not its module wrapper, which would round the inputs to half precision."""

    def __init__(self, device: torch.device, precision: str | None, processes: int) -> None:
        fabric = _make_fabric(device, precision, processes)
        super().__init__(fabric.device)
        self._fabric = fabric
        self.processes = processes
        self.rank = distributed.get_rank() if processes > 1 else 0
        self.scales_gradients = precision == "16-mixed"

    def for_training(self, model: nn.Module) -> nn.Module:
        return self._fabric.strategy.setup_module(model)

    def autocast(self) -> AbstractContextManager[object]:
        return self._fabric.autocast()

    def backward(self, loss: torch.Tensor) -> None:
        self._fabric.strategy.backward(loss, None)

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        self._fabric.strategy.optimizer_step(optimizer)

    def as_on_the_first(self, value: _Value) -> _Value:
        return self._fabric.strategy.broadcast(value)

    def summed(self, numbers: Sequence[float]) -> list[float]:
        if self.processes == 1:
            return list(numbers)
        tensor = torch.tensor(numbers, dtype=torch.float64, device=self.device)
        return self._fabric.strategy.all_reduce(tensor, reduce_op="sum").tolist()

    def share_buffers(self, model: nn.Module) -> None:
        for buffer in model.buffers() if self.processes > 1 else ():
            distributed.broadcast(buffer, 0)


def choose_machine(model: nn.Module, device: DeviceLike, autocast: object) -> Machine:
    """Without a `device`, the model stays where it is."""
    own = _device_of(model)
    if own.type == "meta":
        remedy = "build it on the CPU or a GPU, or call hndl.torch.materialize on it"
        raise HNDLError("E_RUNTIME", "a model on the meta device has no weights to train", help=remedy)
    chosen = own if device is None else choose_device(device)
    precision = _precision(autocast, chosen)
    processes = _processes()
    if precision is None and processes == 1:
        return Machine(chosen)
    return _Fabric(chosen, precision, processes)


def _device_of(model: nn.Module) -> torch.device:
    if isinstance(model, Model):
        return model.device
    return next(itertools.chain(model.parameters(), model.buffers()), torch.empty(0)).device


def _precision(autocast: object, device: torch.device) -> str | None:
    if autocast is None or autocast is False:
        return None
    name = dtype_text(autocast) if isinstance(autocast, torch.dtype) else autocast
    if not isinstance(name, str) or name not in _PRECISIONS:
        raise HNDLError("E_ARGUMENT", f"autocast cannot be {brief(autocast)}", help='write "bfloat16" or "float16"')
    if name == "float16" and device.type == "cpu":
        raise HNDLError("E_ARGUMENT", "training in float16 needs a GPU", help='on the CPU, write autocast="bfloat16"')
    return _PRECISIONS[name]


def _processes() -> int:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size()
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1  # as torchrun sets them


def _make_fabric(device: torch.device, precision: str | None, processes: int) -> Any:
    try:
        from lightning.fabric import Fabric
    except ModuleNotFoundError as error:
        message = f"mixed precision and several processes need {error.name}, which is not installed"
        raise HNDLError("E_RUNTIME", message, help='in a clone of HNDL, run: pip install ".[fit]"') from None
    options: dict[str, Any] = {"devices": [device.index] if device.type == "cuda" else 1}
    if processes > 1:
        options = _for_several_processes(processes)

    # Fabric announces its settings, which a notebook shows in red. Importing Lightning gives it this logger.
    announcer = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    announcer.addFilter(_is_a_warning)
    try:
        fabric = Fabric(accelerator=device.type, precision=precision, **options)
        fabric.strategy.setup_environment()
    finally:
        announcer.removeFilter(_is_a_warning)
    return fabric


def _is_a_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING


def _for_several_processes(processes: int) -> dict[str, Any]:
    from lightning.fabric.plugins.environments import TorchElasticEnvironment
    from lightning.fabric.strategies import DDPStrategy

    class Started(TorchElasticEnvironment):
        """The processes exist, whether torchrun started them or the user's own code did."""

        def world_size(self) -> int:
            return processes

        def global_rank(self) -> int:
            return distributed.get_rank() if distributed.is_initialized() else super().global_rank()

        def local_rank(self) -> int:
            return int(os.environ.get("LOCAL_RANK", self.global_rank()))

    here = int(os.environ.get("LOCAL_WORLD_SIZE", processes))
    strategy = DDPStrategy(cluster_environment=Started(), find_unused_parameters=True)
    return {"strategy": strategy, "devices": here, "num_nodes": processes // here}
