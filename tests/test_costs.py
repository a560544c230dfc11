"""`plan.profile()`."""

import pytest
import torch
import torchvision
from helpers import cases, raised
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from hndl import analyze, resolve

NETWORKS = {case.id: case.values[0] for case in cases("networks")}


@pytest.mark.parametrize(
    ("source", "shape", "macs"),
    [
        ("linear(32)", ("B", 10, 16), 5_120),
        ("attention(4)", ("B", 16, 64), 294_912),
        ("relu(); max_pool(2)", ("B", 1, 4, 4), 0),
    ],
)
def test_macs(source, shape, macs):
    plan = resolve(source, shape)
    assert (plan.profile().macs, plan.profile(B=3).macs) == (macs, 3 * macs)
    with torch.inference_mode():
        assert plan.profile(B=2).macs == 2 * macs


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
