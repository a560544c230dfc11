"""Match each of a model's outputs with its target."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ...errors import HNDLError
from ...text import count, listing


class Pair(NamedTuple):
    """An output with its target. `name` is empty if there is only one."""

    name: str
    output: torch.Tensor
    target: torch.Tensor


def pairs_of(output: Any, target: Any, names: list[str] | None = None) -> list[Pair]:
    """Dicts go together by their keys, and tuples by position. `names` are the outputs that are wanted."""
    if isinstance(output, torch.Tensor) and isinstance(target, torch.Tensor) and names is None:
        return [Pair("", output, target)]
    outputs = by_name(output)
    if names is None and isinstance(target, torch.Tensor) and "logits" in outputs:  # as transformers' models have it
        return [Pair("", outputs["logits"], target)]
    if isinstance(target, Mapping):
        targets = dict(target)
    elif isinstance(target, tuple) and len(target) == len(names or outputs):
        targets = dict(zip(names or outputs, target))
    else:
        targets = dict.fromkeys(names or (), target)
    names = names or list(targets)
    unpaired = [name for name in names if not all(torch.is_tensor(side.get(name)) for side in (outputs, targets))]
    if unpaired or not names:
        problem = f"{listing(unpaired)} lacks an output or a target" if unpaired else "the targets do not match that"
        message = f"the model gives {count(len(outputs), 'output')}, {listing(list(outputs), most=6)}, but {problem}"
        remedy = "give the targets as a dict by those names, or a loss that is a function of the output and the target"
        raise HNDLError("E_ARGUMENT", message, help=remedy)
    return [Pair(name, outputs[name], targets[name]) for name in names]


def by_name(output: Any) -> dict[str, Any]:
    if isinstance(output, Mapping):
        return dict(output)
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", None) or (f"out{place}" for place in range(len(output))), output))
    return {"out": output}
