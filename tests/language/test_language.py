"""What the language means."""

import numpy
import pytest
import torch
from support.helpers import ids, refusal

from hndl import HNDLWarning, analyze, resolve
from hndl.torch import network

X = ("B", 4)

SAME = [
    ("width = 8\nlinear(4 * width)", "linear(32)"),
    ("linear(2 ** 3 ** 2 // 64 + 7 % 4 - -1)", "linear(12)"),
    ("linear(-2 ** 2 + 10); dropout(1 / 4)", "linear(6); dropout(0.25)"),
    ("a, (b, c) = 1, (2, 3)\nd = e = a + b * c\nlinear(d + e)", "linear(14)"),
    ("w = 2\nfor _ in range(2):\n    w *= 3\n    linear(w)", "linear(6); linear(18)"),
    ("for i in range(1, 4): linear(i)", "linear(1); linear(2); linear(3)"),
    ("for i in range(6, 0, -3): linear(i)", "linear(6); linear(3)"),
    ("for c in (3, 5):\n    linear(c)", "linear(3); linear(5)"),
    (
        "for c, p in ((3, 0.1), (5, 0.2)):\n    linear(c); dropout(p)",
        "linear(3); dropout(0.1); linear(5); dropout(0.2)",
    ),
    ("ws = [3, 5]\nfor i in range(2): linear(ws[i])", "linear(3); linear(5)"),
    ("for _ in range(0):\n    relu()\nlinear(2)", "linear(2)"),
    ("h = linear(4)\nadd(h, relu())", "h = linear(4); r = relu(h); add(h, r)"),
    ("h = linear(4); relu(); add(b=h)", "h = linear(4); add(relu(), h)"),
    ("h = linear(3)\nother = x\nrelu()", "relu(linear(x, 3))"),
    ("a, b = split(1); concat([b, a])", "a, b = split(1); concat(b, a)"),
    ("parts = split(1); concat(parts[1], parts[0])", "a, b = split(1); concat(b, a)"),
    ("linear(8),\nrelu(),", "linear(8); relu()"),
    ('"""A docstring."""\nlinear(1_6, bias=True,)\npass', "linear(16)"),
    ("linear(\n    8,  # wide\n) ; \\\nrelu()", "linear(8); relu()"),
    ("reshape((2, 2))", "reshape(shape=[2, 2])"),
]


@pytest.mark.parametrize(("source", "plain"), SAME)
def test_means_the_same_as(source, plain):
    assert resolve(source, X) == resolve(plain, X)


def test_nested_calls_run_in_pythons_order():
    plan = resolve("add(linear(6), linear(6))", X)
    assert [node.args.get("in_features") for node in plan.nodes] == [4, 6, None]


def test_named_ports(device):
    source = "total = add(left, right)\nscore = linear(1)"
    model = network(source, {"left": X, "right": X}, {"score": None, "total": X, "left": None}, device=device)
    left, right = torch.randn(2, 3, 4, device=device)
    for result in (model(left, right), model(right=right, left=left)):
        assert list(result) == ["score", "total", "left"]
        torch.testing.assert_close(result["total"], left + right)


def test_none_leaves_one_output_axis_open():
    assert resolve("conv(kernel_size=3)", ("B", 3, 9, 9), ("B", 5, None, None)).output_shape == ("B", 5, 7, 7)


def test_the_first_node_may_fix_the_input():
    assert resolve("linear(2, in_features=5)").input_shape == ("B", 5)
    assert refusal("relu()", None).code == "E_AMBIGUOUS"


NAMES = [
    ('for c in (7, 9):\n    linear(c, name="fc")', ["fc0", "fc1"]),
    ('for _ in range(2):\n    linear(4, name="fc1")', ["fc1_0", "fc1_1"]),
    (
        'def block(h):\n    linear(4, name="fc")\nblock(name="enc"); block(); block()',
        ["enc_fc", "block_0_fc", "block_1_fc"],
    ),
    ('def block(h):\n    linear(4, name="fc")\nfor _ in range(2): block(name="enc")', ["enc0_fc", "enc1_fc"]),
    ('def a(h): relu(name="r")\ndef b(h):\n    for _ in range(2): a()\nb(name="top")', ["top_a_0_r", "top_a_1_r"]),
    ('def block(h): relu()\nrelu(); block(name="enc"); relu()', ["n0", "enc_n1", "n2"]),
]


@pytest.mark.parametrize(("source", "expected"), NAMES)
def test_node_ids(source, expected):
    assert ids(resolve(source, X)) == expected


