"""`share=`, and a named block as a module that runs alone."""

import pytest
import torch
from support.helpers import raised, refusal
from torch import nn

from hndl import ResolvedPlan, ops, resolve, resolve_callable
from hndl.notebook import probe
from hndl.torch import build, copy_weights, materialize, network, parameter_counts

PAIR = {"a": ("B", 4), "b": ("B", 4)}
TOWERS = """
def tower(h, width=6):
    linear(width, name="fc"); batch_norm(name="norm"); dropout(0.0)
    return layer_norm() * 2
left = tower(a, name="enc")
left - tower(b, share="enc")
"""
AUTOENCODER = """
def encode(h):
    h = relu(conv(4, 3, stride=2, padding=1))
    return conv(h, 2, 1), conv(h, 2, 1)
def refine(h): h + conv(kernel_size=1)
def decode(z, style):
    h = refine(z * style[:, :, None, None], name="first")
    return deconv(h, 3, policy="up2")
mu, sigma = encode(name="encoder")
decode(mu * sigma, linear(label, 2), name="decoder")
"""


def test_a_shared_block_is_one_module_run_twice(device):
    model = network(TOWERS, PAIR, device=device)
    tower = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.LayerNorm(6)).to(device)
    tower[0].load_state_dict(model["enc_fc"].state_dict())
    a, b = torch.randn(2, 5, 4, device=device)
    results = [model(a, b), 2 * tower(a) - 2 * tower(b)]
    torch.testing.assert_close(*results)
    gradients = [torch.autograd.grad(out.square().sum(), [*m.parameters()]) for out, m in zip(results, (model, tower))]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    assert model["tower_0_norm"] is model["enc_norm"]
    torch.testing.assert_close(model["enc_norm"].state_dict(), tower[1].state_dict())


def test_shared_parameters_count_once_and_their_work_twice():
    model = network(TOWERS, PAIR)
    profile = model.plan.profile()
    assert profile.parameters == sum(parameter_counts(model).values()) == 30 + 12 + 12
    assert profile.macs == 2 * 24
    assert 'share="enc_fc"' in repr(model) and "54 parameters" in repr(model)
    assert model.plan != resolve(TOWERS.replace(', share="enc"', ""), PAIR)


def test_a_node_takes_its_arguments_from_the_one_that_it_shares():
    model = network(
        'conv(4, 3, padding=1, name="c", trainable=False); conv(share="c"); conv(4, share="c")', ("B", 4, 5, 5)
    )
    x = torch.randn(2, 4, 5, 5)
    torch.testing.assert_close(model(x), model["c"](model["c"](model["c"](x))))
    assert not model["c"].weight.requires_grad and not model.train()["n2"].training


@pytest.mark.parametrize(
    "source",
    [
        'concat(linear(a, name="fc"), linear(b, 3, share="fc"))',
        'concat(linear(a, name="fc"), linear(b, share="fc") + c)',
    ],
)
def test_sizes_are_inferred_across_the_calls(source):
    shapes = {"a": ("B", 4), "b": None} | ({"c": ("B", 3)} if "+ c" in source else {})
    plan = resolve(source, shapes)
    assert plan.output_shape == ("B", 6) and plan.input_shape["b"] == ("B", 4)


def test_a_loop_and_blocks_inside_blocks():
    source = """
def cell(h): tanh(linear(4))
def pair(h):
    cell(name="inner"); cell(share="inner")
pair(name="step")
for _ in range(3): pair(share="step")
"""
    model = network(source, ("B", 4))
    [layer] = {module for module in model.modules() if isinstance(module, nn.Linear)}
    expected = x = torch.randn(2, 4)
    for _ in range(8):
        expected = layer(expected).tanh()
    torch.testing.assert_close(model(x), expected)


def test_the_calls_may_differ_in_length():
    source = """
def read(h):
    layer_norm(attention(2))
    return mean(reshape(h.shape[1] * 2, 2), 1)
read(a, name="enc") * read(b, share="enc")
"""
    model = network(source, {"a": ("B", 3, 4), "b": ("B", "T", 4)})
    assert model(torch.randn(2, 3, 4), torch.randn(2, 7, 4)).shape == (2, 2)


