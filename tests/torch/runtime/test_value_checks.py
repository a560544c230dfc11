"""What a model refuses at run time because the numbers would be wrong, although the shapes are right."""

import contextlib

import pytest
import torch
from support.helpers import need_torch, raised
from torch import nn

from hndl import Arg, Example, HNDLWarning, analyze
from hndl.testing import check_operator
from hndl.torch import network

X = ("B", 4)
MASKED = {"x": ("B", "T", 4), "mask": ("B", "T")}


def declare(registry, forward, shape="x[B, ...] -> out[B, ...]", **fields):
    module = type("Mine", (nn.Module,), {"forward": forward, "__init__": lambda self, **_: nn.Module.__init__(self)})
    registry.operator("mine", summary="For tests.", shape=shape, **fields)(module)
    return registry


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("source", ["mine()", "h = linear(4); add(h, mine())"])
def test_an_operator_that_writes_to_its_input_is_refused_and_harms_nothing(registry, source, mode):
    model = network(source, X, registry=declare(registry, lambda self, x: x.relu_()))
    with mode():
        x = -torch.ones(2, 4)
        for _ in range(2):
            assert "in place" in str(raised(model, x))
    assert x.eq(-1).all()


def test_a_write_that_happens_only_in_training_is_refused(registry):
    declare(registry, lambda self, x: nn.functional.dropout(x, 0.5, self.training, inplace=True))
    model = network("mine()", X, registry=registry).eval()
    model(torch.ones(2, 4))
    assert "in place" in str(raised(model.train(), torch.ones(2, 4)))


def test_only_the_first_pass_at_a_size_copies_and_gradients_cross_the_copy(registry):
    seen = []
    model = network("add(x, mine())", X, registry=declare(registry, lambda self, x: seen.append(x) or x * x))
    x = torch.randn(2, 4, requires_grad=True)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(model(x).sum(), x)[0], 1 + 2 * x)
    assert [tensor is x for tensor in seen] == [False, True]


@pytest.mark.parametrize("dtype", ["float64", "bool", "float16"])
def test_an_operator_that_returns_another_dtype_is_refused(registry, dtype):
    declare(registry, lambda self, x: x.to(getattr(torch, dtype)))
    error = raised(network("mine()", X, registry=registry), torch.ones(2, 4))
    assert f"mine returned {dtype}, but the plan has float32" in str(error)


def test_the_dtype_check_follows_casts_and_autocast(registry):
    model = network("linear(4); mine()", X, registry=declare(registry, lambda self, x: x @ x.new_ones(4, 4)))
    with torch.autocast("cpu"):
        assert model(torch.ones(2, 4)).dtype == torch.bfloat16
    assert model.double()(torch.ones(2, 4).double()).dtype == torch.float64


@pytest.mark.parametrize("call", ["attention(2", "transformer_block(2", "lstm(4", "pos_embed(8", 'pool_tokens("mean"'])
@pytest.mark.parametrize(("dtype", "hidden"), [("float32", -torch.inf), ("float32", torch.nan), ("int64", -10000)])
def test_an_additive_mask_is_refused_on_any_call(call, dtype, hidden):
    model = network(f"{call}, mask=mask)", MASKED, input_dtype={"mask": dtype})
    x, kind = torch.randn(1, 3, 4), getattr(torch, dtype)
    expected = model(x, torch.tensor([[1, 1, 0]], dtype=kind))
    additive = torch.tensor([[0, 0, hidden]], dtype=kind)
    assert "(mask == 0).to(mask.dtype)" in str(raised(model, x, additive))
    torch.testing.assert_close(model(x, (additive == 0).to(additive.dtype)), expected)


def test_the_additive_mask_of_an_unpadded_batch_is_a_warning():
    with pytest.warns(HNDLWarning, match="all zeros"):
        network("pool_tokens(mask=mask)", MASKED)(torch.ones(1, 3, 4), torch.zeros(1, 3))


def test_a_masked_model_still_traces_and_maps():
    need_torch("2.6", "torch.fx on promote_types")
    model, inputs = network("pool_tokens(mask=mask)", MASKED), (torch.randn(2, 3, 4), torch.ones(2, 3))
    expected = model(*inputs)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(*inputs), expected)
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(*inputs), expected)
    torch.testing.assert_close(torch.vmap(model)(*(tensor[None] for tensor in inputs))[0], expected)


def test_the_harness_tries_a_batch_of_one(registry):
    examples = [Example("mine()", ("B", 3, 4))]
    declare(registry, lambda self, x: x.mean(1, True).squeeze(), "x[B, T, D] -> out[B, D]", examples=examples)
    with pytest.raises(AssertionError, match=r"returned \[4\] at B=1"):
        check_operator(registry, "mine")


@pytest.mark.parametrize("length", [8, "T"])
@pytest.mark.parametrize(
    "rule",
    [
        lambda s, n: s.axis("out", 1, n / 2),
        lambda s, n: s.interval("out", 1, n / 2, n),
        lambda s, n: s.require(n / 2, ">=", 1, ""),
    ],
)
def test_a_relation_that_divides_with_a_slash(registry, rule, length):
    declare(registry, lambda self, x: x, "x[B, T] -> out[B, U]", relation=lambda s: rule(s, s.axis("x", 1)))
    (error,) = analyze("mine()", ("B", length), registry=registry).diagnostics
    assert error.code == "E_REGISTRY" and "//" in error.help


def test_because_marks_a_written_argument_and_explains_a_default(registry):
    def relation(s):
        s.require(s.axis("x", 1), "%", s.args["step"], "no", because=["step"])

    declare(registry, lambda self, x: x, relation=relation, args={"step": Arg(int, 3, help="A step.")})
    assert analyze("mine()", X, registry=registry).errors[0].notes == ("3 is step of mine (line 1), by default",)
    assert analyze("mine(5)", X, registry=registry).errors[0].column == 6
