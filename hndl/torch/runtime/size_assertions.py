"""The input checks in a form that `torch.compile` and `torch.export` can trace: plain assertions on the sizes."""

from __future__ import annotations

from collections.abc import Callable

import torch

from ...plan import ResolvedPlan
from ...plan.to_graph import sizes_of
from ...shapes import Dim, format_shape


def size_assertions(plan: ResolvedPlan) -> list[str]:
    """The source lines of the method `_check_sizes`, which takes the model's inputs."""
    rank_checks = []
    sizes_to_check = []
    # Each free axis is read from the first place where it appears, such as "x.shape[0]" for B.
    axes: dict[str, str] = {}
    for port in plan.inputs:
        shape = sizes_of(port.shape)
        message = f"{port.name} must be {format_shape(shape)}"
        rank_checks.append(_assertion(f"{port.name}.dim() == {len(shape)}", message))
        for axis, size in enumerate(shape):
            actual = f"{port.name}.shape[{axis}]"
            if isinstance(size, Dim) and size.name and size.name not in axes:
                axes[size.name] = actual
            else:
                sizes_to_check.append((actual, size, message))

    inputs = ", ".join(port.name for port in plan.inputs)
    lines = [f"def _check_sizes(self, {inputs}):", *rank_checks]
    for actual, size, message in sizes_to_check:
        expected = size.written(axes.__getitem__) if isinstance(size, Dim) else int(size)
        lines.append(_assertion(f"{actual} == {expected}", message))
    for condition in plan.requirements:
        if all(name in axes for name in condition.names):
            lines.append(_assertion(condition.as_assertion(axes.__getitem__), f"the network needs {condition}"))
    return lines


def _assertion(condition: str, message: str) -> str:
    coded = f"E_RUNTIME: {message}"
    return f"    _assert({condition}, lambda: {coded!r})"


def _assert_in_old_pytorch(holds: bool, message: Callable[[], str]) -> None:
    """Before PyTorch 2.10, `torch.compile` cannot trace a `torch._check` that has a message."""
    if torch.compiler.is_dynamo_compiling():
        torch._assert(holds, message())
    else:
        torch._check(holds, message)


assert_size = torch._check if torch.__version__ >= "2.10" else _assert_in_old_pytorch
"""What the generated source calls `_assert`."""
