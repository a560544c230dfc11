import random

import pytest
import torch
from torch import nn

from hndl import Registry, analyze, resolve
from hndl.torch import network
from tests.operators.spatial_support import (
    assert_inferred_backwards,
    assert_same,
    call,
    noise,
    planned_shape,
    refusal,
    shaken,
)

FAMILY = {"max_pool": nn.MaxPool2d, "avg_pool": nn.AvgPool2d, "max_pool1d": nn.MaxPool1d, "avg_pool1d": nn.AvgPool1d}
FAMILY |= {"max_pool3d": nn.MaxPool3d, "avg_pool3d": nn.AvgPool3d}


@pytest.mark.parametrize("alias", FAMILY)
def test_random_arguments_agree_with_pytorch(alias, device):
    """The same calls are refused, and the others have the same shapes, outputs and gradients."""
    rng, count, accepted = random.Random(alias), {"1d": 1, "3d": 3}.get(alias[-2:], 2), 0
    tries = 120 if count == 3 else 70  # the more axes, the likelier that one is refused

    def pick(*choices):
        return rng.choice(choices) if count == 1 else tuple(rng.choices(choices, k=count))

    for _ in range(tries):
        args = {"kernel_size": pick(1, 2, 3, 4, 5), "padding": pick(0, 0, 1, 2), "ceil_mode": rng.random() < 0.6}
        args |= {"stride": pick(1, 2, 3, 5)} if rng.random() < 0.7 else {}
        args |= {"count_include_pad": rng.random() < 0.5} if alias.startswith("avg") else {}
        source, shape = call(alias, **args), (2, 3, *(rng.randint(1, 7) for _ in range(count)))
        theirs, x = FAMILY[alias](**args), noise(shape, device)
        try:
            expected = tuple(theirs(x).shape)
        except RuntimeError:
            expected = None
        assert planned_shape(source, shape, ()) == expected, (source, shape)
        assert planned_shape(source, shape, range(1, len(shape))) == expected, (source, shape)
        if expected:
            accepted += 1
            model = shaken(source, ("B", *shape[1:]), device)
            assert_same(model, theirs, x)
            torch.testing.assert_close(Registry.builtins()[alias].reference(model[0])(x), theirs(x))
            assert_inferred_backwards(source, shape, expected)
    assert 15 <= accepted < tries


def test_a_stride_of_zero_is_the_kernel_size_on_that_axis():
    x = torch.randn(2, 3, 9, 9)
    model = network("max_pool((3, 2), stride=(0, 1))", input_shape=("B", 3, 9, 9))
    assert torch.equal(model(x), nn.MaxPool2d((3, 2), (3, 1))(x))


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (9, 4)])
def test_adaptive_and_global_pools_agree_with_pytorch(size, device):
    x, free = noise((2, 3, 7, 5), device), ("B", 3, "H", "W")
    assert_same(shaken(f"adaptive_avg_pool({size})", free, device), nn.AdaptiveAvgPool2d(size), x)
    assert_same(shaken("global_avg_pool()", free, device), nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), x)


def test_sizes_are_inferred_through_the_pools():
    plan = resolve("conv(kernel_size=1)\nadaptive_avg_pool()", ("B", 3, "H", "W"), ("B", 5, 4, 2))
    assert (plan.nodes[0].args["out_channels"], plan.nodes[1].args["output_size"]) == (5, (4, 2))
    plan = resolve("conv(kernel_size=1)\nmax_pool(2)\nglobal_avg_pool()", ("B", 3, "H", "W"), ("B", 7))
    assert plan.nodes[0].args["out_channels"] == 7 and plan.conditions == ("H >= 2", "W >= 2")


def test_a_map_that_shrinks_to_nothing_shows_every_step():
    analysis = analyze("max_pool(2)\n" * 5, input_shape=("B", 1, 28, 28))
    (problem,) = analysis.diagnostics
    assert str(problem).splitlines()[:5] == [
        "E_CONSTRAINT: max_pool has a window of 2, but the height of [B, 1, 1, 1] is only 1",
        "  5 | max_pool(2)",
        "    | ^^^^^^^^^^^",
        "  note: the height goes 28 (input x) → 14 (max_pool, line 1) → 7 (max_pool, line 2) → 3 (max_pool, line 3)"
        " → 1 (max_pool, line 4)",
        "  help: pool fewer times, or start from a larger input",
    ]
    assert [node.output_shapes["out"][2] for node in analysis.nodes[:4]] == [14, 7, 3, 1]


def test_ceil_mode_is_offered_where_it_mends_a_join():
    source = "a = conv(3, 3, stride=2, padding=1)\nadd(a, avg_pool(x, 2))"
    (problem,) = analyze(source, input_shape=("B", 3, 9, 9)).diagnostics
    assert source.replace("x, 2", "x, 2, ceil_mode=True") in [fix.apply(source) for fix in problem.fixes]


def test_channels_last_input_gets_a_warning_and_a_fix():
    (warning,) = analyze("global_avg_pool()", input_shape=("B", 32, 32, 3)).diagnostics
    assert warning.severity == "warning"
    assert resolve(warning.fixes[0].apply("global_avg_pool()"), ("B", 32, 32, 3)).output_shape == ("B", 3)


@pytest.mark.parametrize(
    "source, shape, code, words",
    [
        ("max_pool(3, padding=2)", ("B", 3, 9, 9), "E_ARGUMENT", ["half the window", "at most 1"]),
        ("avg_pool(2)", ("B", 3, 9), "E_CONSTRAINT", ["use avg_pool1d"]),
        ("max_pool1d(2)", ("B", 3, 9, 9), "E_CONSTRAINT", ["use max_pool"]),
        ("max_pool(pool_size=2)", ("B", 3, 9, 9), "E_ARGUMENT", ["called kernel_size"]),
        ("global_avg_pool()", ("B", 5, 8), "E_CONSTRAINT", ["pool_tokens()"]),
        ("adaptive_avg_pool()", ("B", 3, 9, 9), "E_AMBIGUOUS", ["output_size"]),
        ("add(x, adaptive_avg_pool())", ("B", 3, "H", "W"), "E_CONSTRAINT", ["free axis H"]),
    ],
)
def test_refusals(source, shape, code, words):
    error = refusal(source, shape)
    assert error.code == code and all(word in str(error) for word in words), error
