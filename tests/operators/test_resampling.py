"""upsample, resize, pixel_shuffle, grid_sample and coordinate_grid."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hndl import HNDLError, Registry, ResolvedPlan, resolve
from hndl.torch import network
from tests.operators.spatial_support import (
    assert_inferred_backwards,
    assert_same,
    call,
    noise,
    planned_shape,
    refusal,
    shaken,
)

IMAGE, FREE = ("B", 3, 6, 6), ("B", 3, "H", "W")
MODES = ["nearest", "bilinear", "bicubic"]
REGISTRY = Registry.builtins()


@pytest.mark.parametrize("mode", MODES)
def test_upsample_agrees_with_pytorch(mode, device):
    rng = random.Random(mode)
    for _ in range(10):
        factor, corners = (rng.randint(1, 7), rng.randint(1, 3)), mode != "nearest" and rng.random() < 0.5
        source = call("upsample", scale_factor=factor, mode=mode, align_corners=corners)
        theirs = nn.Upsample(scale_factor=factor, mode=mode, align_corners=corners or None)
        x = noise((2, 3, rng.randint(1, 7), rng.randint(1, 7)), device)
        assert_same(shaken(source, FREE, device), theirs, x)
        assert planned_shape(source, x.shape, (2, 3)) == theirs(x).shape
        assert_inferred_backwards(source, tuple(x.shape), tuple(theirs(x).shape))


def test_nearest_upsampling_repeats_every_pixel_equally(device):
    x = noise((1, 2, 9, 2), device)
    for factor in (3, 7, 40, 41, 47, 110):
        model = shaken(f"upsample(({factor}, 1))", ("B", 2, 9, 2), device)
        assert_same(model, lambda x, factor=factor: x.repeat_interleave(factor, 2), x)


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_pixel_shuffle_agrees_with_pytorch_and_infers_its_input(factor, device):
    source, x = f"pixel_shuffle({factor})", noise((2, 2 * factor**2, 4, 5), device)
    assert_same(shaken(source, ("B", "C", "H", "W"), device), nn.PixelShuffle(factor), x)
    assert planned_shape(source, x.shape, (1, 2, 3)) == (2, 2, 4 * factor, 5 * factor)
    plan = resolve(f"linear()\nreshape()\n{source}", ("B", 2), ("B", 2, 4 * factor, 5 * factor))
    assert plan.nodes[-1].input_shapes["x"] == ("B", *x.shape[1:])


@pytest.mark.parametrize("mode", MODES)
def test_resize_takes_a_size_that_is_written_inferred_or_borrowed(mode, device):
    x, other = noise((2, 3, 5, 7), device), noise((2, 1, 9, 4), device)

    def theirs(x):
        return F.interpolate(x, (9, 4), mode=mode)

    assert_same(shaken(f"resize(9, 4, mode={mode!r})", FREE, device), theirs, x)
    assert_same(shaken(f"resize(mode={mode!r})", FREE, device, output_shape=("B", 3, 9, 4)), theirs, x)
    for like in (("B", 1, 9, 4), ("B", 1, "P", "Q"), ("B", 1, 9, "Q")):
        model = shaken(f"resize(x, like=other, mode={mode!r})", {"x": FREE, "other": like}, device)
        assert model.plan.output_shape == ("B", 3, *like[2:]) and not model.plan.nodes[0].probed
        assert ResolvedPlan.from_json(model.plan.to_json()) == model.plan
        torch.testing.assert_close(model(x, other), theirs(x))


def test_resize_lets_a_skip_connection_fit_at_every_size():
    model = network("max_pool(2)\nconcat(x, resize(like=x))", input_shape=FREE)
    assert model.plan.conditions == ("H >= 2", "W >= 2")
    assert model(torch.randn(1, 3, 25, 7)).shape == (1, 6, 25, 7)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", MODES)
def test_grid_sample_agrees_with_pytorch(mode, padding_mode, align_corners, device):
    args = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    source = call("grid_sample", **args).replace("(", "(x, grid, ")
    model = shaken(source, {"x": FREE, "grid": ("B", "P", "Q", 2)}, device)
    x, grid = noise((2, 3, 5, 7), device), noise((2, 4, 6, 2), device)
    assert model.plan.output_shape == ("B", 3, "P", "Q")
    assert_same(model, lambda x, grid: F.grid_sample(x, grid, **args), x, grid)
    assert_same(model, REGISTRY["grid_sample"].reference(model["n0"]), x, grid)


def test_coordinate_grid_is_the_identity_warp(device):
    model = network("coordinate_grid(3, 5)", input_shape=("B", "T"), input_dtype="int64", device=device)
    ids = torch.zeros(2, 4, dtype=torch.int64, device=device)
    expected = F.affine_grid(torch.eye(2, 3, device=device).expand(2, 2, 3), [2, 1, 3, 5], align_corners=True)
    model(ids[:1]).zero_()
    torch.testing.assert_close(model(ids), expected)
    assert list(model.state_dict()) == ["nodes.n_n0.grid"]

    warp = network("grid_sample(x, coordinate_grid(6, 6), align_corners=True)", input_shape=IMAGE, device=device)
    x = torch.randn(2, 3, 6, 6, device=device)
    torch.testing.assert_close(warp(x), x)


@pytest.mark.parametrize(
    "source, shape, code, words",
    [
        ("upsample(align_corners=True)", IMAGE, "E_ARGUMENT", ['mode="bilinear"']),
        ("upsample(1.5)", IMAGE, "E_ARGUMENT", ["resize"]),
        ("pixel_shuffle(2)", IMAGE, "E_CONSTRAINT", ["a multiple of 4 channels", "has 3"]),
        ("resize(4)", IMAGE, "E_AMBIGUOUS", ["width"]),
        ("resize(9, like=x)", IMAGE, "E_CONSTRAINT", ["height=9", "[B, 3, 6, 6]"]),
        ('resize("like", 4)', IMAGE, "E_ARGUMENT", ["like=skip"]),
        ("max_pool(2)\nadd(x, resize())", FREE, "E_CONSTRAINT", ["free axis H", "like=skip"]),
        ("grid_sample(x, conv(2, 1))", IMAGE, "E_CONSTRAINT", ["permute(2, 3, 1)"]),
    ],
)
def test_refusals(source, shape, code, words):
    error = refusal(source, shape)
    assert error.code == code and all(word in str(error) for word in words), error


def test_a_size_that_no_input_gives_is_refused():
    error = refusal("linear()\nreshape(3)\nupsample(4)", ("B", 2), ("B", 3, 30, 30))
    assert error.diagnostics[0].message == (
        "upsample cannot give the height 30 of [B, 3, 30, 30]: it always gives a multiple of 4"
    )


@pytest.mark.parametrize(
    "alias, shape, mode",
    [("resize1d", (5,), "linear"), ("resize", (5, 4), "bicubic"), ("resize3d", (3, 5, 4), "trilinear")],
)
def test_resize_can_align_the_corners(alias, shape, mode):
    sizes = (7,) * len(shape)
    model = network(f'{alias}({", ".join(map(str, sizes))}, mode="{mode}", align_corners=True)', ("B", 2, *shape))
    x = torch.randn(3, 2, *shape)
    torch.testing.assert_close(model(x), F.interpolate(x, sizes, mode=mode, align_corners=True))
    with pytest.raises(HNDLError, match="align_corners means nothing"):
        resolve(f'{alias}(like=x, mode="nearest", align_corners=True)', ("B", 2, *shape))
