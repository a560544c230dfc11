"""Turn what the user passes as a batch into the model's named inputs."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from ...errors import HNDLError
from ...text import count, listing
from .subject import Subject


def named_inputs(subject: Subject, batch: object) -> dict[str, torch.Tensor]:
    """Copies of the batch's tensors, on the model's device."""
    names = [port.name for port in subject.description.inputs]
    if isinstance(batch, Mapping):
        if missing := [name for name in names if name not in batch]:
            message = f"the batch has no {listing(missing)}"
            raise HNDLError("E_ARGUMENT", message, help=f"the inputs are {listing(names)}")
        batch = [batch[name] for name in names]
    tensors = batch if isinstance(batch, tuple | list) else [batch]
    if len(tensors) != len(names):
        message = f"the batch holds {count(len(tensors), 'item')}, but the model takes {listing(names)}"
        remedy = "pass the inputs alone; labels go in the loss: loss=lambda out: F.cross_entropy(out, labels)"
        raise HNDLError("E_ARGUMENT", message, help=remedy)
    inputs = {}
    for name, tensor in zip(names, tensors):
        if not isinstance(tensor, torch.Tensor):
            remedy = "use torch.as_tensor, or hndl.torch.preprocess for texts and images"
            raise HNDLError("E_ARGUMENT", f"{name} is a {type(tensor).__name__}, not a tensor", help=remedy)
        if not tensor.numel():
            message = f"{name} is {list(tensor.shape)}, which holds no values"
            raise HNDLError("E_ARGUMENT", message, help="pass at least one example")
        inputs[name] = tensor.detach().to(subject.device, copy=True)
    return inputs
