"""`h.shape`: what the lines above have fixed, and free sizes that are passed on."""

import pytest
import torch
from support.helpers import raised, refusal

from hndl import analyze, ops, resolve, resolve_callable
from hndl.solver.propagation import Propagator
from hndl.torch import network


@pytest.mark.parametrize(
    ("source", "width"),
    [
        ("h = flatten(conv(5, 3))\nlinear(h.shape[1] // 2)", 90),
        ("h = global_avg_pool()\nskip = linear(x.shape[-1] * x.ndim)\nlinear((skip + linear()).shape[1])", 32),
        ("_, c, *rest = x.shape\nlinear(flatten(), c + sum(rest))", 19),
        ("flatten()\nlinear(7 if x.shape[2:] == (8, 8) else 9)", 7),
        ("h = global_avg_pool()\nopen = linear()\nh + open\nlinear(open.shape[1])", 3),
        ("h = conv(kernel_size=3)\nn = h.shape[2]\nh + constant(4, n, n)\nlinear(flatten(), n)", 6),
    ],
)
def test_a_size_is_what_the_lines_above_fix(source, width):
    assert resolve(source, ("B", 3, 8, 8)).output_shape == ("B", width)


def test_the_outputs_shape_is_not_above():
    error = refusal("h = linear()\nout = h * h.shape[1]", ("B", 4), ("B", 3))
    assert (error.code, error.line, len(error.diagnostics)) == ("E_AMBIGUOUS", 2, 1)
    assert "only later lines" in error.message


def test_a_read_that_rested_on_a_default_is_refused_when_later_lines_overrule_it():
    source = "linear()\nh = reshape(4)\nconv(h, h.shape[-1], 1)"
    error = refusal(source, ("B", 8), ("B", 4, 2, 2))
    assert error.line == 3 and "later lines make it [B, 4, 2, 2]" in error.message


@pytest.mark.parametrize(
    ("source", "reference"),
    [
        (
            "_, C, H, W = x.shape\nreshape(C, H * W); softmax(); reshape(C, W, H)",
            lambda x: x.flatten(2).softmax(-1).view(2, 4, x.shape[3], x.shape[2]),
        ),
        (
            "h = max_pool(2)\nreshape(h.shape[2] * 2, 2, h.shape[3])",
            lambda x: torch.max_pool2d(x, 2).view(2, -1, 2, x.shape[3] // 2),
        ),
        (
            "h = max_pool(2)\nx[:, :, : h.shape[2], -h.shape[3] :] * h",
            lambda x: x[:, :, : x.shape[2] // 2, -(x.shape[3] // 2) :] * torch.max_pool2d(x, 2),
        ),
        ("x[:, :, x.shape[2] // 2]", lambda x: x[:, :, x.shape[2] // 2]),
        (
            'rearrange("b c h w -> b (h w) c")\nrearrange("b (h w) c -> b c w h", h=x.shape[2], w=x.shape[3])',
            lambda x: x.transpose(2, 3),
        ),
        (
            "h = max_pool(2)\nx + resize(h, *x.shape[2:])",
            lambda x: x + torch.nn.functional.interpolate(torch.max_pool2d(x, 2), x.shape[2:], mode="bilinear"),
        ),
    ],
)
def test_free_sizes_are_read_when_the_model_runs(source, reference, device):
    model = network(source, ("B", 4, "H", "W"), device=device)
    for size in [(4, 6), (7, 5)]:
        x = torch.randn(2, 4, *size, device=device)
        torch.testing.assert_close(model(x), reference(x))


@pytest.mark.parametrize(
    "test", ["T > 4", "T == 4", "4 != T", "T", "not T", "T in (1, 2)", "x.shape[1:] == (3, 4)", "max(T, 2)", "T % 2"]
)
def test_a_free_size_cannot_be_tested(test):
    [error] = analyze(f"T = x.shape[1]\nif {test}: relu()", ("B", "T", 4)).diagnostics
    assert (error.code, error.line) == ("E_ARGUMENT", 2) and "free" in error.message


def test_shapes_with_free_sizes_compare_where_those_do_not_matter():
    source = "h = linear(5)\nif h.shape != x.shape and relu().shape == h.shape: tanh()"
    assert [node.op for node in resolve(source, ("B", "T", 4)).nodes] == ["linear", "relu", "tanh"]


def test_the_python_front_end_reports_the_same():
    assert "cannot be tested" in raised(resolve_callable, lambda x: x if x.shape[1] > 2 else x, ("B", "T")).message
    assert "later lines" in raised(resolve_callable, lambda x: ops.linear().shape[1], ("B", 4)).message
    hidden = raised(resolve_callable, lambda x: ops.linear(ops.conv(4, 3).shape[2]), ("B", 4))
    assert [diagnostic.code for diagnostic in hidden.diagnostics] == ["E_CONSTRAINT"]


def test_each_node_is_visited_a_few_times_however_many_sizes_are_read(monkeypatch):
    visits = []
    visit = Propagator._visit
    monkeypatch.setattr(Propagator, "_visit", lambda *args, **kwargs: visits.append(visit(*args, **kwargs)))

    def count(layers):
        visits.clear()
        resolve(f"h = x\nfor _ in range({layers}):\n    y = linear(h)\n    h = linear(h + y, y.shape[1] + 1)", ("B", 4))
        return len(visits)

    assert count(200) <= 10.5 * count(20)