BLOCKS = [
    ("def f(h, width=64): linear(width)\nf(128)", "linear(128)"),
    ("def f(h, width=64): linear(width)\nf()", "linear(64)"),
    ("def f(width): linear(width)\nf(3)", "linear(3)"),
    ("def f(width, p): linear(width); dropout(p)\nf(3, 0.5)", "linear(3); dropout(0.5)"),
    ("def f(h): return add(h, linear())\nf(); relu()", "add(x, linear()); relu()"),
    ("def f(h):\n    a, b = split(1)\n    return b, a\np, q = f()\nconcat(p, q)", "a, b = split(1); concat(b, a)"),
    ("w = 5\ndef f(): linear(w)\nw = 6\nf()", "linear(6)"),
    ("w = 5\ndef f(h, v=w): linear(v)\nw = 6\nf()", "linear(5)"),
    ("w = 5\ndef f(h):\n    w = 7\n    linear(w)\nf(); linear(w)", "linear(7); linear(5)"),
    ("def twice(n): return 2 * n\nlinear(twice(3))", "linear(6)"),
    ("def f(width, p=0.5): linear(2 * width); dropout(p)\nf(3)", "linear(6); dropout(0.5)"),
    ("def f(n, w=4):\n    for _ in range(n): linear(w)\nf(2)", "linear(4); linear(4)"),
    ("def f(p, w=4): linear(w); dropout(p=p)\nf(0.5)", "linear(4); dropout(0.5)"),
    ("def f(c, k=1): reshape(1, 4); conv1d(c, k)\nf(3)", "reshape(1, 4); conv1d(3, 1)"),
    ("def g(n): linear(n + 1)\ndef f(w, p=0.5): g(w); dropout(p)\nf(3)", "linear(4); dropout(0.5)"),
    ("def f(inp, w=4):\n    skip = inp\n    linear(w); add(skip, linear())\nf(3)", "linear(3); add(x, linear())"),
    ("def f(inp, w): linear(inp, w)\nf(3)", "linear(3)"),
    ("def f(h, w=4): linear(w)\nf(h=1, w=3)", "linear(3)"),
    ("def f(h): relu()\nh = linear(4)\nadd(h, f(x))", "h = linear(4); add(h, relu(x))"),
]


@pytest.mark.parametrize(("source", "plain"), BLOCKS)
def test_blocks_expand_to(source, plain, device):
    first, second = (network(text, X, device=device, initialization_seed=0).eval() for text in (source, plain))
    assert [(n.op, n.args) for n in first.plan.nodes] == [(n.op, n.args) for n in second.plan.nodes]
    x = torch.randn(3, 4, device=device)
    torch.testing.assert_close(first(x), second(x))


def test_loops_and_blocks_are_remembered_as_groups():
    plan = resolve('def f(h): relu()\nfor _ in range(3):\n    f(name="part")', X)
    loop, block = plan.nodes[2].groups
    assert (loop.kind, loop.position, loop.repeats, block.kind, block.name) == ("loop", 2, 3, "block", "part2")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("linear(width)", 9),
        ("width = 2\nlinear(width)", 9),
        ("width, depth = 2, 1\nlinear(width + depth)", 10),
        ("width = 2\nwidth = width * 2\nlinear(width)", 18),
        ("width *= 2\nlinear(width)", 18),
        ("def f(h):\n    width = 3\n    linear(width)\nlinear(width); f()", 3),
    ],
)
def test_host_constants(source, expected):
    assert resolve(source, X, constants={"width": numpy.int64(9)}).output_shape == ("B", expected)


def test_a_constant_that_is_never_used_is_a_warning():
    with pytest.warns(HNDLWarning, match="did you mean width"):
        resolve("width = 8; linear(width)", X, constants={"widht": 16})


def test_passing_the_current_tensor_to_a_second_port_is_a_warning():
    (warning,) = analyze("add(b=linear(4))", X).diagnostics
    assert warning.severity == "warning" and "same tensor twice" in warning.message


