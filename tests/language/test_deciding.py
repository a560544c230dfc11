"""Conditions, lists, comprehensions and functions, which are all worked out while the network is built."""

import math

import pytest
from support.helpers import ids, refusal
from torch import nn

from hndl import Arg, Registry, analyze, resolve

FLAT = ("B", 4)


def widths(source, **options):
    return [node.args["out_features"] for node in resolve(source, FLAT, **options).nodes if node.op == "linear"]


@pytest.mark.parametrize(
    "program",
    [
        "sizes = [n * m for n in range(1, 4) if n != 2 for m in (1, 5)]",
        "sizes = [1, 2]\nother = sizes\nother += [3]\nother = other + [4]\nsizes.append(other.pop(0) + other.pop())",
        "a, *rest, b = 1, 2, 3, 4\nsizes = [b, *rest[::-1], a, *[7] * 2]",
        "sizes = [i + a * b for i, (a, b) in enumerate(zip((1, 2), reversed([3, 4])), 1)]",
        "sizes = [min(3, 2), max([1, 5]), round(2.5), round(3.5), int(7.9), abs(-3), len('abc'), sum(range(4))]",
        "sizes = [ceil(1.2), floor(3.9), int(sqrt(17)), int(log2(64)), pow(2, 3), int(exp(log(9.5)))]",
        "sizes = [0 or 3, 2 and 5, 1 + (not []), 4 if None is None else 9, 1 + (1 < 2 <= 2 != 3), 1 + (2 > 3 > 1 / 0)]",
        "sizes = [1 + ('a' in {'a': 1}), 1 + (3 not in (1, 2)), 1 + any([0, 2]), 1 + all(n for n in [1, 0])]",
        "sizes = []\nfor n in range(5):\n  if n == 0: pass\n  elif n % 2: sizes.append(n)\n  else: sizes.extend([n])",
        "def first(limit):\n    for n in range(9):\n        if n * n > limit: return n\nsizes = [first(5), first(20)]",
        "n = 7\nsizes = [n for n in (1, 2)] + [n]",
        "def grow(items): items.append(len(items))\nsizes = [5]\ngrow(sizes); grow(sizes)",
    ],
)  # fmt: skip
def test_a_program_means_what_it_does_in_python(program):
    names = {name: getattr(math, name) for name in ("ceil", "floor", "sqrt", "log2", "exp", "log")}
    exec(program, names)
    assert widths(f"{program}\nfor size in sizes: linear(size)") == list(names["sizes"])


def test_only_the_chosen_branch_makes_layers():
    source = "def unit(h, stride=1, skip=None):\n    linear(8) if stride != 1 else relu()\n    skip is None or tanh()\n"
    assert [node.op for node in resolve(source + "unit(); unit(2, skip=x)", FLAT).nodes] == ["relu", "linear", "tanh"]


def test_operators_and_blocks_are_values():
    source = """
def gate(h): h * sigmoid()
def layer(h, act=gelu): linear(4); act()
layer(); layer(act=gate)
for act in (relu, tanh): act()
[silu, mish][1]()
(elu if act == tanh else relu)()
"""
    expected = ["linear", "gelu", "linear", "sigmoid", "times", "relu", "tanh", "mish", "elu"]
    assert [node.op for node in resolve(source, FLAT).nodes] == expected


def test_a_comprehension_is_a_loop_with_numbered_names():
    plan = resolve('concat(linear(x, n, name="branch") for n in (2, 3))', FLAT)
    assert ids(plan) == ["branch0", "branch1", "n2"] and plan.output_shape == ("B", 5)


def test_a_list_of_one_needs_no_join():
    plan = resolve("seen = [x]\nfor _ in range(3): seen.append(linear(concat(*seen), 2))\nconcat(seen)", FLAT)
    assert [node.args["in_features"] for node in plan.nodes if node.op == "linear"] == [4, 6, 8]


def test_a_layer_keeps_a_list_as_it_was():
    plan = resolve("sizes = [2, 2]\nreshape(sizes)\nsizes.append(5)", FLAT)
    assert plan.nodes[0].args["shape"] == (2, 2)


