"""Wording is behaviour: whole messages are compared, and every offered edit must work."""

import pickle

import pytest
from support.helpers import raised, refusal

from hndl import HNDLWarning, analyze, resolve
from hndl.torch import network

IMAGE = ("B", 3, 32, 32)


def test_the_output_contract_is_blamed_on_the_number_that_breaks_it():
    assert str(refusal("linear(16)\nrelu()", ("B", 4), ("B", 8))) == (
        "E_CONSTRAINT: the network ends with 16 features, but output_shape asks for 8\n"
        "  1 | linear(16)\n"
        "    |        ^^ set here\n"
        "  note: relu (line 2) keeps this width\n"
        "  note: [B, 16] is not [B, 8]\n"
        "  help: write linear() to have the width inferred"
    )


def test_a_skip_that_is_off_by_one():
    error = refusal('top = conv(8, policy="same3")\nmax_pool(2)\nup = upsample(2)\nconcat(top, up)', ("B", 3, 25, 25))
    assert str(error) == (
        "E_CONSTRAINT: concat needs up to have the height 25 and the width 25 to match top [B, 8, 25, 25],"
        " but it is [B, 8, 24, 24]\n"
        "  4 | concat(top, up)\n"
        "    | ^^^^^^^^^^^^^^^\n"
        "  note: 25 is the height of the input x [B, 3, 25, 25]\n"
        "  note: the height goes 25 (input x) → 12 (max_pool, line 2) → 24 (upsample, line 3)\n"
        "  help: stretch up to match with resize(like=top)\n"
        "  help: the nearest smaller input that fits is [B, 3, 24, 24]\n"
        "  help: the nearest larger input that fits is [B, 3, 26, 26]"
    )


def test_a_feature_map_that_shrinks_to_nothing():
    analysis = analyze("max_pool(2)\n" * 5, ("B", 1, 28, 28))
    (error,) = analysis.diagnostics
    assert error.line == 5
    assert error.notes == (
        "the height goes 28 (input x) → 14 (max_pool, line 1) → 7 (max_pool, line 2) → 3 (max_pool, line 3)"
        " → 1 (max_pool, line 4)",
    )
    assert [node.output_shapes["out"][2] for node in analysis.nodes[:4]] == [14, 7, 3, 1]


def test_a_line_in_a_loop_is_reported_once_with_its_pass():
    (error,) = analyze("def down(h): max_pool(2)\nfor _ in range(9):\n    down()", ("B", 1, 28, 28)).diagnostics
    assert error.notes[-1] == "in down, called on line 3, in pass 5 of the loop on line 2"
    assert len(analyze("for _ in range(9):\n    rleu()", IMAGE).diagnostics) == 1


def test_every_independent_problem_is_reported_in_one_run():
    source = "a = conv(x, 8, 50)\nb = rleu(x)\nc = conv(x, 8 3)\nd = conv(x, 4, 3)\nlinear(d, 2)\nout = concat(a, b, c)"
    analysis = analyze(source, IMAGE)
    assert [(d.code, d.line) for d in analysis.diagnostics] == [
        ("E_CONSTRAINT", 1), ("E_OPERATOR", 2), ("E_SYNTAX", 3), ("E_CONSTRAINT", 5),
    ]  # fmt: skip
    assert analysis.plan is None
    assert analysis.nodes[2].output_shapes["out"] == ("B", 4, 30, 30)


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("linear()\nrelu()\nlinear()\nrelu()\nlinear(2)", [1, 3]),
        ("add(linear(x), linear(x))\nlinear(2)", [1]),
        ("linear()\nrleu()\nlinear(2)", [2]),
        ("linear()\nrelu(]\nlinear(2)", [2]),
        ("h = linaer(3)\nadd(h, linear())\nlinear(2)", [1]),
        ("a, b = spilt(2)\nadd(a, b)", [1]),
        ("def f(h:\n    relu()\nf()\nlinear(2)", [1]),
        ("while True:\n    h = relu()\nlinear(h, 2)", [1]),
        ("linear(x)\nlinear(x, 2)", [1]),
    ],
)
def test_one_mistake_is_one_diagnostic(source, lines):
    assert [diagnostic.line for diagnostic in analyze(source, ("B", 4)).diagnostics] == lines


