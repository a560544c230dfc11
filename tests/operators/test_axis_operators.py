"""stack, squeeze, unsqueeze, roll, flip and repeat."""

import random

import pytest
import torch

from hndl import resolve
from hndl.torch import network
from tests.operators.basic_support import assert_agree, check_refusal, random_sizes, repaired

IMAGE = ("B", 3, 4, 5)


def cases(rng, sizes):
    """Calls for a tensor with these sizes after the batch, each with what PyTorch does."""
    rank = len(sizes) + 1
    new = rng.randint(1, rank) - rng.choice((0, rank + 1))
    yield f"unsqueeze({new})", lambda x: x.unsqueeze(new)
    yield f"squeeze(unsqueeze({new}), {new})", lambda x: x
    yield f"stack(x, tanh(x), relu(x), dim={new})", lambda x: torch.stack([x, x.tanh(), x.relu()], new)
    if not sizes:
        return
    dims = tuple(axis - rng.choice((0, rank)) for axis in rng.sample(range(1, rank), rng.randint(1, rank - 1)))
    shifts = tuple(rng.randint(-9, 9) for _ in dims)
    counts = tuple(rng.randint(1, 2) for _ in sizes)
    yield f"flip({dims})", lambda x: x.flip(dims)
    yield f"roll({shifts}, {dims})", lambda x: x.roll(shifts, dims)
    yield f"repeat({counts})", lambda x: x.repeat(1, *counts)
    if ones := tuple(axis for axis in dims if sizes[axis if axis < 0 else axis - 1] == 1):
        yield f"squeeze({ones})", lambda x: x.squeeze(ones)


@pytest.mark.parametrize("seed", range(21))
def test_values_and_gradients_are_pytorchs(seed, device):
    rng = random.Random(seed)
    sizes = tuple(min(size, rng.randint(1, 4)) for size in random_sizes(rng, seed % 7, seed % 7))
    x = torch.randn(rng.randint(1, 3), *sizes, device=device)
    for source, expected in cases(rng, sizes):
        model = network(source, ("B", *sizes), device=device)
        assert model.plan.output_shape == ("B", *expected(x).shape[1:]), source
        assert_agree(model, expected, x)


@pytest.mark.parametrize(
    ("source", "given", "wanted", "first"),
    [
        ("linear(); unsqueeze(1)", ("B", 4), ("B", 1, 7), ("B", 7)),
        ("linear(); squeeze(-1)", ("B", "T", 4), None, ("B", "T", 1)),
        ("linear(); squeeze(1)", ("B", 4), ("B",), ("B", 1)),
        ("linear(); repeat(2, 3)", ("B", "T", 4), ("B", "2*T", 12), ("B", "T", 4)),
        ("linear(); flip(1); roll(1, -1)", ("B", "T", 4), ("B", "T", 9), ("B", "T", 9)),
        ("stack(linear(x), linear(x, 5), dim=-1)", ("B", "T", 4), None, ("B", "T", 5)),
        ("reshape(2); unsqueeze(-1)", ("B", 8), ("B", 2, 4, 1), ("B", 2, 4)),
    ],
)
def test_sizes_are_inferred_backwards(source, given, wanted, first):
    assert resolve(source, given, wanted).nodes[0].output_shapes["out"] == first


@pytest.mark.parametrize(
    ("source", "code", "text"),
    [
        ("unsqueeze(0)", "E_CONSTRAINT", "belongs to the batch"),
        ("unsqueeze(-5)", "E_CONSTRAINT", "belongs to the batch"),
        ("unsqueeze(5)", "E_CONSTRAINT", "the result has only 5 axes"),
        ("stack(x, x, axis=0)", "E_CONSTRAINT", "belongs to the batch"),
        ("stack(x, max_pool(x, 2))", "E_CONSTRAINT", "resize(like=x)"),
        ('stack(x, cast(x, "int64"))', "E_DTYPE", "int64"),
        ("squeeze()", "E_ARGUMENT", "a batch of one"),
        ("squeeze(1)", "E_CONSTRAINT", "axis 1 of [B, 3, 4, 5] has size 3"),
        ("squeeze(0)", "E_CONSTRAINT", "belongs to the batch"),
        ("flip()", "E_ARGUMENT", "flip(-1)"),
        ("flip(3, -1)", "E_CONSTRAINT", "twice"),
        ("flip(dim=0)", "E_CONSTRAINT", "belongs to the batch"),
        ("roll(1)", "E_ARGUMENT", "from one example into the next"),
        ("roll(1, (2, 3))", "E_ARGUMENT", "one shift for each axis"),
        ("roll(1, axis=4)", "E_CONSTRAINT", "only 4 axes"),
        ("repeat(2)", "E_CONSTRAINT", "3 axes after the batch"),
        ("repeat(2, 1, 1, 1)", "E_CONSTRAINT", "unsqueeze first"),
        ('repeat("b c h w -> b n c h w")', "E_ARGUMENT", "einops"),
        ('repeat(x, "b c h w -> b n c h w", n=2)', "E_ARGUMENT", "einops"),
    ],
)
def test_refusals(source, code, text):
    check_refusal(source, IMAGE, code, text)


def test_the_batch_cannot_be_squeezed_and_a_ninth_axis_cannot_be_added():
    check_refusal("squeeze(-1)", ("B",), "E_CONSTRAINT", "no other axis")
    check_refusal("unsqueeze(1)", ("B", *[2] * 7), "E_CONSTRAINT", "1 to 8 axes")


@pytest.mark.parametrize(
    ("source", "shape", "mended"),
    [
        ("repeat(1, 2, 1, 1)", IMAGE, "repeat(2, 1, 1)"),
        ("reshape(2, 4); repeat(1, 3, 1)", ("B", 8), "reshape(2, 4); repeat(3, 1)"),
        ("squeeze(1)", ("B", 3, 1), "squeeze(2)"),
    ],
)
def test_fixes(source, shape, mended):
    assert repaired(source, shape) == mended


def test_integers_and_bools_keep_their_dtype():
    source = "stack(flip(x, 1), roll(x, 1, 1)); repeat(1, 2); unsqueeze(1); squeeze(1)"
    for dtype in ("int64", "bool"):
        x = torch.tensor([[1, 0, 0]]).to(getattr(torch, dtype))
        out = network(source, ("B", 3), input_dtype=dtype, device="cpu")(x)
        torch.testing.assert_close(out, torch.tensor([[[0, 0, 1] * 2, [0, 1, 0] * 2]]).to(x.dtype))
