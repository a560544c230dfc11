"""What an exported file gets a copy of, to read a checkpoint's weights and to run its module."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..tracing.taps import Taps
from .backends.adapters import attach_adapter
from .backends.loaders import (
    cast,
    convert_timm,
    create_timm,
    load_transformers,
    needs_converting,
    timm_names,
    transformers_config,
    unfilled,
)
from .padding import run_with_padding_last
from .state_dicts.unpickling import contents_of, fill, joined


def hub_weights(repo: str, revision: str, files: Sequence[str]) -> Any:
    """What these files of a repository hold. Nothing in them is executed."""
    from huggingface_hub import hf_hub_download

    paths = [Path(hf_hub_download(repo, name, revision=revision)) for name in files]
    return joined([contents_of(path.read_bytes()) for path in paths])


def lost_weights(source: str) -> dict[str, torch.Tensor]:
    problem = f"{source} could not be read when this file was exported"
    raise ValueError(f"{problem}; pass pretrained=False, and load a state dict")


def file_weights(digests: Mapping[str, str]) -> Any:
    """What these files hold, each of which must have its SHA-256. Nothing in them is executed."""
    shards = []
    for path, digest in digests.items():
        data = Path(path).expanduser().read_bytes()
        if hashlib.sha256(data).hexdigest() != digest:
            raise ValueError(f"{path} is not the file that the network was designed with; put that file back")
        shards.append(contents_of(data))
    return joined(shards)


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
    unused: Sequence[str] = (),
    **options: Any,
) -> nn.Module:
    import transformers

    cls = getattr(transformers, class_name)
    settings = transformers_config(config, options)
    # Even random weights go through from_pretrained, which keeps some modules in float32.
    stored = cls(settings).state_dict() if weights is None else weights
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # its report would list the heads that are left out on purpose
    try:
        model, report = load_transformers(cls, settings, stored, dtype)
    finally:
        transformers.logging.set_verbosity(verbosity)
    if weights is not None:
        absent = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
        state = model.state_dict()
        insist_on_weights((name for name in absent & state.keys() if state[name].is_floating_point()), unused)
    return model


def without_parts(model: nn.Module, names: Sequence[str]) -> nn.Module:
    """Drop the towers or the decoder that are not run."""
    for name in names:
        delattr(model, name)
    return model


def with_adapter(model: nn.Module, settings: Mapping[str, Any], weights: Any, unused: Sequence[str]) -> nn.Module:
    unfilled, _ = attach_adapter(model, settings, weights)
    insist_on_weights(unfilled, unused)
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
    weights = timm_names(weights)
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
        fill(model, weights)
    return cast(model, dtype)


class Pretrained(nn.Module):
    """A checkpoint's module, frozen. It returns one `output` of `run`, or a tuple of several."""

    precision: torch.Tensor

    def __init__(
        self,
        model: nn.Module,
        run: Callable[..., Any],
        dtype: torch.dtype,
        output: str | tuple[str, ...] = "",
        padding: Callable[..., list[torch.Tensor]] | None = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.run = run
        self.outputs = (output,) if isinstance(output, str) else output
        self.padding = padding
        self.returns_tuple = not isinstance(output, str)
        # Follows casts of the model, whose own parameters may be of mixed dtypes.
        self.register_buffer("precision", torch.zeros((), dtype=dtype), persistent=False)
        self.requires_grad_(False).eval()

    def results(self, x: torch.Tensor, mask: torch.Tensor | None, others: Mapping[str, Any]) -> list[torch.Tensor]:
        outputs = self.run(self.model, x, mask, others)
        return [outputs[name] for name in self.outputs]

    def forward(
        self,
        x: torch.Tensor,
        mask: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        decoder_input_ids: torch.Tensor | None = None,
    ) -> torch.Tensor | tuple[torch.Tensor, ...]:
        others = connected(token_type_ids=token_type_ids, decoder_input_ids=decoder_input_ids)
        results = self.padding(self.results, x, mask, others) if self.padding else self.results(x, None, others)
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

    def results(self, x: torch.Tensor, mask: torch.Tensor | None, others: Mapping[str, Any]) -> list[torch.Tensor]:
        return self.taps.collect(self.run, self.model, x, mask, others)


class PaddingLast:
    """Checkpoints expect padding at the end, so the real tokens go to the front, and their results come back."""

    def __init__(self, pad_id: int, token_axes: Sequence[Sequence[int]]) -> None:
        self.pad_id = pad_id
        self.token_axes = token_axes

    def __call__(
        self, run: Callable[..., Any], ids: torch.Tensor, mask: torch.Tensor, others: Mapping[str, Any]
    ) -> list[torch.Tensor]:
        return run_with_padding_last(run, ids, mask, others, self.pad_id, self.token_axes)


def connected(**ports: torch.Tensor | None) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in ports.items() if tensor is not None}


def in_precision(results: list[torch.Tensor], dtype: torch.dtype) -> list[torch.Tensor]:
    """Some models return float32 whatever they compute in."""
    if dtype == torch.float32:
        return results
    return [result.to(dtype) if result.dtype == torch.float32 else result for result in results]
