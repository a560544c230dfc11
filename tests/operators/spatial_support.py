"""Helpers for the tests of the convolutions, pools, resamplers and normalizations."""

import pytest
import torch

from hndl import HNDLError, resolve
from hndl.shapes import parse_size
from hndl.shapes.dim import evaluate
from hndl.torch import network


def call(alias, **args):
    return f"{alias}({', '.join(f'{name}={value!r}' for name, value in args.items())})"


def refusal(source, input_shape, output_shape=None):
    with pytest.raises(HNDLError) as caught:
        resolve(source, input_shape, output_shape)
    return caught.value


def shaken(source, input_shape, device, **options):
    """A float64 model whose parameters have left their starting values, which are often 0 or 1."""
    model = network(source, input_shape=input_shape, device=device, **options).to(precision(device))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    return model


def precision(device):
    return torch.float32 if torch.device(device).type == "mps" else torch.float64


def noise(shape, device):
    return torch.randn(shape, dtype=precision(device), device=device)


def assert_same(mine, theirs, *inputs, parameters=None):
    """Equal outputs, and equal gradients for the inputs and the parameters: two lists, or each module's own."""
    if parameters is None:
        parameters = [list(f.parameters()) if isinstance(f, torch.nn.Module) else [] for f in (mine, theirs)]
    found = []
    for function, own in zip((mine, theirs), parameters):
        leaves = [x.clone().requires_grad_() for x in inputs]
        out = function(*leaves)
        weights = torch.arange(out.numel(), device=out.device).sin().view(out.shape)
        found.append((out, torch.autograd.grad((out * weights).sum(), [*leaves, *own], materialize_grads=True)))
    tolerance = 1e-7 if inputs[0].dtype == torch.float64 else 1e-3
    torch.testing.assert_close(*found, rtol=tolerance, atol=tolerance)


def planned_shape(source, shape, free):
    """The output's shape for an input of `shape`, or `None` if it is refused. The axes in `free` are left free."""
    names = {f"S{axis}": shape[axis] for axis in free}
    declared = ("B", *(f"S{axis}" if axis in free else size for axis, size in enumerate(shape) if axis))
    try:
        plan = resolve(source, declared)
    except HNDLError as error:
        assert error.code in ("E_CONSTRAINT", "E_ARGUMENT"), error
        return None
    if not all(condition.holds(names) for condition in plan.requirements):
        return None
    return tuple(evaluate(parse_size(str(size)), {"B": shape[0], **names}) for size in plan.output_shape)


def assert_inferred_backwards(source, shape, out):
    """An input that only `source` and its output fix is inferred if one size fits on each axis, and else is open."""
    unique = all(
        planned_shape(source, (*shape[:axis], size, *shape[axis + 1 :]), ()) != out
        for axis in range(2, len(shape))
        for size in (shape[axis] - 1, shape[axis] + 1)
        if size
    )
    arguments = f"linear()\nreshape({shape[1]})\n{source}", ("B", 2), ("B", *out[1:])
    if unique:
        assert resolve(*arguments).nodes[-1].input_shapes["x"] == ("B", *shape[1:]), source
    else:
        assert refusal(*arguments).code == "E_AMBIGUOUS", source
