"""How long each node takes."""

from __future__ import annotations

import contextlib
import time

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ...description import NodeInfo
from .hooks import node_hooks, output_ids
from .subject import Subject
from .wiring import Wiring

_PASSES = 4
_ENOUGH_SECONDS = 0.5


def time_nodes(subject: Subject, graph: Wiring, inputs: dict[str, torch.Tensor]) -> dict[str, float]:
    """The best of a few passes, which are warm and take no other readings. Call it under `own_randomness`.

    That mode makes every operation slower, by more than a small layer takes. So the first pass notes the built-in
    nodes that draw nothing, and later passes run those without it.
    """
    device = subject.device
    backend = getattr(torch, device.type, None)
    wait = getattr(backend, "synchronize", lambda: None)
    custom = {step.node.id for step in graph.steps if step.is_custom}
    draws_nothing: set[str] = set()
    states: dict[str, torch.Tensor] = {}
    started: dict[str, float] = {}
    seconds: dict[str, float] = {}
    suspension = contextlib.ExitStack()

    def random_state() -> torch.Tensor:
        own = [backend.get_rng_state(device)] if backend and hasattr(backend, "get_rng_state") else []
        return torch.cat([torch.get_rng_state(), *own])

    def before(node: NodeInfo) -> None:
        if node.id in draws_nothing:
            suspension.enter_context(_disable_current_modes())
        else:
            states[node.id] = random_state()
        wait()
        started[node.id] = time.perf_counter()

    def after(node: NodeInfo, result: object) -> None:
        wait()
        taken = time.perf_counter() - started[node.id]
        suspension.close()
        at = output_ids(node)[0]
        seconds[at] = min(taken, seconds.get(at, taken))
        if node.id not in custom and node.id not in draws_nothing and random_state().equal(states[node.id]):
            draws_nothing.add(node.id)

    with node_hooks(subject, after, before), torch.cuda.device(device if device.type == "cuda" else -1), suspension:
        for _ in range(_PASSES):
            if sum(seconds.values()) < _ENOUGH_SECONDS:
                subject.module(**inputs)
    return seconds
