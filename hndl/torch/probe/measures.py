"""Figures of a tensor that the checks use, and the table does not show."""

from __future__ import annotations

import math

import torch

from .statistics import widened

_MOST_ROWS = 4096
"""Of a larger weight, such as a language model's head, these tell enough."""


def norm(tensor: torch.Tensor) -> float:
    if not tensor.numel():
        return 0.0
    values = widened(tensor)
    if 1e-10 < (plain := float(values.norm())) < math.inf:
        return plain
    # The squares of a gradient that has nearly vanished round to zero, and those of one that explodes overflow.
    scale = float(values.abs().max())
    if not 0 < scale < math.inf:
        return scale
    return scale * float((values / scale).norm())


def rms(tensor: torch.Tensor) -> float:
    return norm(tensor) / math.sqrt(tensor.numel() or 1)


def variation(tensor: torch.Tensor) -> float:
    """How much the examples of a batch differ from one another. It is exactly 0 if they are all the same."""
    values = torch.atleast_1d(widened(tensor))
    differences = values - values[:1]  # a mean of equal values may round to another value
    return rms(differences.sub_(differences.mean(0)))


def largest_feature(tensor: torch.Tensor) -> float:
    """The root mean square of the largest column of a table or a sequence, or else of all the values."""
    if tensor.dim() not in (2, 3):
        return rms(tensor)
    squares = widened(tensor).square().reshape(-1, tensor.shape[-1])
    return float(squares.mean(0).max().sqrt())


def looks_random(matrix: torch.Tensor) -> bool:
    """Whether a weight is as an initializer leaves it. Training makes a few directions much stronger than the rest.

    An m × n matrix of independent draws has a largest singular value near `rms * (sqrt(m) + sqrt(n))`.
    """
    values = widened(matrix[:_MOST_ROWS])
    values = (values - values.mean()) / rms(values)
    direction = values[0]
    for _ in range(8):  # power iteration
        direction = torch.nn.functional.normalize(values.T @ (values @ direction), dim=0)
    rows, columns = values.shape
    return norm(values @ direction) < 1.3 * (math.sqrt(rows) + math.sqrt(columns))
