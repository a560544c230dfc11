"""One model at every size that fits."""

import itertools
import math
import random

import pytest
import torch
from support.helpers import planned_shapes, raised, real_shapes, refusal
from torch import nn

from hndl import HNDLWarning, ResolvedPlan, analyze, resolve
from hndl.shapes import Dim
from hndl.shapes.conditions import Condition, Conditions
from hndl.torch import build, network

UNET = """
def double(h, c):
    conv(c, policy="same3"); relu()
def up(h, skip, c):
    concat(deconv(c, policy="up2"), skip); double(c)
s1 = double(2); max_pool(2)
s2 = double(2); max_pool(2)
s3 = double(2); max_pool(2)
s4 = double(2); max_pool(2)
double(4)
for skip in (s4, s3, s2, s1):
    up(skip=skip, c=2)
conv(1, 1)
"""
GPT = """
embedding(50, 16, name="embed"); pos_embed(12)
for _ in range(2):
    transformer_block(2, causal=True)
layer_norm(); linear(50, bias=False, tie={"weight": "embed.weight"})
"""


def test_a_unet_runs_exactly_where_its_layers_would(device):
    model = network(UNET, ("B", 3, "H", "W"), device=device)
    assert model.plan.conditions == ("H % 16 == 0", "W % 16 == 0")
    assert model.plan.output_shape == ("B", 1, "H", "W")
    for height in range(1, 66):
        x = torch.zeros(1, 3, height, 32, device=device)
        if height % 16 == 0:
            assert real_shapes(model, {"x": x}) == planned_shapes(model.plan, B=1, H=height, W=32)
        else:
            assert raised(model, x).code == "E_RUNTIME"


def test_a_size_that_breaks_a_condition_names_it_and_its_neighbours():
    error = raised(network(UNET, ("B", 3, "H", "W")), torch.zeros(1, 3, 100, 32))
    assert str(error) == (
        "E_RUNTIME: H = 100 does not fit: the network needs H % 16 == 0\n"
        '  5 |     concat(deconv(c, policy="up2"), skip); double(c)\n'
        "    |     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n"
        "  note: required by concat (line 5)\n"
        "  help: the nearest sizes that work: H=96 or H=112"
    )


def test_a_gpt_runs_at_every_length_up_to_its_table(device):
    model = network(GPT, ("B", "T"), input_dtype="int64", device=device).eval()
    tokens = torch.randint(50, (2, 13), device=device)
    assert model.plan.conditions == ("T <= 12",)
    whole = model(tokens[:, :12])
    for length in range(1, 13):
        torch.testing.assert_close(model(tokens[:, :length]), whole[:, :length], atol=1e-4, rtol=1e-4)
    assert "T=12" in str(raised(model, tokens))


def test_a_parameter_cannot_depend_on_a_free_axis():
    error = refusal("conv(8, 3)\nflatten()\nlinear(10)", ("B", 3, "H", 6))
    assert (error.code, error.line) == ("E_CONSTRAINT", 3)
    assert "free axis H" in str(error) and "flatten (line 2)" in str(error) and "8 × (H-2) × 4" in str(error)
    assert refusal("layer_norm()", ("B", 3, "D")).code == "E_CONSTRAINT"


def test_a_free_axis_is_never_solved_for():
    with pytest.warns(HNDLWarning, match="fits only T == 5"):
        plan = resolve("add(a, b)", {"a": ("B", "T", 4), "b": ("B", 5, 4)})
    assert plan.conditions == ("T == 5",) and plan.input_shape["a"] == ("B", "T", 4)


def test_conditions_that_exclude_each_other_are_an_error():
    error = refusal("pos_embed(4)\na, out = split(4)", ("B", "T", 2))
    assert error.line == 2 and "T <= 4" in str(error)


def test_a_condition_that_follows_from_others_is_not_listed():
    assert resolve("patch_embed(8, 4)", ("B", 3, "H", "W")).conditions == ("H % 4 == 0", "W % 4 == 0")


def test_axes_with_one_name_must_agree_at_run_time():
    model = network("concat(a, b, axis=-1)", {"a": ("B", "T", 2), "b": ("B", "T", 3)})
    assert "T is 5" in str(raised(model, torch.zeros(1, 5, 2), torch.zeros(1, 6, 3)))
    model = network("add(a, b)", {"a": ("B", "T"), "b": ("B", "S")})
    assert "S == T" in str(raised(model, torch.zeros(1, 5), torch.zeros(1, 1))).replace("T == S", "S == T")


def test_the_batch_axis_can_be_doubled():
    assert resolve("concat(x, x, axis=0); relu()", ("B", 3), ("2*B", 3)).output_shape == ("2*B", 3)
    assert refusal("add(concat(x, x, axis=0), x)").code == "E_CONSTRAINT"