WRONG = [
    ("add(x)", "E_BINDING", "add(b=x)"),
    ("concat(x)", "E_BINDING", "concat(x1=x)"),
    ("relu(x, x)", "E_BINDING", "takes 1 tensor"),
    ("linear(8, x)", "E_BINDING", "put it first"),
    ("relu = 3", "E_NAME", "is an operator"),
    ("def relu(h): tanh()", "E_NAME", "is an operator"),
    ("relu", "E_NAME", "relu()"),
    ('relu(name="a"); relu(name="a")', "E_NAME", "two nodes are called a"),
    ('relu(name="a.b")', "E_NAME", "letters, digits"),
    ("def f(h): f()\nf()", "E_NAME", "calls itself"),
    ("w = 1\ndef f(h):\n    w = w + 1\n    linear(w)\nf()", "E_NAME", "parameter of the block"),
    ("def f(h, a, b): linear(a + b)\nf(1)", "E_ARGUMENT", "needs b"),
    ("def f(h, width): linear(width)\nf(32, 2)", "E_ARGUMENT", "h gets the current tensor"),
    ("def f(unread, width): linear(width)\nf(32, 2)", "E_ARGUMENT", "gets 2 values, too many"),
    ("def f(width, p=0.5): linear(width); dropout(p)\nf(1)", "E_BINDING", "width=1 or p=1"),
    ("def f(d_in, d_out=2): linear(d_in, d_out)\nf(4)", "E_BINDING", "d_in=4 or d_out=4"),
    ("def f(dim, w=2): layer_norm(dim); linear(w)\nf(4)", "E_BINDING", "dim=4 or w=4"),
    ("def f(n): linear(n // 2)\nf()", "E_ARGUMENT", "needs n"),
    ("def f(h): relu()\nh = f\nlinear(h, 2)", "E_NAME", "call it: h()"),
    ("def f(h): relu()\nf(widht=3)", "E_ARGUMENT", "no parameter widht"),
    ("h = relu()\nh()", "E_OPERATOR", "cannot be called"),
    ("a, b = relu()", "E_OUTPUT_ARITY", "not a tuple"),
    ("split(2)", "E_OUTPUT", "returned a tuple"),
    ("out = 3", "E_OUTPUT", "not one tensor"),
    ("out = relu()\ntanh()", "E_BINDING", "out is bound on line 1"),
    ("h = relu()\ntanh()\nh", "E_SYNTAX", "out = h"),
    ("linear(8 / 2)", "E_ARGUMENT", "8 // 2"),
    ("linear(1 // 0)", "E_ARGUMENT", "divides by zero"),
    ("linear(True)", "E_ARGUMENT", "integer"),
    ("linear(0)", "E_ARGUMENT", "inferred"),
    ("dropout(1.5)", "E_ARGUMENT", "not 1.5"),
    ("for _ in 3: relu()", "E_ARGUMENT", "range(3)"),
    ("for _ in range(1, 2, 0): relu()", "E_ARGUMENT", "range"),
    ("return x", "E_SYNTAX", "def block"),
    ('linear(4, policy="up2")', "E_ARGUMENT", "no policy"),
    ('linear(4, init={"weight": "xavier"})', "E_INITIALIZATION", "xavier_uniform()"),
    ('linear(4, init={"weight": normal(sdt=1)})', "E_INITIALIZATION", "std"),
    ("linear(4, trainable=1)", "E_TRAINABILITY", "False"),
    ('linear(4, tie={"weight": "nobody.weight"})', "E_NAME", "nobody"),
    ("__import__('os')", "E_OPERATOR", "no operator"),
]


@pytest.mark.parametrize(("source", "code", "text"), WRONG)
def test_refused(source, code, text):
    error = refusal(source)
    assert [diagnostic.code for diagnostic in error.diagnostics] == [code]
    assert text in str(error) and error.line and error.diagnostics[0].remedies


@pytest.mark.parametrize(
    ("options", "code", "text"),
    [
        ({"input_shape": (3, 32, 32)}, "E_SCHEMA", "B,3,32,32 or B,32,32"),
        ({"input_shape": ()}, "E_SCHEMA", "1 to 8 axes"),
        ({"input_shape": ("B", *[1] * 8)}, "E_SCHEMA", "1 to 8 axes"),
        ({"input_shape": ("B", 0)}, "E_SCHEMA", "positive"),
        ({"input_shape": ("B", 2.0)}, "E_SCHEMA", "positive"),
        ({"input_shape": ("B", "__import__('os')")}, "E_SCHEMA", "not a size"),
        ({"input_shape": 4}, "E_SCHEMA", "tuple"),
        ({"output_shape": ("B", "T")}, "E_SCHEMA", "no input's axis"),
        ({"output_shape": {"score": None}}, "E_OUTPUT", "never assigned"),
        ({"input_shape": {"x": X, "unread": X}}, "E_BINDING", "unread"),
        ({"input_shape": {"a b": X}}, "E_NAME", "letters"),
        ({"input_shape": {"relu": X}}, "E_NAME", "is an operator"),
        ({"dtype": "float64"}, "E_DTYPE", "bfloat16"),
        ({"input_dtype": {"y": "int64"}}, "E_DTYPE", "not an input"),
        ({"constants": {"f": object()}}, "E_ARGUMENT", "a constant is"),
        ({"limits": {"max_node": 3}}, "E_ARGUMENT", "max_nodes"),
        ({"registry": "builtins"}, "E_REGISTRY", "Registry.builtins()"),
    ],
)
def test_wrong_declarations(options, code, text):
    error = refusal("relu()", **options)
    assert error.code == code and text in str(error)
    assert analyze("relu()", **{"input_shape": X, **options}).diagnostics == error.diagnostics


def test_a_parameter_that_may_be_a_forgotten_number_is_a_warning():
    with pytest.warns(HNDLWarning, match="width gets the current tensor"):
        resolve("def f(width): linear(width)\nf()", X, ("B", 2))
