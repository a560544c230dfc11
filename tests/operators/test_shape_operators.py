import random

import pytest
import torch
from torch.nn import functional as F

from hndl import HNDLError, resolve
from hndl.shapes import evaluate, parse_size
from hndl.torch import network
from tests.operators.basic_support import assert_agree, check_refusal, random_sizes, repaired

IMAGE = ("B", 4, 6, 6)


def listed(numbers):
    return ", ".join(map(str, numbers))


def any_axis(rng, sizes):
    return rng.choice([axis for axis in range(-len(sizes) - 1, len(sizes) + 2) if axis % (len(sizes) + 1) or axis > 0])


# Each draws a call and its meaning in PyTorch. The meaning raises where the call must be refused.
def permute(rng, sizes):
    order = rng.sample(range(1, len(sizes) + 1), len(sizes))
    order = [axis - rng.choice((0, len(sizes) + 1)) for axis in order]
    return f"permute({listed(order)})", lambda x: x.permute(0, *order)


def transpose(rng, sizes):
    first, second = any_axis(rng, sizes), any_axis(rng, sizes)
    return f"transpose({first}, {second})", lambda x: x.transpose(first, second)


def reduce(rng, sizes):
    alias, axis = rng.choice(("mean", "sum")), any_axis(rng, sizes)
    keep = len(sizes) == 1 or rng.random() < 0.5
    return f"{alias}({axis}, keepdim={keep})", lambda x: getattr(x, alias)(axis, keep)


