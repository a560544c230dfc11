"""A module that several nodes hold counts once, and measuring a plan leaves it as it was."""

import hashlib

import pytest
import torch
from support.helpers import raised
from torch import nn

from hndl import resolve
from hndl.torch import build, network, parameter_counts

X = ("B", 8)


def holding(registry, make):
    @registry.operator("held", summary="Run a module.", shape="x[B, 8] -> out[B, 4]")
    class Held(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = make()

        def forward(self, x):
            return self.inner(x)

    return registry


@pytest.mark.parametrize("shared", [True, False])
def test_counts_agree_with_pytorchs(registry, shared):
    one = nn.Linear(8, 4)
    holding(registry, lambda: one if shared else nn.Linear(8, 4, device="cpu"))
    plan = resolve("add(held(x), held(x))", X, registry=registry)
    model = build(plan)
    expected = sum(parameter.numel() for parameter in model.parameters())
    assert expected == (36 if shared else 72)
    assert sum(parameter_counts(plan).values()) == sum(parameter_counts(model).values()) == expected
    profile = plan.profile()
    assert (profile.parameters, profile.trainable_parameters, profile.macs) == (expected, expected, 64)
    assert f"{expected} parameters" in str(plan)


def test_a_module_that_is_put_into_a_second_node_counts_once():
    model = network('linear(8, name="a"); linear(8, name="b")', X)
    model.nodes["n_b"] = model["a"]
    assert parameter_counts(model) == {"a": 72, "b": 0}


@pytest.mark.parametrize("make", [lambda: nn.Sequential(nn.Linear(8, 4), nn.Dropout()), lambda: nn.Dropout()])
def test_measuring_leaves_the_users_module_alone(registry, make):
    mine = make()
    resolve("held()", X, registry=holding(registry, lambda: mine), dtype="bfloat16").profile()
    assert all(part.training for part in mine.modules())
    assert all((tensor.dtype, tensor.is_cpu) == (torch.float32, True) for tensor in mine.parameters())


def test_a_provider_that_wraps_the_users_module_is_refused_and_harms_nothing(registry, tmp_path):
    mine, path = nn.Linear(8, 4), tmp_path / "weights.pth"
    registry.pretrained_provider("wrapped", lambda: nn.Sequential(mine, nn.ReLU()))
    torch.save(nn.Sequential(mine).state_dict(), path)
    call = f'pretrained(r"{path}", provider="wrapped", sha256="{hashlib.sha256(path.read_bytes()).hexdigest()}")'
    assert "the same part" in raised(resolve, call, X, registry=registry).message
    assert mine.weight.is_cpu