FIXES = [
    ("conv(8, 3)\nlinear(2)", "conv(8, 3)\nflatten()\nlinear(2)"),
    ("conv(8, 3); linear(2)", "conv(8, 3); flatten(); linear(2)"),
    ("h = conv(8, 3)\nout = relu(linear(h, 2))", "h = conv(8, 3)\nout = relu(linear(flatten(h), 2))"),
    ("def f(h):\n    linear(2)\nf()", "def f(h):\n    flatten()\n    linear(2)\nf()"),
    ("add(x, conv(3, 3))", "add(x, conv(3, 3, padding=1))"),
    ("conv(8, 3)\nadd(x, conv(3, 5))", None),
    ("conv(3, 8, 3)", "conv(8, 3)"),
    ("conv(3, 8, kernel_size=3)", "conv(8, kernel_size=3)"),
    ("batch_norm(3)", "batch_norm()"),
    ("Conv2D(8, 3)", "conv(8, 3)"),
    ("torch.nn.MaxPool2d(2)", "max_pool(2)"),
    ("Conv2D(8, 3)(x)", "conv(x, 8, 3)"),
    ("x.flatten()", "flatten(x)"),
    ("x ^ 2", "x ** 2"),
    ("conv(filters=8, kernel_size=3)", "conv(out_channels=8, kernel_size=3)"),
    ('conv(8, 3, activation="relu")', "conv(8, 3); relu()"),
    ('h = conv(8, 3, activation="tanh")', "h = tanh(conv(8, 3))"),
    ("relu(inplace=True)", "relu()"),
    ("patch_embed(8, 4); attention(embed_dim=8, heads=2)", "patch_embed(8, 4); attention(heads=2)"),
    ("conv(8, 3x3)", "conv(8, (3, 3))"),
    ("conv(8 3)", "conv(8, 3)"),
    ("relu() tanh()", "relu(); tanh()"),
    ("conv(8, kernel_size: 3)", "conv(8, kernel_size= 3)"),
    ("conv(8, 3, bias=false)", "conv(8, 3, bias=False)"),
    ("conv(8, 3, padding=same)", 'conv(8, 3, padding="same")'),
    ("for _ in range(2)\n    relu()", "for _ in range(2):\n    relu()"),
    ("relu(conv(8, 3)  # stem\ntanh()", "relu(conv(8, 3))  # stem\ntanh()"),
    ("relu())", "relu()"),
    ("conv(2^3, 3)", "conv(2**3, 3)"),
    ("// stem\nrelu()", "# stem\nrelu()"),
    ("h = relu(); tanh(); add(h)", "h = relu(); tanh(); add(b=h)"),
]


@pytest.mark.parametrize(("source", "mended"), FIXES)
def test_the_first_fix(source, mended):
    (diagnostic,) = analyze(source, IMAGE).diagnostics
    assert diagnostic.fixes
    assert mended in (None, diagnostic.fixes[0].apply(source))
    for fix in diagnostic.fixes:
        assert not analyze(fix.apply(source), fix.input_shape or IMAGE).errors


def test_an_edit_that_would_not_resolve_is_not_offered():
    (diagnostic,) = analyze("conv(8, 3)\nlinear(2)\nmax_pool(2)", IMAGE).diagnostics
    assert diagnostic.fixes == () and "flatten()" in diagnostic.help


def test_an_edit_that_would_rewire_a_neighbour_is_not_offered():
    shapes, dtypes = {"x": ("B", 4), "ids": ("B", 4)}, {"ids": "int64"}
    assert analyze("add(ids, linear(x, 4))", shapes, input_dtype=dtypes).errors[0].fixes
    assert not analyze("add(ids, linear(4))", shapes, input_dtype=dtypes).errors[0].fixes
    assert not analyze("Softmax2d()", IMAGE).errors[0].fixes


