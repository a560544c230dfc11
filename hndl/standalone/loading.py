"""What an exported file gets a copy of to make a checkpoint's module. HNDL itself does not run it."""

from __future__ import annotations

import hashlib
import io
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..pretrained.backends.backend import cast
from ..pretrained.padding import move_back, to_front
from ..tracing.taps import Taps


def hub_weights(repo: str, revision: str, files: Sequence[str]) -> dict[str, torch.Tensor]:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    paths = [hf_hub_download(repo, name, revision=revision) for name in files]
    return {name: tensor.clone() for path in paths for name, tensor in load_file(path).items()}


def lost_weights(source: str) -> dict[str, torch.Tensor]:
    raise ValueError(f"{source} was not to be had at the export; pass pretrained=False, and load a state dict")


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
    if needed := sorted(name for name in missing if not f"{name}.".startswith(tuple(f"{path}." for path in unused))):
        raise ValueError(f"the checkpoint has no weights for {', '.join(needed[:5])}")


def transformers_model(
    class_name: str, config: Mapping[str, Any], weights: dict[str, torch.Tensor] | None, dtype: torch.dtype,
    dropped: Sequence[str] = (), unused: Sequence[str] = (),
) -> nn.Module:  # fmt: skip
    import transformers

    cls = getattr(transformers, class_name)
    settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(json.loads(json.dumps(config)))
    options = {"use_kernels": False} if hasattr(cls, "set_use_kernels") else {}
    # Even random weights go through from_pretrained, which keeps some modules in float32.
    stored = cls(settings).state_dict() if weights is None else weights
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # its report would list the heads that are left out on purpose
    try:
        model, report = cls.from_pretrained(
            None, config=settings, state_dict=stored, dtype=dtype, output_loading_info=True,
            ignore_mismatched_sizes=True, **options,
        )  # fmt: skip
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
    config: Mapping[str, Any], weights: dict[str, torch.Tensor] | None, dtype: torch.dtype,
    unused: Sequence[str] = (), **options: Any,
) -> nn.Module:  # fmt: skip
    import timm

    def create(**more: Any) -> Any:
        with tempfile.TemporaryDirectory() as folder:  # timm honours all of a configuration only from a folder
            Path(folder, "config.json").write_text(json.dumps(config), encoding="utf-8")
            return timm.create_model(f"local-dir:{folder}", **options, **more)

    def converted(stored: dict[str, torch.Tensor]) -> Any:
        overlay = {"source": "", "file": None, "custom_load": False, "state_dict": dict(stored)}
        return create(pretrained=True, pretrained_cfg_overlay=overlay).state_dict()

    model = create()
    if weights is not None:
        state, buffers = model.state_dict(), dict(model.named_buffers(remove_duplicate=False))
        if weights.keys() - state.keys() - buffers.keys():
            # An older layout, which timm renames. It does not say what it left random, but that differs between tries.
            first, second = converted(weights), converted(weights)
            weights = {name: tensor for name, tensor in first.items() if tensor.equal(second[name])}
        fitting = {name: t for name, t in weights.items() if name in state and t.shape == state[name].shape}
        insist_on_weights((name for name in state.keys() - fitting.keys() if state[name].is_floating_point()), unused)
        model.load_state_dict(fitting, strict=False)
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
        self, model: nn.Module, run: Callable[..., Any], dtype: torch.dtype, output: str = "",
        padding: Callable[..., list[torch.Tensor]] | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.model, self.run, self.output, self.padding = model, run, output, padding
        # Follows casts of the model, whose own parameters may be of mixed dtypes.
        self.register_buffer("precision", torch.zeros((), dtype=dtype), persistent=False)
        self.requires_grad_(False).eval()

    def results(self, x: torch.Tensor, mask: torch.Tensor | None) -> list[torch.Tensor]:
        return [self.run(self.model, x, mask)[self.output]]

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> Any:
        results = self.padding(self.results, x, mask) if self.padding else self.results(x, None)
        # Some models return float32 whatever they compute in.
        results = [r.to(self.precision.dtype) if r.dtype == torch.float32 else r for r in results]
        return results[0] if len(results) == 1 else tuple(results)


class Tapped(Pretrained):
    """It returns the results of `layers`, which are paths from the submodule `root`, and stops after the last."""

    def __init__(self, *args: Any, layers: Sequence[str], root: str = "", **options: Any) -> None:
        super().__init__(*args, **options)
        self.taps = Taps(self.model.get_submodule(root), layers)

    def results(self, x: torch.Tensor, mask: torch.Tensor | None) -> list[torch.Tensor]:
        return self.taps.collect(self.run, self.model, x, mask)


class PaddingLast:
    """Checkpoints expect padding at the end, so the real tokens go to the front, and their results come back."""

    def __init__(self, pad_id: int, token_axes: Sequence[Sequence[int]]) -> None:
        self.pad_id, self.token_axes = pad_id, token_axes

    def __call__(self, results: Callable[..., Any], ids: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        ids, real, places = to_front(ids, mask, self.pad_id)
        return [move_back(result, places, axes) for result, axes in zip(results(ids, real), self.token_axes)]
