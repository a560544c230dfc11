"""The functions of one value, the less common activations, `cumsum`, `detach`, `randn_like` and `dropout2d`."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hndl import analyze, resolve
from hndl.torch import network
from tests.operators.basic_support import assert_agree, check_refusal, random_sizes, repaired, shaken

IMAGE = ("B", 4, 6, 6)
FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("exp", "log", "sqrt", "rsqrt", "abs", "sin", "cos")},
    **{name: getattr(F, name) for name in ("relu6", "hardsigmoid", "selu")},
}


def seeded(function, x):
    torch.manual_seed(1)
    return function(x)


@pytest.mark.parametrize("alias", FUNCTIONS)
def test_values_and_gradients_are_pytorchs(alias, device):
    rng = random.Random(alias)
    for _ in range(4):
        sizes = random_sizes(rng, 0, 5)
        x = 5 * torch.randn(3, *sizes, device=device)
        if alias in ("log", "sqrt", "rsqrt"):
            x = x.abs() + 0.01
        assert_agree(network(f"{alias}()", ("B", *sizes), device=device), FUNCTIONS[alias], x)


@pytest.mark.parametrize("alias", FUNCTIONS)
def test_the_edges_of_the_domain_are_pytorchs(alias):
    x = torch.tensor([[-torch.inf, -3, -1, 0, 3, 6, 100, torch.inf, torch.nan]])
    torch.testing.assert_close(network(f"{alias}()", ("B", 9), device="cpu")(x), FUNCTIONS[alias](x), equal_nan=True)


@pytest.mark.parametrize("dim", [1, 2, 3, -1, -3])
@pytest.mark.parametrize(
    ("alias", "function"), [("cumsum", torch.cumsum), ("log_softmax", F.log_softmax), ("glu", F.glu)]
)
def test_along_an_axis(alias, function, dim, device):
    model = network(f"{alias}(axis={dim})", ("B", 4, "H", "W"), device=device)
    assert_agree(model, lambda x: function(x, dim), torch.randn(2, 4, 6, 8, device=device))


@pytest.mark.parametrize(
    ("source", "slopes", "start"),
    [("prelu()", 1, 0.25), ("prelu(4, 0.1)", 4, 0.1), ("prelu(per_channel=True, init_value=-1)", 4, -1)],
)
@pytest.mark.parametrize("sizes", [(4,), (4, 5), (4, 3, 4)])
def test_prelu(source, slopes, start, sizes, device):
    theirs = nn.PReLU(slopes, start)
    torch.testing.assert_close(network(source, ("B", *sizes), device="cpu")[0].state_dict(), theirs.state_dict())
    model = shaken(source, ("B", *sizes), device)
    assert_agree(model, lambda x: F.prelu(x, model[0].weight), torch.randn(3, *sizes, device=device))


def test_detach_cuts_one_path_only():
    x = torch.randn(3, 4, requires_grad=True)
    assert_agree(network("mul(x, detach(x))", ("B", 4), device="cpu"), lambda x: x * x.detach(), x.detach())
    assert not network("detach()", ("B", 4), device="cpu")(x).requires_grad
    assert resolve("detach()", ("B", 4), input_dtype="int64").outputs[0].dtype == "int64"


@pytest.mark.parametrize("training", [True, False])
def test_randn_like_draws_as_pytorch_does(training, device):
    model = network("randn_like()", ("B", "T"), device=device).train(training)
    x = torch.zeros(3, 5, device=device)
    assert torch.equal(seeded(model, x), seeded(torch.randn_like, x))
    assert not torch.equal(model(x), model(x))


def test_recomputing_repeats_the_noise():
    source = "for _ in range(2):\n    h = linear(4); mul(h, randn_like(h)); linear(4)"
    x = torch.randn(3, 4)
    gradients = []
    for recompute in (False, True):
        model = network(source, ("B", 4), device="cpu", initialization_seed=0, recompute=recompute)
        gradients.append(torch.autograd.grad(seeded(model, x).sum(), list(model.parameters())))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("source", "theirs"), [("dropout2d()", nn.Dropout2d()), ("dropout2d(0.2)", nn.Dropout2d(0.2))])
def test_dropout2d_draws_as_pytorch_does(source, theirs, device):
    model = network(source, ("B", 8, "H", "W"), device=device)
    x = torch.randn(4, 8, 3, 5, device=device)
    torch.manual_seed(1)  # the model runs first
    assert_agree(model, lambda x: seeded(theirs, x), x)
    assert torch.equal(model.eval()(x), x)


@pytest.mark.parametrize(
    ("rest", "output", "width"),
    [
        *((f"{alias}()", 9, 9) for alias in (*FUNCTIONS, "detach", "randn_like", "log_softmax", "prelu")),
        ("cumsum(1)", 9, 9),
        ("prelu(per_channel=True)", 9, 9),
        ("prelu(7)", None, 7),
        ("glu()", 9, 18),
        ("glu(1); glu()", 9, 36),
    ],
)
def test_sizes_are_inferred_backwards(rest, output, width):
    assert resolve(f"linear(); {rest}", ("B", 2), ("B", output)).nodes[0].args["out_features"] == width


def test_glu_on_a_free_axis():
    plan = resolve("glu(1)", ("B", "T", 3))
    assert (plan.output_shape, plan.conditions) == (("B", "T//2", 3), ("T % 2 == 0",))


@pytest.mark.parametrize(
    ("source", "shape", "code", "text"),
    [
        ("glu()", ("B", 7), "E_CONSTRAINT", "7 is odd"),
        *((f"{alias}(0)", IMAGE, "E_CONSTRAINT", "batch axis") for alias in ("glu", "cumsum", "log_softmax")),
        ("cumsum(4)", IMAGE, "E_CONSTRAINT", "only 4 axes"),
        ("cumsum()", IMAGE, "E_ARGUMENT", "needs dim"),
        ("prelu(5)", IMAGE, "E_CONSTRAINT", "per_channel=True"),
        ("prelu(8)", ("B", 5, 8), "E_CONSTRAINT", "transpose(1, 2)"),
        ("prelu(per_channel=True)", ("B", "T", 8), "E_CONSTRAINT", "free axis T"),
        ("prelu(per_channel=True)", ("B",), "E_CONSTRAINT", "only the batch axis"),
        ("dropout2d()", ("B", 4, 6), "E_CONSTRAINT", "dropout(p) takes any shape"),
        ('cast("int64"); exp()', IMAGE, "E_DTYPE", "int64"),
        ("stop_gradient()", IMAGE, "E_OPERATOR", "here it is called detach"),
        ("GaussianNoise(0.1)", IMAGE, "E_OPERATOR", "in eval mode too"),
    ],
)
def test_refusals(source, shape, code, text):
    check_refusal(source, shape, code, text)


def test_glu_offers_the_channels():
    assert repaired("glu()", ("B", 4, 7)) == "glu(dim=1)"


@pytest.mark.parametrize(
    ("source", "shape", "text"),
    [("log_softmax()", ("B", 1), "always gives 0"), ("dropout2d()", ("B", 32, 32, 3), "with 32 channels")],
)
def test_warnings(source, shape, text):
    analysis = analyze(source, shape)
    (warning,) = analysis.diagnostics
    assert text in warning.message and not analysis.errors


def test_these_names_stay_free_for_variables_and_blocks():
    source = "def glu(h): relu()\nvar = 3\nstd = linear(var)\nexp = glu(std)\nparameter = add(exp, std)"
    assert [node.op for node in resolve(source, ("B", 4)).nodes] == ["linear", "relu", "add"]