@pytest.fixture
def plain(registry):
    """Operators whose relations were written with only ints in mind."""

    def declare(alias, rule, forward):
        def relation(s):
            length = s.axis("x", 1)
            if length is not None:
                s.axis("out", 1, rule(s, length))

        module = type(alias, (nn.Module,), {"forward": lambda self, x: forward(x)})
        registry.operator(alias, summary="For tests.", shape="x[B, T, D] -> out[B, U, D]", relation=relation)(module)

    def even_only(s, n):
        if n % 2:
            s.error("E_CONSTRAINT", f"the length {n} is odd")
        return n

    declare("halve", lambda s, n: math.ceil(n / 2), lambda x: x[:, ::2])
    declare("guarded", lambda s, n: n + 1 if isinstance(n, int) else None, lambda x: torch.cat([x, x[:, :1]], 1))
    declare("even", even_only, lambda x: x)
    declare("first", lambda s, n: min(n, 3), lambda x: x[:, :3])
    declare("collapsed", lambda s, n: n if n > 8 else 1, lambda x: x if x.shape[1] > 8 else x[:, :1])
    declare("quirky", lambda s, n: 1 if n == 11 else n, lambda x: x[:, :1] if x.shape[1] == 11 else x)
    declare("doubled", lambda s, n: 2 * n, lambda x: x.repeat(1, 2, 1))
    return registry


@pytest.mark.parametrize(
    ("alias", "length", "probed"),
    [
        ("halve", "n0_T", True),
        ("guarded", "n0_T", True),
        ("even", "T", True),
        ("first", "n0_T", True),
        ("collapsed", "n0_T", True),
        ("doubled", "2*T", False),
    ],
)
def test_relations_written_for_ints_work_unchanged(plain, alias, length, probed):
    plan = resolve(f"{alias}(); linear(2)", ("B", "T", 4), registry=plain)
    assert (plan.output_shape, plan.nodes[0].probed) == (("B", length, 2), probed)
    assert ResolvedPlan.from_json(plan.to_json(), plain) == plan
    model = build(plan)
    for n in (4, 10, 2, 6, 4):
        fixed = resolve(f"{alias}(); linear(2)", ("B", n, 4), registry=plain).output_shape
        assert model(torch.zeros(1, n, 4)).shape[1:] == fixed[1:]


@pytest.mark.parametrize(
    ("source", "length", "text"),
    [("even()", 7, "the length 7 is odd"), ("quirky()", 11, "[B, T, 4]"), ("halve(); pos_embed(5)", 11, "n0_T <= 5")],
)
def test_what_probing_missed_is_caught_at_each_new_size(plain, source, length, text):
    model = network(source, ("B", "T", 4), registry=plain)
    model(torch.zeros(1, 10, 4))
    for _ in range(2):
        error = raised(model, torch.zeros(1, length, 4))
        assert error.code == "E_RUNTIME" and text in str(error)


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ("t = transpose(2, 3); add(add(x, t), add(t, x))", 1),
        ("t = transpose(2, 3); concat(add(max_pool(x, 2), max_pool(t, 2)), max_pool(add(t, x), 2))", 3),
    ],
)
def test_conditions_are_listed_once_and_admit_the_same_sizes(source, kept):
    plan = resolve(source, ("B", 1, "H", "W"))
    assert len(plan.conditions) == kept
    for height, width in itertools.product(range(1, 6), repeat=2):
        admitted = all(eval(condition, {"H": height, "W": width}) for condition in plan.conditions)
        assert admitted == bool(analyze(source, ("B", 1, height, width)).plan)


@pytest.mark.parametrize("seed", range(40))
def test_reduced_conditions_hold_where_all_of_them_do(seed):
    rng, axes = random.Random(seed), [Dim.named(name) for name in "STU"]

    def side(axis):
        return rng.choice([axis, axis, axis, axis // 2, axis + 1])

    given = [
        Condition(side(a), rng.choice(["==", "==", "<=", ">="]), side(b))
        for a, b in map(rng.sample, [axes] * 4, [2] * 4)
    ]
    merged = Conditions(given).merged()
    for sizes in (dict(zip("STU", values)) for values in itertools.product(range(1, 6), repeat=3)):
        assert all(c.holds(sizes) for c in merged) == all(c.holds(sizes) for c in given)


@pytest.mark.parametrize(
    ("source", "constants"), [("conv(w, 1)", {"w": 8}), ("relu()", {"w": 8}), ("w = 8; relu()", {})]
)
def test_a_constant_with_the_name_of_a_free_axis_is_a_warning(source, constants):
    (warning,) = analyze(source, ("B", 3, "w", "w"), constants=constants).diagnostics
    assert warning.severity == "warning" and "write 8 in it" in warning.help