def test_a_sequence_where_features_are_asked_for():
    (error,) = analyze("lstm(8)\nlinear()", ("B", "T", 4), ("B", 2)).errors
    assert error.fixes[0].apply("lstm(8)\nlinear()") == "lstm(8)\npool_tokens()\nlinear()"


def test_an_image_that_looks_channels_last_is_a_warning():
    with pytest.warns(HNDLWarning, match=r"permute\(3, 1, 2\)"):
        plan = resolve("batch_norm(); relu(); conv(8, 3, padding=1)", ("B", 32, 32, 3))
    assert len(plan.diagnostics) == 1
    assert not analyze(plan.diagnostics[0].fixes[0].apply(plan.source), ("B", 32, 32, 3)).diagnostics


def test_carets_stand_under_wide_characters_and_tabs():
    assert str(refusal("層 =\tlinear(幅)")).splitlines()[1:3] == ["  1 | 層 =    linear(幅)", "    |                ^^"]


def test_quoted_source_cannot_steer_a_terminal():
    assert "\x1b" not in str(refusal('relu(name="\x1b[2J")'))


def test_a_long_line_is_quoted_around_the_mistake():
    quoted = str(refusal("relu(); " * 300 + "rleu(); " + "relu(); " * 300)).splitlines()[1]
    assert "rleu" in quoted and len(quoted) < 120


def test_errors_pickle():
    error = refusal("rleu()")
    assert pickle.loads(pickle.dumps(error)).diagnostics == error.diagnostics


def test_explain_follows_a_number_backwards_through_the_source():
    model = network('linear(name="project")\nreshape(6)\nrelu()\ndeconv(policy="up2")', ("B", 20), ("B", 1, 8, 8))
    assert model.plan.explain("project") == (
        "project: linear (line 1) [B, 20] → [B, 96]\n"
        "  in_features = 20\n"
        "    20 is the width of the input x [B, 20]\n"
        "  out_features = 96\n"
        "    reshape (line 2) gives the channel count 6\n"
        "    8 is the height of output_shape [B, 1, 8, 8]\n"
        "    deconv (line 4) needs the height 4 = 8 / 2\n"
        "    8 is the width of output_shape [B, 1, 8, 8]\n"
        "    deconv (line 4) needs the width 4 = 8 / 2\n"
        "    reshape (line 2) needs the width 96 = 6 × 4 × 4\n"
        "  width of the output = 96: the same as out_features"
    )


@pytest.mark.parametrize("mistake", ["nope()", "reshape(7, 7)", "linear(8); nope(); relu()"])
@pytest.mark.parametrize("rest", ["mean(1)", "transpose(1, 2)", "softmax(dim=2)", "reshape(5, 4)", "flatten()"])
def test_nothing_is_built_on_the_rank_that_linear_guesses_after_a_mistake(mistake, rest):
    mended = resolve(f"linear(4); {rest}; linear(2)", ("B", 5, 6))
    analysis = analyze(f"{mistake}; linear(4); {rest}; linear(2)", ("B", 5, 6))
    assert len(analysis.errors) == sum(node.status == "failed" for node in analysis.nodes) == 1
    assert analysis.nodes[-1].args["in_features"] in (None, mended.nodes[-1].args["in_features"])


def test_a_chain_keeps_its_widths_after_a_mistake():
    assert analyze("nope(); linear(4); relu(); linear(2)", ("B", 6)).nodes[-1].args["in_features"] == 4


@pytest.mark.parametrize("source", ["linear(4)", "linear(); relu(); linear(4)", "reshape(2, 3)"])
def test_a_message_calls_the_declared_output_what_its_author_did(source):
    flagged = str(raised(resolve, f"# hndl: -i B,6 -o B,3,3\n{source}"))
    assert "-o " in flagged and "output_shape" not in flagged
    assert "output_shape" in str(raised(resolve, source, ("B", 6), ("B", 3, 3)))
