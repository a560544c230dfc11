"""Arithmetic and indexing on tensors, against PyTorch's reading of the same text."""

import ast
import itertools
import random

import pytest
import torch
from support.helpers import refusal
from torch import nn

from hndl import Registry, ResolvedPlan, analyze, ops, resolve, resolve_callable
from hndl.language import syntax_tree as s
from hndl.language.line_parser import parse_line
from hndl.torch import network


@pytest.mark.parametrize(
    "source",
    [
        "a + b", "a - b", "a * b", "a / b", "a ** b", "b - a", "-a", "1 - a", "2 / a", "2 ** a", "a ** -0.5", "a / 3",
        "-a ** 2", "a - b - a", "a / b * a", "a * True", "sum([a, b, a])", "div(a, b)", "div(1, a)", "pow(a, 2)",
        "a @ transpose(b * a, 1, 2)", "maximum(a, b)", "minimum(a, b)", "a / a.shape[1]", "a.shape[1] - 1 - a",
    ],
)  # fmt: skip
def test_values_and_gradients(source, device):
    model = network(
        f"out = ({source}) + 0 * a + 0 * b" if "@" not in source else source,
        {"a": "B,T,4", "b": "B,1,4"},
        device=device,
    )
    inputs = {"a": torch.rand(2, 4, 4, device=device) + 0.5, "b": torch.rand(2, 1, 4, device=device) + 0.5}
    leaves = [tensor.requires_grad_() for tensor in inputs.values()]
    functions = {name: getattr(torch, name) for name in ("div", "pow", "transpose", "maximum", "minimum")}
    results = [model(**inputs), eval(source, {**inputs, **functions})]
    torch.testing.assert_close(*results)
    gradients = [torch.autograd.grad(out.square().sum(), leaves, materialize_grads=True) for out in results]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("source", "given", "wanted", "widths"),
    [
        ("skip = linear(6)\nlinear(9)\nskip + linear()", ("B", 4), None, [6, 9, 6]),
        ("linear(x) * linear(x)", ("B", 4), ("B", 7), [7, 7]),
        ("linear(x, 1) + linear(x)", ("B", 4), None, [1, 1]),
        ("linear(x, 1) + linear(x)", ("B", 4), ("B", 5), [1, 5]),
        ("linear(x, 1) * linear(x) + x", ("B", 4), None, [1, 4]),
        ("gate = linear()\nconcat(gate * x, gate)", ("B", 4), ("B", 5), [1]),
        ("2 * linear() - 1", ("B", 4), ("B", 3), [3]),
        ("linear()[:, 1:-2]", ("B", 4), ("B", 3), [6]),
        ("linear()[:, None, :, None]", ("B", 4), ("B", 1, 3, 1), [3]),
        ("linear(x, 5) @ transpose(linear(x), 1, 2)", ("B", "T", 4), None, [5, 5]),
    ],
)
def test_inference(source, given, wanted, widths):
    plan = resolve(source, given, wanted)
    assert [node.args["out_features"] for node in plan.nodes if node.op == "linear"] == widths


@pytest.mark.parametrize("source", ["linear()[:, :3]", "linear()[:, ::2]"])
def test_a_slice_that_fits_several_sizes_fixes_none(source):
    assert refusal(source, ("B", 4), ("B", 3)).code == "E_AMBIGUOUS"


def test_an_inferred_size_has_its_reason():
    plan = resolve('skip = linear(6)\nlinear(9)\nskip + linear(name="back")', ("B", 4))
    assert "line 1" in plan.explain("back")


def test_integers_stay_integers_and_nothing_is_cast():
    model = network("2 * x + 1 - x", ("B",), input_dtype="int64")
    assert torch.equal(model(torch.tensor([3, 4])), torch.tensor([4, 5]))
    for source in ("x / 2", "x * 0.5", "x + cast(x)", "x ** 2"):
        [error] = analyze(source, ("B",), input_dtype="int64").diagnostics
        assert error.code == "E_DTYPE"
        mended = network(error.fixes[0].apply(source), ("B",), input_dtype="int64")
        expected = eval(source, {"x": torch.tensor([3.0, 4.0]), "cast": lambda x: x})
        torch.testing.assert_close(mended(torch.tensor([3, 4])), expected)


