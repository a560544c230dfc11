"""`probe` gives autograd's gradients where a node or the loss does something unusual."""

import pytest
import torch

from hndl import HNDLError
from hndl.notebook import probe
from hndl.torch import network

X = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("recompute", [False, "same"])
@pytest.mark.parametrize("call", ["identity(h", "dropout(h, 0.5", "drop_path(h, 0.5"])
def test_a_node_that_hands_its_input_on_has_its_own_gradient(call, recompute):
    source = f'h = linear(3, name="fc"); add({call}, name="same"), scale(h, 4.0))'
    result = probe(network(source, ("B", 4), recompute=recompute).eval(), X, torch.sum)
    ones = torch.ones(8, 3).norm().item()
    assert (result["same"].gradient, result["fc"].gradient) == pytest.approx((ones, 5 * ones))


def test_a_loss_may_write_to_the_output():
    result = probe(network("linear(3)", ("B", 4)), X, lambda out: out.mul_(10).sum())
    assert result["n0"].gradient == pytest.approx(torch.full((8, 3), 10.0).norm().item())


def test_a_penalty_on_the_models_weights_counts():
    model = network("linear(3); linear(2)", ("B", 4), initialization_seed=0)

    def loss(out):
        return out.square().mean() + 100 * model["n0"].weight.square().sum()

    result = probe(model, X, loss)
    assert all(parameter.grad is None for parameter in model.parameters())
    loss(model(X)).backward()
    for name in ("n0", "n1"):
        gradient = torch.cat([parameter.grad.flatten() for parameter in model[name].parameters()])
        assert result[name].parameter_gradient == pytest.approx(gradient.norm().item(), rel=1e-5)


def test_an_empty_batch_is_refused():
    with pytest.raises(HNDLError, match="at least one example"):
        probe(network("linear(3)", ("B", 4)), X[:0])


def test_a_module_assigned_to_two_nodes_is_read_at_each():
    model = network('linear(4, name="a"); linear(4, name="b")', ("B", 4), initialization_seed=0)
    model.nodes["n_b"] = model["a"]
    expected = [model["a"](X).mean().item(), model(X).mean().item()]
    assert [reading.mean for reading in probe(model, X)][1:] == pytest.approx(expected, abs=1e-6)
