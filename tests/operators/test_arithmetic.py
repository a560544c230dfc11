import random

import pytest
import torch

from hndl import HNDLError, resolve
from hndl.torch import network
from tests.operators.basic_support import assert_agree, check_refusal, random_sizes, refusal, repaired, shaken

IMAGE, SEQUENCE = ("B", 4, 6, 6), ("B", "T", 8)


def pair(a, b):
    return {"a": ("B", *a), "b": ("B", *b)}


@pytest.mark.parametrize("alias", ["add", "sub", "mul"])
def test_same_shape_operators(alias, device):
    rng = random.Random(alias)
    for _ in range(4):
        sizes = random_sizes(rng)
        model = network(f"{alias}(a, b)", pair(sizes, sizes), device=device)
        assert_agree(model, getattr(torch, alias), *torch.randn(2, 3, *sizes, device=device))
    assert resolve(f"{alias}(linear(x), linear(x, 9))", ("B", 3)).nodes[0].args["out_features"] == 9


@pytest.mark.parametrize("alias", ["add", "mul"])
def test_broadcasting_accepts_what_pytorch_does(alias, device):
    rng, accepted = random.Random(alias), 0
    for _ in range(40):
        rank = rng.randint(1, 4)
        a, b = ([rng.choice((1, 1, 2, 3)) for _ in range(rank)] for _ in range(2))
        try:
            expected = torch.broadcast_shapes(a, b)
        except RuntimeError:
            check_refusal(f"broadcast_{alias}(a, b)", pair(a, b), "E_CONSTRAINT", "only an axis of size 1 stretches")
            continue
        model, accepted = network(f"broadcast_{alias}(a, b)", pair(a, b), device=device), accepted + 1
        assert model.plan.output_shape == ("B", *expected)
        assert_agree(model, getattr(torch, alias), torch.randn(2, *a, device=device), torch.randn(2, *b, device=device))
    assert 10 < accepted < 40


def test_broadcasting_free_axes():
    plan = resolve("broadcast_add(a, b)", pair(("T", 1), (1, "S")))
    assert (plan.output_shape, plan.conditions) == (("B", "T", "S"), ())
    model = network("broadcast_add(a, b)", pair(("T", 4), ("S", 4)))
    with pytest.raises(HNDLError, match="E_RUNTIME"):
        model(torch.zeros(2, 5, 4), torch.zeros(2, 1, 4))


def test_broadcasting_infers_only_what_is_unique():
    assert resolve("broadcast_mul(linear(x, 1), linear(x))", ("B", 3), ("B", 7)).nodes[1].args["out_features"] == 7
    assert resolve("broadcast_mul(linear(x), linear(x))", ("B", 3), ("B", 1)).nodes[1].args["out_features"] == 1
    check_refusal("broadcast_mul(x, linear())", ("B", 3), "E_AMBIGUOUS", output_shape=("B", 3))


def test_matmul(device):
    rng = random.Random(0)
    for _ in range(6):
        *outer, n, k, m = random_sizes(rng, 3, 5)
        model = network("matmul(a, b)", pair((*outer, n, k), (*outer, k, m)), device=device)
        a, b = torch.randn(2, *outer, n, k, device=device), torch.randn(2, *outer, k, m, device=device)
        assert model.plan.output_shape == ("B", *outer, n, m)
        assert model.plan.profile().macs == a[0].numel() * m
        assert_agree(model, lambda a, b: torch.einsum("...nk,...km->...nm", a, b), a, b)


def test_matmul_infers_both_widths():
    plan = resolve("matmul(linear(a), linear(b))", pair(("T", 3), (5, 4)), ("B", "T", 9))
    assert [node.args["out_features"] for node in plan.nodes[:2]] == [5, 9]


def test_where_ignores_what_it_does_not_choose(device):
    shapes = {"cond": ("B", 5), **pair((5,), (5,))}
    model = network("where(cond, a, b)", shapes, input_dtype={"cond": "bool"}, device=device)
    cond, (a, b) = torch.rand(3, 5, device=device) < 0.5, torch.randn(2, 3, 5, device=device)
    assert_agree(model, lambda c, a, b: a.masked_fill(~c, 0) + b.masked_fill(c, 0), cond, a / cond, b / ~cond)


def test_scales(device):
    x = torch.randn(3, 4, device=device)
    assert_agree(network("scale(-2.5)", ("B", 4), device=device), lambda x: -2.5 * x, x)
    assert not network("learned_scale()", ("B", 4), device=device)(x).any()
    model = network("learned_scale(init_value=0.5)", ("B", 4), device=device)
    assert model[0].gamma.tolist() == [0.5]
    assert_agree(model, lambda x: x * model[0].gamma[0], x)


@pytest.mark.parametrize(("low", "high"), [(-0.5, 0.25), (0, 1e9), (-1e300, 0.5), (1, 1)])
def test_clamp(low, high, device):
    model, x = network(f"clamp({low}, {high})", ("B", 20), device=device), torch.randn(3, 20, device=device)
    assert_agree(model, lambda x: x.clamp(max(low, -100), min(high, 100)), x)
    assert torch.equal(model.half()(x.half()), x.half().clamp(max(low, -100), min(high, 100)))