def test_every_slice_of_a_fixed_and_of_a_free_axis():
    bounds = ["", "0", "2", "-1", "-3", "9"]
    for start, stop, step in itertools.product(bounds, bounds, ["", "2"]):
        source = f"x[:, {start}:{stop}:{step}]"
        free = analyze(source, ("B", "T")).plan
        for length in (1, 4, 5, 12):
            expected = eval(source, {"x": torch.zeros(1, length)}).shape[1]
            fixed = analyze(source, ("B", length)).plan
            assert (fixed.output_shape[1] if fixed else 0) == expected, (source, length)
            if free and all(eval(condition, {"T": length}) for condition in free.conditions):
                assert eval(str(free.output_shape[1]), {"T": length}) == expected > 0, (source, length)
        assert free or eval(source, {"x": torch.zeros(1, 10)}).numel() == 0, source


@pytest.mark.parametrize("seed", range(4))
def test_random_indices(seed):
    chance = random.Random(seed)
    x = torch.randn(2, 3, 4, 5)
    for _ in range(40):
        parts = chance.choices([":", "0", "-1", "2", "None", "1:", ":2", "::2", "..."], k=chance.randint(1, 4))
        source = f"x[{', '.join([chance.choice([':', '...']), *parts])}]"
        analysis = analyze(source, ("B", 3, 4, 5))
        if analysis.plan:
            torch.testing.assert_close(network(source, ("B", 3, 4, 5))(x), eval(source), msg=source)
            assert analysis.plan.output_shape[1:] == eval(source).shape[1:]
        else:
            axes = [part for part in parts if part not in ("None", "...")]
            assert source.count("...") > 1 or len(axes) > 3 or (source.startswith("x[...") and len(axes) == 4), source


def test_signs_mean_the_same_beside_operators_of_the_users_with_their_names():
    registry = Registry.builtins()
    for alias in ("div", "index", "plus"):
        registry.operator(alias, summary="Mine.", shape="x[B, ...] -> out[B, ...]")(type("Mine", (nn.Tanh,), {}))
    model = network("div(plus(x) / 2 + 1)[:, 0]; index()", ("B", 3), registry=registry)
    x = torch.randn(2, 3)
    torch.testing.assert_close(model(x), (x.tanh() / 2 + 1).tanh()[:, 0].tanh())
    assert ResolvedPlan.from_json(model.plan.to_json(), registry) == model.plan
    assert "lacks" in pytest.raises(ValueError, ResolvedPlan.from_json, model.plan.to_json()).value.message


def test_the_python_front_end_gives_the_same_plan():
    def function(x):
        _, length, width = x.shape
        h = -x[:, 1:] * 2 + ops.linear(x[:, :-1], width) / length
        return (1 - h) ** 2 @ ops.transpose(ops.reshape(x, length, x.ndim + 1), 1, 2)

    source = """
_, length, width = x.shape
h = -x[:, 1:] * 2 + linear(x[:, :-1], width) / length
(1 - h) ** 2 @ transpose(reshape(x, length, x.ndim + 1), 1, 2)
"""
    assert resolve_callable(function, ("B", "T", 4)) == resolve(source, ("B", "T", 4))


def grouped(node):
    """An expression with brackets around every operation."""
    match node:
        case s.Binary() | s.Logical():
            return f"({grouped(node.left)} {node.operator} {grouped(node.right)})"
        case s.Unary():
            return f"({node.sign}{grouped(node.operand)})"
        case s.Not():
            return f"(not {grouped(node.operand)})"
        case s.Comparison(operands=[first, *rest]):
            return f"({grouped(first)}{''.join(f' {op} {grouped(part)}' for op, part in zip(node.operators, rest))})"
    return node.name


def test_precedence_is_pythons():
    chance = random.Random(0)
    signs = ["+", "-", "*", "/", "//", "%", "@", "**", "<", "==", "in", "not in", "is", "is not", "and", "or"]
    compared = 0
    for _ in range(600):
        operands = [chance.choice(["", "", "", "-", "not ", "- -"]) + name for name in "abcd"]
        text = operands[0] + "".join(f" {chance.choice(signs)} {operand}" for operand in operands[1:])
        try:
            expected = ast.parse(text)
        except SyntaxError:
            assert analyze(text, ("B", 4)).errors[0].code == "E_SYNTAX", text
            continue
        if text.count(" and ") < 2 and text.count(" or ") < 2:  # Python makes one node of a longer row of these
            _, [statement] = parse_line(text)
            assert ast.dump(ast.parse(grouped(statement.value))) == ast.dump(expected), text
            compared += 1
    assert compared > 250
