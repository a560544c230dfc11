"""What an exported file gets a copy of, to read a checkpoint's weights and to run its module."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..tracing.taps import Taps
from .backends.loaders import cast, convert_timm, create_timm, load_transformers, needs_converting, unfilled
from .padding import move_back, to_front


def hub_weights(repo: str, revision: str, files: Sequence[str]) -> dict[str, torch.Tensor]:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    paths = [hf_hub_download(repo, name, revision=revision) for name in files]
    return {name: tensor.clone() for path in paths for name, tensor in load_file(path).items()}


def lost_weights(source: str) -> dict[str, torch.Tensor]:
    problem = f"{source} could not be read when this file was exported"
    raise ValueError(f"{problem}; pass pretrained=False, and load a state dict")


def file_weights(digests: Mapping[str, str]) -> dict[str, torch.Tensor]:
    """The tensors of files, each of which must have its SHA-256. Nothing in them is executed."""
    weights = {}
    for path, digest in digests.items():
        data = Path(path).expanduser().read_bytes()
        if hashlib.sha256(data).hexdigest() != digest:
            raise ValueError(f"{path} is not the file that the network was designed with; put that file back")
        if path.endswith(".safetensors"):
            from safetensors.torch import load

            weights.update(load(data))
        else:
            weights.update(torch.load(io.BytesIO(data), map_location="cpu", weights_only=True))
    return weights


def insist_on_weights(missing: Iterable[str], unused: Sequence[str]) -> None:
    """A tensor that the checkpoint lacks would be random, so it must be one that the output does not depend on."""
    unused_prefixes = tuple(f"{path}." for path in unused)
    needed = sorted(name for name in missing if not f"{name}.".startswith(unused_prefixes))
    if needed:
        raise ValueError(f"the checkpoint has no weights for {', '.join(needed[:5])}")


def transformers_model(
    class_name: str,
    config: Mapping[str, Any],
    weights: dict[str, torch.Tensor] | None,
    dtype: torch.dtype,
    dropped: Sequence[str] = (),
    unused: Sequence[str] = (),
) -> nn.Module:
    import transformers

    cls = getattr(transformers, class_name)
    settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(json.loads(json.dumps(config)))
    # Even random weights go through from_pretrained, which keeps some modules in float32.
    stored = cls(settings).state_dict() if weights is None else weights
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # its report would list the heads that are left out on purpose
    try:
        model, report = load_transformers(cls, settings, stored, dtype)
    finally:
        transformers.logging.set_verbosity(verbosity)
    for name in dropped:
        delattr(model, name)
    if weights is not None:
        absent = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
        state = model.state_dict()
        insist_on_weights((name for name in absent & state.keys() if state[name].is_floating_point()), unused)
    return model


def timm_model(
    config: Mapping[str, Any],
    weights: dict[str, torch.Tensor] | None,
    dtype: torch.dtype,
    unused: Sequence[str] = (),
    **options: Any,
) -> nn.Module:
    create = functools.partial(create_timm, config, **options)
    model = create()
    if weights is None:
        return cast(model, dtype)
    shapes = {name: tensor.shape for name, tensor in weights.items()}
    missing = unfilled(model, shapes)
    converted = None
    if needs_converting(model, shapes):
        with contextlib.suppress(Exception):  # timm has no conversion for this layout
            converted, missing = convert_timm(create, weights)
    insist_on_weights(missing, unused)
    if converted is not None:
        return cast(converted, dtype)
    model.load_state_dict({name: tensor for name, tensor in weights.items() if name not in missing}, strict=False)
    return cast(model, dtype)


def provided_model(
    build: Callable[[], nn.Module], weights: dict[str, torch.Tensor] | None, dtype: torch.dtype
) -> nn.Module:
    model = cast(build(), torch.float32)
    if weights is not None:
        model.load_state_dict(weights)
    return cast(model, dtype)


class Pretrained(nn.Module):
    """A checkpoint's module, frozen. It returns one `output` of `run`."""

    precision: torch.Tensor

    def __init__(
        self,
        model: nn.Module,
        run: Callable[..., Any],
        dtype: torch.dtype,
        output: str = "",
        padding: Callable[..., list[torch.Tensor]] | None = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.run = run
        self.output = output
        self.padding = padding
        self.returns_tuple = False
        # Follows casts of the model, whose own parameters may be of mixed dtypes.
        self.register_buffer("precision", torch.zeros((), dtype=dtype), persistent=False)
        self.requires_grad_(False).eval()

    def results(self, x: torch.Tensor, mask: torch.Tensor | None) -> list[torch.Tensor]:
        return [self.run(self.model, x, mask)[self.output]]

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor | tuple[torch.Tensor, ...]:
        results = self.padding(self.results, x, mask) if self.padding else self.results(x, None)
        results = in_precision(results, self.precision.dtype)
        return tuple(results) if self.returns_tuple else results[0]


class Tapped(Pretrained):
    """It returns the result of one `layer`, or a tuple for several `layers`, and stops after the last.

    They are paths from the submodule `root`.
    """

    def __init__(self, *args: Any, layer: str = "", layers: Sequence[str] = (), root: str = "", **options: Any) -> None:
        super().__init__(*args, **options)
        self.taps = Taps(self.model.get_submodule(root), layers or [layer])
        self.returns_tuple = bool(layers)

    def results(self, x: torch.Tensor, mask: torch.Tensor | None) -> list[torch.Tensor]:
        return self.taps.collect(self.run, self.model, x, mask)


class PaddingLast:
    """Checkpoints expect padding at the end, so the real tokens go to the front, and their results come back."""

    def __init__(self, pad_id: int, token_axes: Sequence[Sequence[int]]) -> None:
        self.pad_id = pad_id
        self.token_axes = token_axes

    def __call__(self, run: Callable[..., Any], ids: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        ids, real, places = to_front(ids, mask, self.pad_id)
        results = zip(run(ids, real), self.token_axes, strict=True)
        return [move_back(result, places, axes) for result, axes in results]


def in_precision(results: list[torch.Tensor], dtype: torch.dtype) -> list[torch.Tensor]:
    """Some models return float32 whatever they compute in."""
    if dtype == torch.float32:
        return results
    return [result.to(dtype) if result.dtype == torch.float32 else result for result in results]
