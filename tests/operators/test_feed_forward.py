import pytest
import torch
from torch import nn

from hndl import resolve
from tests.operators import sequence_checks as checks
from tests.operators.sequence_checks import built

ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu_new", "relu": "relu", "silu": "silu", "quick_gelu": "quick_gelu"}


@pytest.mark.parametrize(("ours", "theirs"), ACTIVATIONS.items())
def test_matches_two_linear_layers(ours, theirs, device):
    activation = pytest.importorskip("transformers.activations").ACT2FN[theirs]
    checks.assert_matches(
        built(f'feed_forward(24, activation="{ours}")', device=device)["n0"],
        nn.Sequential(nn.Linear(16, 24), activation, nn.Linear(24, 16)),
        lambda own: checks.renamed(own, {"up": "0", "down": "2"}),
        [3 * torch.randn(2, 5, 16, device=device)],
        tolerance=2e-5,
    )


def test_equalized_weights_are_scaled_on_each_call(device):
    module = built('feed_forward(64, activation="relu", equalized=True, bias=False)', device=device)["n0"]
    x = torch.randn(2, 5, 16, device=device)
    assert 0.9 < module.up.weight.std() < 1.1
    torch.testing.assert_close(module(x), (x @ module.up.weight.T / 4).relu() @ module.down.weight.T / 8)


def test_dropout_acts_in_training_only(device):
    model, x = built("feed_forward(24, dropout=0.5)", device=device), torch.randn(2, 5, 16, device=device)
    assert torch.equal(model(x), model(x))
    assert not torch.equal(model.train()(x), model(x))


def test_macs_and_backward_inference():
    plan = resolve("linear()\nfeed_forward(24)", ("B", 5, 3), ("B", 5, 16))
    assert plan.profile()["n1"].macs == 2 * 5 * 16 * 24


def test_errors():
    checks.assert_refused("feed_forward(8, dim_feedforward=8)", ("B", 4), "E_ARGUMENT", "here it is called hidden")
    checks.assert_refused("feed_forward(8)", ("B", "D"), "E_CONSTRAINT", "free axis D")
