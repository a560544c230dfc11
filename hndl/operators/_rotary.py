"""Rotary position embedding: the angles, their scalings, and the arguments that choose them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..operator import Arg, NodeView
from ..values import literal

LONGEST = 2**31 - 1

THETA = Arg(
    float,
    10000.0,
    min=1,
    max=1e30,
    exclusive_min=True,
    positional=False,
    known_as=("base", "rope_base", "max_wavelength"),
    help="The base of the rotary wavelengths.",
)
SCALING_ARGS = {
    "rope_scaling": Arg(
        str,
        "none",
        choices=("none", "linear", "ntk", "yarn", "llama3"),
        positional=False,
        known_as=("rope_type",),
        help="How the wavelengths are stretched for longer sequences. What transformers calls dynamic is ntk.",
    ),
    "rope_scale": Arg(
        float,
        1.0,
        min=1,
        max=1e9,
        positional=False,
        known_as=("factor", "scaling_factor"),
        help="How many times longer `rope_scaling` makes the context.",
    ),
}
ORIGINAL_LENGTH = Arg(
    int,
    8192,
    min=1,
    max=LONGEST,
    positional=False,
    known_as=("original_max_position_embeddings",),
    help='The context length before `"ntk"`, `"yarn"` or `"llama3"` scaling.',
)
SPATIAL_SHAPE = Arg(
    "pair",
    0,
    min=0,
    max=LONGEST,
    positional=False,
    known_as=("grid_size",),
    help="The rows and columns of the grid that the tokens fill, row by row; 0 for a plain sequence.",
)
_DEFAULTS = {"rope_theta": THETA, **SCALING_ARGS, "rope_original_length": ORIGINAL_LENGTH}


def refuse_rotary_settings(args: Mapping[str, Any], switch: str) -> None:
    """For a call without a rotary part. `switch` is what would give it one."""
    for name, arg in _DEFAULTS.items():
        if args.get(name, arg.default) != arg.default:
            raise ValueError(f"{name} has no effect while nothing is rotated; add {switch}, or remove {name}")


def check_scaling(args: Mapping[str, Any]) -> None:
    scaling = args["rope_scaling"]
    if scaling == "none" and args["rope_scale"] != 1:
        raise ValueError(
            'rope_scale has no effect without a scaling; add rope_scaling="linear", "ntk", "yarn" or "llama3"'
        )
    if scaling in ("linear", "yarn", "llama3") and args["rope_scale"] == 1:
        raise ValueError(
            f"rope_scaling={literal(scaling)} has no effect at a scale of 1; "
            "set rope_scale to how many times longer the context should be"
        )
    if scaling in ("none", "linear") and args["rope_original_length"] != ORIGINAL_LENGTH.default:
        raise ValueError(
            f"rope_original_length has no effect when the scaling is {literal(scaling)}; "
            'remove it, or use rope_scaling="ntk", "yarn" or "llama3"'
        )


def has_grid(args: Mapping[str, Any]) -> bool:
    return any(args.get("spatial_shape", ()))


def check_grid(args: Mapping[str, Any]) -> None:
    if has_grid(args) and not all(args["spatial_shape"]):
        raise ValueError(f"spatial_shape={args['spatial_shape']} holds no tokens; give both the rows and the columns")


def fill_grid(s: NodeView, axis: int = 1) -> None:
    """With `spatial_shape`, the sequence along `axis` of `x` has one token for each cell."""
    if has_grid(s.args):
        rows, columns = s.args["spatial_shape"]
        length = s.axis("x", axis)
        message = f"{s.alias} lays out {rows} × {columns} = {rows * columns} tokens, but {s.show('x')} has {length}"
        remedy = "give spatial_shape the rows and columns of the patches; a class token has no place in the grid"
        s.require(length, "==", rows * columns, message, because=["spatial_shape", ("x", axis)], help=remedy)
        s.axis("x", axis, rows * columns, because=["spatial_shape"], rule=f"{rows} × {columns}")


def rotary_multiple(args: Mapping[str, Any]) -> tuple[int, str]:
    """What a rotated width must be a multiple of, and the rule in words."""
    if has_grid(args):
        return 4, "rotary positions on a grid need a multiple of 4"
    return 2, "rotary positions need an even number"


@dataclass(frozen=True)
class Rotary:
    """Turns features `i` and `i + d/2` of each token by its position times a frequency.

    The angles are worked out on each call, since a buffer would be rounded by `model.half()`.
    """

    theta: float
    scaling: str = "none"
    scale: float = 1.0
    original_length: int = ORIGINAL_LENGTH.default
    grid: tuple[int, int] = (0, 0)

    def __call__(self, *tensors: torch.Tensor, positions: torch.Tensor | None = None) -> list[torch.Tensor]:
        """Rotate tensors of shape `[B, heads, T, d]`. `positions` is `[B, T]`, and by default counts from 0."""
        first = tensors[0]
        dtype = torch.promote_types(first.dtype, torch.float32)
        width = first.shape[-1]
        if positions is None:
            positions = torch.arange(first.shape[-2], device=first.device)[None]
        if columns := self.grid[1]:
            axes = (positions // columns, positions % columns)
            angles = torch.cat([self._angles(axis.to(dtype), width // 2) for axis in axes], -1)
        else:
            angles = self._angles(positions.to(dtype), width)
        cos = angles.cos()[:, None]
        sin = angles.sin()[:, None]
        if self.scaling == "yarn":
            gain = 1 + 0.1 * math.log(self.scale)
            cos = cos * gain
            sin = sin * gain
        halves = [tensor.chunk(2, -1) for tensor in tensors]
        return [torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(a.dtype) for a, b in halves]

    def _angles(self, positions: torch.Tensor, width: int) -> torch.Tensor:
        pairs = torch.arange(width // 2, device=positions.device, dtype=positions.dtype)
        positions = positions[..., None]
        base = self.theta
        if self.scaling == "ntk":
            # Each row's own length, so that padding does not move the base.
            overshoot = ((positions.amax(1, keepdim=True) + 1) / self.original_length - 1).clamp(min=0)
            stretched = base * (1 + self.scale * overshoot) ** (width / max(width - 2, 1))
            return positions / stretched ** (2 * pairs / width)
        frequencies = 1 / base ** (2 * pairs / width)
        if self.scaling != "none":
            share = self._slowed(pairs, frequencies, width)
            frequencies = frequencies * (1 - share + share / self.scale)
        return positions * frequencies

    def _slowed(self, pairs: torch.Tensor, frequencies: torch.Tensor, width: int) -> torch.Tensor | float:
        """How fully each pair takes the scale, from 0 to 1, by how often it turns within the original length."""
        if self.scaling == "linear":
            return 1.0
        turns = self.original_length / math.tau
        if self.scaling == "llama3":  # a ramp from 1 turn to 4
            return ((4 - turns * frequencies) / 3).clamp(0, 1)
        # YaRN: a ramp from the pair that makes 32 turns to the one that makes 1.
        per_log = width / (2 * math.log(self.theta))
        first = max(math.floor(per_log * math.log(turns / 32)), 0)
        last = min(math.ceil(per_log * math.log(turns)), width - 1)
        return ((pairs - first) / (last - first or 0.001)).clamp(0, 1)
