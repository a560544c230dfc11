import pytest
import torch

from hndl import resolve
from hndl.torch import network
from tests.operators.basic_support import assert_agree, check_refusal

TOKENS = ("B", "T", 8)


def test_every_example_gets_the_weight(device):
    model = network('concat(parameter(2, 8, name="p"), x)', TOKENS, device=device)
    weight = model["p"].weight
    assert weight.shape == (2, 8)
    assert_agree(model, lambda x: torch.cat([weight.repeat(3, 1, 1), x], 1), torch.randn(3, 5, 8, device=device))


def test_only_the_batch_size_is_read():
    model = network("parameter(2, 3)", ("B", "T"), input_dtype="int64", device="cpu").half()
    out = model(torch.zeros(5, 7, dtype=torch.int64))
    assert (out.shape, out.dtype) == ((5, 2, 3), torch.float16)
    assert out.data_ptr() == model[0].weight.data_ptr()


@pytest.mark.parametrize(
    "rest", ["flatten()", "reshape(4, 4)", "attention(2)", "lstm(3)", "conv1d(2, 3)", "group_norm(2)"]
)
def test_layers_take_the_view_as_they_take_a_copy(rest):
    model = network(f"parameter(2, 8); {rest}", ("B", 1), device="cpu")
    assert_agree(model, lambda x: model[1:](model[0].weight.repeat(3, 1, 1)), torch.zeros(3, 1))


def test_it_starts_from_a_small_normal():
    weight = network("parameter(100, 100)", ("B", 1), initialization_seed=0)[0].weight
    assert weight.mean().item() == pytest.approx(0, abs=1e-3)
    assert weight.std().item() == pytest.approx(0.02, rel=0.05)


def test_options():
    source = """a = parameter(1, 8, name="a", init={"weight": 3})
b = parameter(1, 8, name="b", tie={"weight": "a.weight"})
c = parameter(1, 8, name="c", trainable=False)
concat(a, b, c, x); linear(2, name="head", bias=False)"""
    model = network(source, TOKENS, device="cpu")
    assert model["b"].weight is model["a"].weight
    assert torch.equal(model["a"].weight, torch.full((1, 8), 3.0))
    assert not model["c"].weight.requires_grad
    groups = [(list(map(id, group["params"])), group["weight_decay"]) for group in model.param_groups(0.1)]
    assert groups == [([id(model["head"].weight)], 0.1), ([id(model["a"].weight)], 0.0)]


@pytest.mark.parametrize("alias", ["parameter", "constant"])
@pytest.mark.parametrize("sizes", [(), (3,), (2, 1, 2, 1, 2, 1, 2)])
def test_the_shape_is_written_or_inferred(alias, sizes):
    for written in ("", ", ".join(map(str, sizes))):
        model = network(f"add(x, {alias}({written}))", ("B", *sizes), device="cpu")
        assert model.plan.nodes[0].args["shape"] == sizes
        assert model(torch.zeros(2, *sizes)).shape == (2, *sizes)


def test_its_shape_reaches_the_layers_before_its_reader():
    assert resolve("add(linear(), parameter(7))", ("B", 2)).nodes[0].args["out_features"] == 7


@pytest.mark.parametrize(
    ("source", "code", "text"),
    [
        ("parameter()", "E_AMBIGUOUS", "parameter"),
        ("add(x, parameter())", "E_CONSTRAINT", "1 in place of T"),
        ("parameter(1, 2, 3, 4, 5, 6, 7, 8)", "E_ARGUMENT", "7 is the most"),
        ("parameter(0, 8)", "E_ARGUMENT", "at least 1"),
        ("parameter(8, value=1)", "E_ARGUMENT", 'init={"weight": 0}'),
    ],
)
def test_refusals(source, code, text):
    check_refusal(source, TOKENS, code, text)
