"""A transformers or timm checkpoint as a source. Its library makes the module, which is then watched like any other."""

from __future__ import annotations

import torch

from ...errors import HNDLError
from ...pretrained import checkpoint as checkpoints
from ...pretrained.backends.backend import Assembly
from ...pretrained.request import Request
from ...pretrained.sources import locations
from .running import Call, Pass
from .sides import Side, state_of, watched


def open_published(name: str, key: str) -> Side:
    request = Request(name, key=key)
    checkpoint = checkpoints.open_published(request, locations.locate(request))
    if checkpoint.source and checkpoint.source.extras.adapter:
        remedy = "merge it with peft's merge_and_unload(), and pass the module that this returns"
        raise HNDLError("E_WEIGHTS", f"{name} is an adapter for another checkpoint", help=remedy)
    architecture = checkpoint.description
    shape = (2, *(checkpoint.usual_sizes or ()))
    dtype = torch.int64 if architecture.takes_ids else torch.float32

    def watching(assembly: Assembly, prefix: str) -> Pass:
        def run(module: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> object:
            mask = torch.ones_like(inputs["x"]) if architecture.takes_ids else None
            return assembly.run(module, inputs["x"], mask, {})

        return Pass(assembly.model, [Call({"x": (shape, dtype)}, run)], lambda name: prefix + name)

    with checkpoint.working():
        route = (architecture.routes["logits"] or architecture.routes["features"])[0]
        whole = checkpoint.load(route, torch.float32)
        state = _stored(whole, "")
        passes = [watching(whole, "")]
        # A file may have tensors that its model with a head leaves out, as BERT's has a pooler.
        if route == "head":
            prefix = f"{whole.root}." if whole.root else ""
            outline = state_of(checkpoint.skeleton("base", torch.float32).model)
            if any(prefix + name not in state for name in outline.keys() - checkpoint.absent("base").keys()):
                base = checkpoint.load("base", torch.float32)
                state = _stored(base, prefix) | state
                passes.append(watching(base, prefix))
        return watched(name, state, passes)


def _stored(assembly: Assembly, prefix: str) -> dict[str, torch.Tensor]:
    """The tensors that come from the file. The library makes up any that it lacks."""
    state = state_of(assembly.model)
    return {prefix + name: tensor for name, tensor in state.items() if name not in assembly.absent}
