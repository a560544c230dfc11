"""`plan.profile()`."""

import random

import pytest
import torch
import torchvision
from support.helpers import cases, raised
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from hndl import analyze, resolve
from hndl.torch import macs, network
from hndl.torch.state import inventory

NETWORKS = {case.id: case.values[0] for case in cases("networks")}


@pytest.mark.parametrize(
    ("source", "shape", "expected"),
    [
        ("linear(32)", ("B", 10, 16), 5_120),
        ("attention(4)", ("B", 16, 64), 294_912),
        ("relu(); max_pool(2)", ("B", 1, 4, 4), 0),
    ],
)
def test_macs(source, shape, expected):
    plan = resolve(source, shape)
    assert (plan.profile().macs, plan.profile(B=3).macs) == (expected, 3 * expected)
    with torch.inference_mode():
        assert plan.profile(B=2).macs == 2 * expected


@pytest.mark.parametrize("name", ["alexnet", "resnet50"])
def test_macs_are_those_of_torchvisions_model(name):
    case = NETWORKS[name]
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        torchvision.models.get_model(name).eval()(torch.zeros(1, 3, 224, 224))
    assert (
        resolve(case["source"], case["input_shape"], case["output_shape"]).profile().macs
        == counter.get_total_flops() // 2
    )


def test_bytes_follow_the_dtype():
    profile = resolve("linear(256); relu(); linear()", ("B", 128), ("B", 10), dtype="bfloat16").profile()
    assert profile.parameter_bytes == 71_188
    assert [row.activation_bytes for row in profile.rows] == [512, 512, 20] and profile.activation_bytes == 1_044


def test_shared_and_frozen_parameters():
    source = 'linear(4, name="a", trainable={"bias": False}); linear(4, name="b", tie={"weight": "a.weight"})'
    profile = resolve(source, ("B", 4)).profile()
    assert (profile.parameters, profile.trainable_parameters, profile["b"].parameters, profile["b"].macs) == (
        24,
        20,
        4,
        16,
    )


def test_free_axes_must_be_given_and_must_fit():
    plan = resolve("pos_embed(8); linear(2)", ("B", "T", 4))
    assert (plan.profile().parameters, plan.profile().macs, plan.profile(T=5).macs) == (42, None, 40)
    assert [raised(plan.profile, **sizes).code for sizes in ({"T": 9}, {"t": 1}, {"T": 0})] == [
        "E_CONSTRAINT",
        "E_ARGUMENT",
        "E_ARGUMENT",
    ]


def test_no_weights_are_allocated():
    assert resolve("linear(2_000_000)", ("B", 2_000_000)).profile().parameter_bytes == 4 * (4 * 10**12 + 2_000_000)


def test_custom_operators_are_costed_and_the_unmeasurable_is_unknown(registry):
    shape = "x[B, D] -> out[B, D]"

    @registry.operator("mix", summary="For tests.", shape=shape)
    class Mix(nn.Module):
        def __init__(self, *, D):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(D, D))

        def forward(self, x):
            return torch.einsum("bi,ij->bj", x, self.weight) * (x @ self.weight[0])[:, None]

    @registry.operator("peek", summary="For tests.", shape=shape)
    class Peek(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    plan = resolve("mix(); peek()", ("B", 4), registry=registry)
    assert [row.macs for row in plan.profile().rows] == [20, None] and plan.profile().macs is None
    assert "? MACs" in str(plan) and "?" in repr(plan.profile())


def test_a_wrong_network_still_shows_the_costs_that_are_known():
    rows = [line.split() for line in str(analyze("linear(8)\nrleu()", ("B", 4))).splitlines() if line.startswith("n")]
    assert "40" in rows[0] and rows[1][-1] == "?"


@pytest.mark.parametrize("seed", range(3))
def test_the_macs_of_any_convolution_are_those_that_pytorch_counts(seed):
    draw = random.Random(seed).choice
    for alias, axes in (("conv1d", 1), ("conv", 2), ("conv3d", 3), ("deconv", 2)):
        kernel, stride, padding, dilation = (
            tuple(draw(values) for _ in range(axes)) if axes > 1 else draw(values)
            for values in ((1, 2, 3), (1, 2, 3), (0, 1, 2), (1, 2))
        )
        source = f"{alias}(6, {kernel}, {stride=}, {padding=}, {dilation=}, groups={draw((1, 2))})"
        model = network(source, ("B", 4, *(9, 8, 7)[:axes]))
        with FlopCounterMode(display=False) as counter:
            model(torch.zeros(3, *model.plan.input_shape[1:]))
        assert 2 * model.plan.profile(B=3).macs == counter.get_total_flops(), source


def test_costing_a_built_in_layer_draws_no_random_numbers(registry):
    state = torch.get_rng_state()
    for operator in (registry[alias] for alias in registry if not registry[alias].traced):
        for example in operator.examples:
            for cache in (inventory._recent, inventory._remembered_inventory, macs._remembered):
                cache.cache_clear()
            str(resolve(example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype))
            assert torch.equal(state, torch.get_rng_state()), example.source