@pytest.mark.parametrize(
    "layer", ["linear(3, {})", "layer_norm({})", "pos_embed(9, {})", "learned_scale(per_channel=True, {})"]
)
def test_a_module_that_does_not_fit_the_second_input_is_refused(layer):
    first, second = (
        layer.format(option).replace("(", f"({name}, ", 1) for name, option in [("a", 'name="m"'), ("b", 'share="m"')]
    )
    error = raised(
        network, f"one = {first}\ntwo = {second}", {"a": ("B", 4, 4), "b": ("B", 6, 6)}, {"one": None, "two": None}
    )
    assert (error.code, error.line) == ("E_CONSTRAINT", 2)


def test_options_belong_on_the_first_call():
    assert "belong on fc" in refusal('linear(4, name="fc"); linear(share="fc", trainable=False)').message


def test_materialize_copy_weights_and_probe():
    plan = resolve(TOWERS, PAIR)
    built = build(plan, initialization_seed=1)
    late = materialize(build(plan, "meta"), "cpu", initialization_seed=1)
    torch.testing.assert_close(late.state_dict(), built.state_dict())
    other = build(plan)
    copy_weights(other, built)
    torch.testing.assert_close(other.state_dict(), built.state_dict())
    assert not probe(built, {"a": torch.randn(64, 4), "b": torch.randn(64, 4)}).findings


def test_the_python_front_end_shares_scopes():
    def function(a, b):
        with ops.scope("enc"):
            left = ops.linear(a, 3)
        with ops.scope("again", share="enc"):
            right = ops.linear(b, 3)
        return left * right

    model = build(resolve_callable(function, PAIR))
    x = torch.randn(2, 4)
    torch.testing.assert_close(model(x, x), model["enc"](x) ** 2)


@pytest.fixture
def autoencoder(device):
    return network(AUTOENCODER, {"x": ("B", 3, "H", "W"), "label": ("B", 5)}, device=device)


def test_named_blocks_run_alone_with_the_same_weights(autoencoder, device):
    x = torch.randn(2, 3, 8, 6, device=device)
    label = torch.randn(2, 5, device=device)
    mu, sigma = autoencoder["encoder"](x)
    style = autoencoder[autoencoder.plan.nodes[5].id](label)
    decoder = autoencoder["decoder"]
    torch.testing.assert_close(decoder(mu * sigma, style), autoencoder(x, label))
    torch.testing.assert_close(decoder(style=style, z=mu), decoder(mu, style))
    assert set(decoder.parameters()) < set(autoencoder.parameters())
    assert decoder["decoder_first"](mu).shape == mu.shape
    assert raised(decoder, x, style).code == "E_RUNTIME"


def test_taking_a_block_changes_nothing_and_it_follows_the_model(autoencoder):
    keys = list(autoencoder.state_dict())
    decoder = autoencoder.eval().half()["decoder"]
    assert not any(module.training for module in (*autoencoder.modules(), *decoder.modules()))
    assert list(autoencoder.state_dict()) == keys
    z = torch.randn(1, 2, 3, 3, dtype=torch.float16, device=autoencoder.device)
    assert decoder(z, z[:, :, 0, 0]).dtype == torch.float16


def test_a_restored_plan_keeps_the_order_of_a_blocks_ports():
    source = 'def f(h, other): return relu(other), tanh(h)\np, q = f(a, b, name="part")\np - q'
    a, b = torch.randn(2, 3, 4)
    part = build(ResolvedPlan.from_json(resolve(source, PAIR).to_json()))["part"]
    torch.testing.assert_close(part(a, b), (b.relu(), a.tanh()))


def test_a_tensor_from_outside_becomes_a_further_input():
    model = network('def f(h): h * b\nf(a, name="part")', PAIR)
    a, b = torch.randn(2, 3, 4)
    torch.testing.assert_close(model["part"](a, b=b), a * b)


def test_a_block_whose_inputs_cannot_be_told_apart_does_not_run_alone():
    model = network('def f(h, other): relu(h) * other\nf(x, x, name="part")', ("B", 4))
    assert "one tensor for several" in raised(model.__getitem__, "part").message