@pytest.mark.parametrize(
    ("source", "operators"),
    [
        ("def residual(skip): skip + linear()\nresidual()", ["linear", "plus"]),
        ("def residual(skip):\n    h = linear()\n    return skip + h\nresidual()", ["linear", "plus"]),
        ("def head(tokens, n=2): linear(tokens[:, :n], n)\nhead(3)", ["index", "linear"]),
        ("def wide(z, n=2): linear(z.shape[1] * n)\nwide(3)", ["linear"]),
        ("def squash(z, n=2): tanh(z * n)\nsquash(3)", ["times", "tanh"]),
        ("def double(n): return 2 * n\nlinear(double(3))", ["linear"]),
    ],
)
def test_a_first_parameter_in_the_new_forms(source, operators):
    assert [node.op for node in resolve(source, FLAT).nodes] == operators


def test_a_number_that_could_be_for_the_tensor_is_refused():
    error = refusal("def residual(skip, width=4): skip + linear(width)\nresidual(4)")
    assert error.code == "E_BINDING" and "could be for skip or for width" in error.message


@pytest.mark.parametrize("name", ["exp", "std", "stack", "max", "len", "zip", "index", "plus", "parameter", "share"])
def test_a_new_builtin_takes_no_name(name):
    assert widths(f"{name} = 3\nlinear({name})") == [3]
    assert widths(f"{name} = linear(3)\nrelu()\nadd({name}, linear())") == [3, 3]
    assert widths(f"def {name}(h, n): linear(n)\n{name}(5)") == [5]
    assert widths(f"def f(h, {name}): linear({name})\nf({name}=6)") == [6]
    assert widths(f"linear({name})", constants={name: 7}) == [7]

    class Mine(nn.Module):
        def __init__(self, share):
            super().__init__()

        def forward(self, x):
            return x

    registry = Registry.builtins()
    declare = registry.operator(
        name, summary="Mine.", shape="x[B, ...] -> out[B, ...]", args={"share": Arg(int, help="Any.")}
    )
    declare(Mine)
    plan = resolve(f"{name}(2); {name}(share=3)", FLAT, registry=registry)
    assert [(node.identity, node.args["share"], node.options.share) for node in plan.nodes] == [
        (name, 2, None),
        (name, 3, None),
    ]


@pytest.mark.parametrize(
    "source",
    [
        "[0 for a in range(9999) for b in range(9999)]",
        "n = [[0 for a in range(9999)] for b in range(9999)]",
        "n = [0] * 10**12",
        "n = list(range(10**12))",
        "n = [0]\nfor _ in range(99): n = n + n",
        "n = [0]\nfor _ in range(99): n += n",
        "n = [0]\nfor _ in range(99): n = [*n, *n]",
        "n = 'a'\nfor _ in range(99): n = n + n",
        "n = []\nn.append(n)\nif n == n: relu()",
        "n = [0] * 9999\nfor a in range(9999):\n    for b in range(9999): m = max(n)",
        "n = x.shape[1]\nfor _ in range(99): n = n * n",
        "for a in range(9999):\n    for b in range(9999): x = x + 1",
        "for a in range(9999):\n    if x.shape[1]:\n        for b in range(9999): pass",
        "n = " + "-" * 5000 + "1",
    ],
    ids=lambda source: source[:60],
)
def test_a_config_always_ends(source):
    assert refusal(source).code == "E_RESOURCE"


def test_a_list_cannot_grow_under_its_own_loop():
    assert "changes while the loop" in refusal("n = [1]\nfor a in n: n.append(a)\nrelu()").message


def test_a_long_config_is_not_refused_for_a_branch_that_it_does_not_take():
    source = """
def layer(h, seen):
    if h.shape[1] == 4 or seen: return relu()
    for _ in range(40000): tanh()
seen = []
for _ in range(600): layer(seen=seen); seen.append(0)
"""
    assert len(resolve(source, FLAT).nodes) == 600


@pytest.mark.parametrize(
    "source",
    [
        "if widht > 2:\n    h = linear(2)\n    def f(h): relu()\nelse:\n    h = linear(3)\nf(h)",
        "skips = []\nif tpyo: skips.append(relu())\nconcat(x, skips.pop())",
        "parts = [linear(x, n) for n in wdths]\nconcat(parts)",
        "h = rleu()\nlinear(h + x, h.shape[1])[:, 0]",
        "if 1 = 1:\n    h = relu()\nelse:\n    h = tanh()\nlinear(h, 2)",
        "h = reshape(3)\nlinear(h, h.shape[1] * h.ndim)",
    ],
)
def test_one_mistake_is_one_diagnostic(source):
    assert len(analyze(source, FLAT).diagnostics) == 1
