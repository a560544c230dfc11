"""Modules and functions that do more than map one tensor to another."""

import functools

import pytest
import torch
from torch import nn

from hndl import HNDLError, ops, resolve, resolve_callable
from hndl.torch import copy_weights, load, network, save


def problem(source, shape, **constants):
    with pytest.raises(HNDLError) as caught:
        resolve(source, shape, constants=constants)
    return caught.value.diagnostics[0]


def on_cpu(source, shape, **constants):
    return network(source, shape, constants=constants, device="cpu")


def exported(model, **code):
    names = {}
    exec(model.plan.to_python_source(), names)
    plain = names["Model"](**code)
    plain.load_state_dict(model.state_dict())
    return plain


def scaled(x, by=None):
    return x if by is None else x * by


@pytest.mark.parametrize("use", ["scaled(y, state)", "state[-1]", "y * state", "linear(state, 2)", "y if state else y"])
def test_a_result_that_is_not_batch_first_cannot_be_used(use):
    found = problem(f"y, state = rnn(x)\n{use}", ("B", 5, 4), rnn=nn.GRU(4, 3, batch_first=True), scaled=scaled)
    assert found.code == "E_BINDING"
    assert "the tensor [1, B, 3] from rnn cannot be used" in found.message


def test_a_number_among_the_results_cannot_be_used():
    found = problem("y, n = pair(x)\nscaled(y, n)", ("B", 4), pair=lambda x: (x, 3), scaled=scaled)
    assert "the int from pair" in found.message


def test_tuples_of_tensors_are_arguments():
    cell = nn.LSTMCell(4, 4)
    source = "h, c = cell(x, (tanh(x), sigmoid(x)))\ncat([h, c], 1)"
    model = on_cpu(source, ("B", 4), cell=cell, cat=torch.cat)
    x = torch.randn(3, 4)
    expected = torch.cat(cell(x, (x.tanh(), x.sigmoid())), 1)
    torch.testing.assert_close(model(x), expected)
    torch.testing.assert_close(exported(model, cell=cell, cat=torch.cat)(x), expected)

    made = on_cpu('h, c = Cell(x, (x, x), 4, 4, name="cell")\nh + c', ("B", 4), Cell=nn.LSTMCell)
    torch.testing.assert_close(made(x), sum(made["cell"](x, (x, x))))


@pytest.mark.parametrize("layer", [nn.ReLU(inplace=True), torch.relu_, nn.Dropout(1.0, inplace=True)])
def test_code_that_works_in_place_gets_a_copy(layer):
    model = on_cpu("own(x) + x", ("B", 4), own=layer)
    x = torch.randn(3, 4)
    before = x.clone()
    torch.testing.assert_close(model(x), layer(before.clone()) + before)
    assert torch.equal(x, before)


def test_tracing_leaves_real_tensors_in_a_cache():
    @functools.cache
    def ramp(length):
        return torch.arange(length).float() * torch.tensor(2.0)

    model = on_cpu("tilt()", ("B", 4), tilt=lambda x: x + ramp(x.shape[1]))
    assert model.plan.profile().macs == 0
    assert model(torch.zeros(1, 4)).tolist() == [[0, 2, 4, 6]]


def test_a_model_keeps_its_hooks():
    inner = on_cpu("linear(4)", ("B", 4))
    inner.register_forward_hook(lambda module, args, output: output * 0 + 5)
    assert on_cpu("inner()", ("B", 4), inner=inner)(torch.randn(1, 4)).tolist() == [[5] * 4]


def test_a_shared_class_takes_its_arguments_from_the_first_call():
    model = on_cpu('Linear(4, 4, name="fc"); Linear(share="fc")', ("B", 4), Linear=nn.Linear)
    x = torch.randn(3, 4)
    torch.testing.assert_close(model(x), model["fc"](model["fc"](x)))


def test_a_graph_module_is_a_layer():
    traced = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(4, 2), nn.ReLU()))
    assert resolve("traced()", ("B", 4), constants={"traced": traced}).output_shape == ("B", 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "source", "reason"),
    [
        (lambda: nn.LazyLinear(2), "own()", "is lazy"),
        (lambda: nn.LazyLinear, "own(2)", "is lazy"),
        (lambda: torch.jit.script(nn.Linear(4, 2)), "own()", "TorchScript"),
        (lambda: torch.export.export(nn.Linear(4, 2), (torch.ones(2, 4),)).module(), "own()", "torch.export"),
    ],
)
def test_what_cannot_be_traced_is_named(make, source, reason):
    found = problem(source, ("B", 4), own=make())
    assert (found.code, reason in found.message) == ("E_ARGUMENT", True)


@pytest.mark.filterwarnings("ignore")
def test_a_module_with_a_computed_weight_loads(tmp_path):
    layer = nn.utils.weight_norm(nn.Linear(4, 2))
    model = on_cpu("layer()", ("B", 4), layer=layer)
    save(model, tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors", constants={"layer": layer}, device="cpu")
    x = torch.randn(3, 4)
    torch.testing.assert_close(loaded(x), layer(x))


def test_copying_weights_leaves_the_users_module_alone():
    old, new = nn.Linear(4, 4), nn.Linear(4, 4)
    before = new.weight.detach().clone()
    copied = copy_weights(*(on_cpu("own(); linear(2)", ("B", 4), own=own) for own in (new, old)))
    assert torch.equal(new.weight, before)
    assert copied.kept == ("n1.weight", "n1.bias")
    assert "your own module" in copied.fresh["n0.module.weight"]


def test_named_results_are_read_by_key():
    found = problem("named(x).logits", ("B", 4), named=lambda x: {"logits": x})
    assert found.help == 'write named(x)["logits"]'


def test_a_class_as_an_argument_is_not_to_be_called():
    found = problem("scaled(x, Act)", ("B", 4), scaled=scaled, Act=nn.ReLU)
    assert "functools.partial" in found.help


def test_a_comparison_in_python_is_not_taken_for_a_mask():
    with pytest.raises(HNDLError, match="not a mask"):
        resolve_callable(lambda x: ops.relu(x) * (x != 0), input_shape=("B", 4))


def test_a_norm_that_is_shared_across_ranks_is_exported():
    model = on_cpu('batch_norm(name="norm"); global_avg_pool(); batch_norm(share="norm")', ("B", 3, 4, 4))
    x = torch.randn(5, 3, 4, 4)
    torch.testing.assert_close(exported(model)(x), model(x))


def test_a_block_alone_gives_its_tensors_in_the_order_written():
    source = """
def pair(h):
    first = tanh(h)
    return {"b": sigmoid(h), "a": (first, None)}
parts = pair(name="pair")
parts["b"] + parts["a"][0]
"""
    x = torch.randn(3, 4)
    torch.testing.assert_close(on_cpu(source, ("B", 4))["pair"](x), (x.sigmoid(), x.tanh()))


def test_two_blocks_of_one_name_are_not_merged():
    model = on_cpu('def f(h):\n    relu()\nf(name="a"); f(name="a")', ("B", 4))
    with pytest.raises(HNDLError, match="two calls of blocks are called a"):
        model["a"]


def test_a_shared_function_takes_the_arguments():
    model = on_cpu('a = reshape(x, 2, 2, name="r"); a + reshape(relu(x), share="r")', ("B", 4))
    x = torch.randn(3, 4)
    torch.testing.assert_close(exported(model)(x), (x + x.relu()).reshape(3, 2, 2))