def test_constant_follows_the_model(device):
    model = network("constant(2, 3, value=1.5)", ("B", "T"), input_dtype="int64", device=device)
    ids = torch.zeros(5, 7, dtype=torch.int64, device=device)
    torch.testing.assert_close(model(ids), torch.full((5, 2, 3), 1.5, device=device))
    assert model.half()(ids).dtype == torch.float16
    assert not model.state_dict()


def test_constant_takes_its_shape_from_its_reader():
    assert resolve("sub(constant(value=1), x)", IMAGE).nodes[0].args["shape"] == (4, 6, 6)


def test_hopfield(device):
    model = shaken("hopfield(7, beta=2.0, steps=3)", SEQUENCE, device)
    stored = model[0].stored

    def expected(x):
        x = torch.nn.functional.layer_norm(x, (8,))
        for _ in range(3):
            x = (2 * x @ stored.T).softmax(-1) @ stored
        return x

    assert stored.shape == (7, 8)
    assert_agree(model, expected, torch.randn(2, 5, 8, device=device))
    assert model.plan.profile(T=5).macs == 3 * 2 * 5 * 7 * 8


def test_hopfield_recalls_a_pattern_from_a_noisy_copy():
    model = network("hopfield(5, beta=50.0, steps=2, normalize=False)", ("B", 64))
    stored = model[0].stored.detach()
    torch.testing.assert_close(model(stored + 0.05 * torch.randn(5, 64)), stored)


@pytest.mark.parametrize(
    ("source", "shape", "code", "text"),
    [
        ("add(a, b)", pair((5, 8), (1, 8)), "E_CONSTRAINT", "broadcast_add stretches"),
        ("sub(a, b)", pair((5, 8), (1, 8)), "E_CONSTRAINT", "broadcast_add(a, scale(b, -1))"),
        ("mul(a, b)", pair((4, 6, 6), (4,)), "E_CONSTRAINT", "reshape(4, 1, 1), then use broadcast_mul"),
        ("add(a, b)", pair((5,), (8,)), "E_CONSTRAINT", "project one tensor"),
        ("add(a, b)", pair((5, 2, 2), (8, 2, 2)), "E_CONSTRAINT", "kernel_size=1"),
        ("broadcast_add(a, b)", pair((2, 3, 4), (3, 4)), "E_CONSTRAINT", "same number of axes"),
        ("broadcast_add(concat(x, x, axis=0), x)", ("B", 4), "E_CONSTRAINT", "batch size is 2*B in one and B"),
        ("matmul(a, b)", pair((2, 3, 4), (1, 4, 5)), "E_CONSTRAINT", "[B, 1, 4, 5]"),
        ("matmul(x, x)", ("B", 4), "E_CONSTRAINT", "reshape(1, -1)"),
        ("where(x, x, x)", ("B", 4), "E_DTYPE", "bool"),
        ("clamp(6, 0)", ("B", 4), "E_ARGUMENT", "write clamp(0, 6)"),
        ("clamp(1e39, 1e40)", ("B", 4), "E_DTYPE", "float32 cannot hold"),
        ("constant(2, value=1e39)", ("B", 4), "E_DTYPE", "float32 cannot hold"),
        ("constant(1, 2, 3, 4, 5, 6, 7, 8)", ("B", 4), "E_ARGUMENT", "leave the batch axis out"),
        ("constant()", ("B", 4), "E_AMBIGUOUS", "constant"),
        ("add(x, constant())", SEQUENCE, "E_CONSTRAINT", "1 in place of T"),
        ("hopfield(4, steps=1000000)", ("B", 4), "E_ARGUMENT", "at most 100"),
    ],
)
def test_refusals(source, shape, code, text):
    check_refusal(source, shape, code, text)


def test_a_failed_broadcast_traces_both_sizes():
    assert str(refusal("broadcast_add(x, linear(3))", ("B", 8))) == (
        "E_CONSTRAINT: broadcast_add cannot line up [B, 8] and [B, 3]: the width is 8 in one and 3 in the other\n"
        "  1 | broadcast_add(x, linear(3))\n"
        "    | ^^^^^^^^^^^^^^^^^^^^^^^^^^^\n"
        "  note: 8 is the width of the input x [B, 8]\n"
        "  note: 3 is out_features of linear (line 1)\n"
        "  help: only an axis of size 1 stretches;"
        " if both widths are meant, project one tensor to the other's with linear"
    )


@pytest.mark.parametrize(
    ("source", "shape", "expected"),
    [
        ("broadcast_mul(a, b)", pair((6, 6, 6), (6,)), "broadcast_mul(a, reshape(b, 6, 1, 1))"),
        ("broadcast_add(a, b)", pair((8,), ("T", 8)), "broadcast_add(reshape(a, 1, 8), b)"),
        ("broadcast_mul(a, b)", pair(("T", 8), ("T",)), "broadcast_mul(a, reshape(b, -1, 1))"),
        ("matmul(a, b)", pair((5, 8), (7, 8)), "matmul(a, transpose(b, -2, -1))"),
    ],
)
def test_edits(source, shape, expected):
    assert repaired(source, shape) == expected