def pad(rng, sizes):
    mode = rng.choice(("constant", "reflect", "replicate"))
    if mode == "constant":
        amounts = [rng.randint(-1, 3) for _ in range(2 * rng.randint(1, len(sizes)))]
        crop, grow = [min(n, 0) for n in amounts], [max(n, 0) for n in amounts]
        return f"pad({listed(amounts)}, value=0.5)", lambda x: F.pad(filled(F.pad(x, crop)), grow, value=0.5)
    amounts = [rng.randint(0, 3) for _ in range(2 * rng.randint(1, min(3, len(sizes))))]

    def padded(x):
        kept = x.shape[: -len(amounts) // 2]
        return F.pad(x.flatten(0, len(kept) - 1), amounts, mode).unflatten(0, kept)

    return f"pad({listed(amounts)}, mode={mode!r})", padded


def split(rng, sizes):
    axis, size = any_axis(rng, sizes), rng.randint(1, 3)
    source = f"a, b = split({size}, dim={axis}); concat(b, a, a, axis={axis})"

    def swapped(x):
        a, b = x.tensor_split([size], axis)
        return torch.cat([filled(b), a, a], axis)

    return source, swapped


def chunk(rng, sizes):
    axis = any_axis(rng, sizes)
    return f"a, b = chunk(2, dim={axis}); sub(a, b)", lambda x: torch.stack(x.chunk(2, axis)[::-1]).diff(dim=0)[0]


def reshape(rng, sizes):
    if rng.random() < 0.2:
        return "flatten()", lambda x: x.flatten(1)
    shape = [rng.randint(1, 3) for _ in range(rng.randint(0, 3))]
    shape.insert(rng.randint(0, len(shape)), -1)
    return f"reshape({listed(shape)})", lambda x: torch.stack([example.reshape(shape) for example in x])


def filled(x):
    if not x.numel():
        raise RuntimeError("empty")
    return x


@pytest.mark.parametrize("draw", [permute, transpose, reduce, pad, split, chunk, reshape])
def test_random_calls_agree_with_pytorch(draw, device):
    """With fixed sizes and with a free one: the same refusals, shapes, values and gradients."""
    rng, accepted = random.Random(draw.__name__), 0
    for _ in range(40):
        sizes = random_sizes(rng)
        (source, meaning), x = draw(rng, sizes), torch.randn(2, *sizes, device=device)
        free = rng.randrange(len(sizes))
        try:
            expected = filled(meaning(x)).shape
        except (RuntimeError, IndexError):
            expected = None
        for shape in (sizes, (*sizes[:free], "N", *sizes[free + 1 :])):
            if expected is None:
                with pytest.raises(HNDLError):
                    network(source, ("B", *shape), device=device)(x)
                continue
            model, accepted = network(source, ("B", *shape), device=device), accepted + 1
            planned = [evaluate(parse_size(str(size)), {"B": 2, "N": sizes[free]}) for size in model.plan.output_shape]
            assert planned == list(expected), source
            assert not any(node.probed for node in model.plan.nodes), source
            assert_agree(model, meaning, x)
    assert accepted >= 16


@pytest.mark.parametrize(
    ("rest", "output", "width"),
    [
        ("permute(2, 1)", (9, 5), 9),
        ("transpose(-1, 1)", (9, 5), 9),
        ("mean(1)", (9,), 9),
        ("sum(-2, keepdim=True)", (1, 9), 9),
        ("pad(1, 2, 3, 4)", (12, 9), 6),
        ("flatten()", (45,), 9),
        ("reshape(3, -1)", (3, 15), 9),
        ("a, b, c = chunk(3, dim=-1); add(a, add(b, c))", (5, 9), 27),
        ("a, out = split(2, dim=2)", (5, 9), 11),
        ("concat(x, relu(), axis=2)", (5, 9), 7),
        ('cast("float64")', (5, 9), 9),
    ],
)
def test_sizes_are_inferred_backwards(rest, output, width):
    assert resolve(f"linear(); {rest}", ("B", 5, 2), ("B", *output)).nodes[0].args["out_features"] == width


def test_a_reduced_size_is_not_guessed():
    check_refusal("linear(); mean(2)", ("B", 5, 2), "E_AMBIGUOUS", "out_features", output_shape=("B", 5))


@pytest.mark.parametrize("dtype", ["int64", "bool"])
@pytest.mark.parametrize(
    "source",
    [
        "identity()", "permute(2, 1)", "transpose(1, 2)", "flatten()", "reshape(2, -1)", "pad(1, 0, value=1)",
        "concat(x, x)", "a, out = split(1)", "a, out = chunk(2)",
    ],
)  # fmt: skip
def test_any_dtype_is_kept(source, dtype):
    model, x = network(source, ("B", 4, 3), input_dtype=dtype), torch.ones(2, 4, 3, dtype=getattr(torch, dtype))
    assert model.plan.outputs[0].dtype == dtype
    assert model(x).dtype == x.dtype and model(x).all()


def test_chunk_undoes_a_join_of_batches(device):
    source = "concat(a, b, axis=0); left, right = chunk(2, dim=0)"
    model = network(source, {"a": ("B", 3), "b": ("B", 3)}, {"left": ("B", 3), "right": ("B", 3)}, device=device)
    a, b = torch.randn(2, 5, 3, device=device)
    assert model.plan.conditions == ()
    torch.testing.assert_close(model(a, b), {"left": a, "right": b})


@pytest.mark.parametrize("source", ["permute(1, 3, 2)", "transpose(2, 3); transpose(2, 3)", "transpose(1, 2)"])
def test_a_moved_axis_keeps_its_origin(source):
    check_refusal(f"{source}\na, out = chunk(2, dim=3)", ("B", 4, 7, 7), "E_CONSTRAINT", "of the input x [B, 4, 7, 7]")


def test_cast(device):
    x = torch.tensor([[-1.5, 0.0, 2.7]], device=device)
    assert network('cast("int32")', ("B", 3), device=device)(x).tolist() == [[-1, 0, 2]]
    assert network('cast("bool")', ("B", 3), device=device)(x).tolist() == [[True, False, True]]
    model = network("cast(); linear(2)", ("B", 3), input_dtype="int64", dtype="bfloat16", device=device)
    assert model(x.long()).dtype == torch.bfloat16
    assert model.half()(x.long()).dtype == torch.float16
    assert network('cast("float32")', ("B", 3), device=device).half()(x.half()).dtype == torch.float32


@pytest.mark.parametrize(
    ("source", "shape", "code", "text"),
    [
        ("permute(0, 3, 1, 2)", IMAGE, "E_ARGUMENT", "write permute(3, 1, 2)"),
        ("permute(2, 0, 1)", IMAGE, "E_ARGUMENT", "write permute(3, 1, 2)"),
        ("permute(1, 1, 2)", IMAGE, "E_ARGUMENT", "each axis from 1 to 3 once"),
        ("permute()", IMAGE, "E_ARGUMENT", "after the batch"),
        ("permute(2, 1)", IMAGE, "E_CONSTRAINT", "[B, 4, 6, 6] has 4"),
        ("transpose(0, 1)", IMAGE, "E_CONSTRAINT", "batch axis"),
        ("mean(-4)", IMAGE, "E_CONSTRAINT", "batch axis"),
        ("a, out = chunk(2)", ("B", 7), "E_CONSTRAINT", "7 is not a multiple of 2"),
        ("chunk(100000)", ("B", 7), "E_ARGUMENT", "at most 1024"),
        ("a, out = split(7)", ("B", 7), "E_CONSTRAINT", "nothing for the rest"),
        ("a, out = split(2, dim=0)", ("B", 7), "E_CONSTRAINT", "batch axis"),
        ("pad(1)", IMAGE, "E_ARGUMENT", "pad(1, 1, 1, 1)"),
        ("pad(1, 2, 3)", IMAGE, "E_ARGUMENT", "not 3"),
        ("pad(1, 1, 1, 1)", ("B", 4), "E_CONSTRAINT", "only 1 after the batch"),
        ("pad(-3, -3)", IMAGE, "E_CONSTRAINT", "crops 6"),
        ('pad(6, 0, mode="reflect")', IMAGE, "E_CONSTRAINT", 'mode="replicate"'),
        ('pad(-1, 0, mode="reflect")', IMAGE, "E_ARGUMENT", "negative"),
        ('pad(1, 1, mode="reflect", value=2)', IMAGE, "E_ARGUMENT", "no effect"),
        ('pad(1, 1, 1, 1, 1, 1, 1, 1, mode="replicate")', (*IMAGE, 6), "E_ARGUMENT", "at most 3 axes"),
        ('cast("int64"); pad(1, 1, value=0.5)', IMAGE, "E_DTYPE", "whole number"),
        ('cast("float16"); pad(1, 1, value=-1e9)', IMAGE, "E_DTYPE", "65504"),
        ('cast("bool"); pad(1, 1, mode="reflect")', IMAGE, "E_DTYPE", "bool"),
        ("reshape(-1, -1)", IMAGE, "E_ARGUMENT", "more than one -1"),
        ("reshape(5, -1)", IMAGE, "E_RESHAPE", "144"),
        ('concat(x, cast("int64"))', IMAGE, "E_DTYPE", "int64"),
    ],
)
def test_refusals(source, shape, code, text):
    check_refusal(source, shape, code, text)


@pytest.mark.parametrize(
    ("source", "shape", "expected"),
    [
        ("mean(1); conv(2, 1)", IMAGE, "mean(1, keepdim=True); conv(2, 1)"),
        ("a, out = chunk(2)", ("B", 7, 8), "a, out = chunk(2, dim=-1)"),
        ("a, out = split(7)", ("B", 7, 8), "a, out = split(7, dim=-1)"),
        ("reshape(4, 30)", IMAGE, "reshape(4, -1)"),
        ("reshape(-1, 1, 12, 12); conv(3, 3)", IMAGE, "reshape(1, 12, 12); conv(3, 3)"),
        ("concat(a, b)", {"a": ("B", 5, 3), "b": ("B", 5, 4)}, "concat(a, b, axis=-1)"),
        ("concat(a, b)", {"a": IMAGE, "b": ("B", 4)}, "concat(flatten(a), b)"),
    ],
)
def test_edits(source, shape, expected):
    assert repaired(source, shape) == expected
