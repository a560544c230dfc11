"""The adaptive and global pools, resizers and transposed convolutions in each number of dimensions."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hndl import analyze, resolve
from tests.operators.spatial_support import assert_inferred_backwards, assert_same, call, noise, refusal, shaken

SUFFIXES = {1: "1d", 2: "", 3: "3d"}
LINEAR = {1: "linear", 3: "trilinear"}


def free(count):
    return ("B", 2, *["D", "H", "W"][-count:])


def sizes(rng, count, most=7):
    return tuple(rng.randint(1, most) for _ in range(count))


def written(values):
    return values[0] if len(values) == 1 else values


@pytest.mark.parametrize("kind", ["avg", "max"])
@pytest.mark.parametrize("count", SUFFIXES)
def test_adaptive_and_global_pools_match_pytorch(kind, count, device):
    rng = random.Random(count)
    cls = getattr(nn, f"Adaptive{kind.title()}Pool{count}d")
    adaptive = f"adaptive_{kind}_pool{SUFFIXES[count]}"
    whole = shaken(f"global_{kind}_pool{SUFFIXES[count]}()", free(count), device)
    for _ in range(6):
        x = noise((2, 2, *sizes(rng, count)), device)
        wanted = sizes(rng, count)
        assert_same(shaken(f"{adaptive}({written(wanted)})", free(count), device), cls(wanted), x)
        assert_same(whole, nn.Sequential(cls(1), nn.Flatten()), x)
        assert resolve(f"{adaptive}()", free(count), ("B", 2, *wanted)).nodes[0].args["output_size"] == written(wanted)


@pytest.mark.parametrize("count", LINEAR)
@pytest.mark.parametrize("linear", [False, True])
def test_resizers_match_pytorch(count, linear, device):
    rng = random.Random(count)
    mode = LINEAR[count] if linear else "nearest"
    for _ in range(6):
        x = noise((2, 2, *sizes(rng, count)), device)
        wanted = sizes(rng, count)
        model = shaken(f'resize{count}d(mode="{mode}")', free(count), device, output_shape=("B", 2, *wanted))
        assert_same(model, nn.Upsample(wanted, mode=mode), x)

        factors = sizes(rng, count, most=3)
        corners = linear and rng.random() < 0.5
        source = call(f"upsample{count}d", scale_factor=written(factors), mode=mode, align_corners=corners)
        twin = nn.Upsample(scale_factor=factors, mode=mode, align_corners=corners or None)
        assert_same(shaken(source, free(count), device), twin, x)
        assert_inferred_backwards(source, x.shape, tuple(twin(x).shape))


@pytest.mark.parametrize(("source", "shape"), [("upsample1d(41)", (9,)), ("upsample3d((1, 1, 41))", (1, 1, 9))])
def test_a_large_factor_repeats_each_value_equally(source, shape):
    x = torch.randn(1, 2, *shape)
    assert torch.equal(shaken(source, free(len(shape)), "cpu").float()(x), x.repeat_interleave(41, -1))


@pytest.mark.parametrize("seed", range(8))
def test_deconv3d_matches_pytorch(seed, device):
    rng = random.Random(seed)
    stride = sizes(rng, 3, most=3)
    args = {"kernel_size": sizes(rng, 3, most=3), "stride": stride, "dilation": sizes(rng, 3, most=2)}
    args |= {"padding": rng.randint(0, 1), "output_padding": tuple(map(rng.randrange, stride))}
    args |= {"groups": rng.randint(1, 2), "out_channels": 4}
    source = call("deconv3d", **args)
    model = shaken(source, free(3), device)
    x = noise((2, 2, 3, 5, 4), device)
    twin = nn.ConvTranspose3d(2, **args).to(x)
    twin.load_state_dict(model["n0"].state_dict())
    assert_same(model, twin, x)
    assert_inferred_backwards(source, x.shape, tuple(twin(x).shape))


def test_deconv3d_offers_the_output_padding_of_one_axis():
    source = "deconv3d(2, 2, stride=2)"
    (problem,) = analyze(source, ("B", 2, 3, 3, 3), ("B", 2, 6, 6, 7)).diagnostics
    assert "deconv3d(2, 2, stride=2, output_padding=(0, 0, 1))" in [fix.apply(source) for fix in problem.fixes]


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_pixel_unshuffle_matches_pytorch_and_is_inferred_backwards(factor, device):
    source = f"pixel_unshuffle({factor})"
    x = noise((2, 2, 6, 12), device)
    assert_same(shaken(source, free(2), device), lambda x: F.pixel_unshuffle(x, factor), x)
    plan = resolve(f"linear()\nreshape()\n{source}", ("B", 3), ("B", *F.pixel_unshuffle(x, factor).shape[1:]))
    assert plan.nodes[-1].input_shapes["x"] == ("B", 2, 6, 12)


def test_pixel_unshuffle_makes_conditions_of_free_sizes():
    assert resolve("pixel_unshuffle(2)", free(2)).conditions == ("H % 2 == 0", "W % 2 == 0")


@pytest.mark.parametrize(
    "layer",
    [
        *(f"{scope}{kind}_pool{{}}(2)" for scope in ("", "adaptive_") for kind in ("avg", "max")),
        *("global_avg_pool{}()", "global_max_pool{}()", "upsample{}()", "resize{}()", "deconv{}(2, 2)"),
    ],
)
def test_an_input_of_another_rank_is_sent_to_its_twin(layer):
    for count, suffix in SUFFIXES.items():
        for other in SUFFIXES.keys() - {count}:
            error = refusal(layer.format(SUFFIXES[other]), ("B", 2, *[4] * count))
            assert error.code == "E_CONSTRAINT"
            assert f"use {layer.format(suffix).partition('(')[0]}" in str(error)


@pytest.mark.parametrize(
    ("source", "shape", "code", "text"),
    [
        ("pixel_unshuffle(2)", ("B", 3, 4, 5), "E_CONSTRAINT", "multiples of 2"),
        ("avg_pool3d(3, padding=1)", ("B", 3, 2, 5, 5), "E_CONSTRAINT", "a whole window before padding"),
        ("upsample1d(align_corners=True)", ("B", 3, 4), "E_ARGUMENT", 'mode="linear"'),
        ('resize3d(2, 2, 2, mode="bilinear")', ("B", 3, 4, 4, 4), "E_ARGUMENT", "trilinear"),
        ('resize1d("like")', ("B", 3, 4), "E_ARGUMENT", "resize1d(like=skip)"),
    ],
)
def test_refusals(source, shape, code, text):
    error = refusal(source, shape)
    assert error.code == code and text in str(error)
