import math

import pytest
import torch

from hndl import resolve
from hndl.torch import network
from tests.operators.basic_support import assert_agree, check_refusal

HALVES = ["float16", "bfloat16"]


def waves(angles):
    return torch.cat([angles.sin(), angles.cos()], -1)


def test_fourier_features(device):
    model = network("fourier_features(5, scale=2.0)", ("B", "N", 3), device=device)
    frequencies = model[0].frequencies
    assert frequencies.shape == (5, 3) and list(model.state_dict()) == ["nodes.n_n0.frequencies"]
    assert not list(model.parameters())
    assert_agree(model, lambda x: waves(x @ frequencies.T), torch.randn(2, 4, 3, device=device))


def test_scale_is_the_deviation_of_the_frequencies():
    assert network("fourier_features(2000)", ("B", 2))[0].frequencies.std().item() == pytest.approx(8, rel=0.05)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("way", ["plan", "to", "autocast"])
def test_fourier_angles_keep_their_precision(way, dtype, device):
    half = getattr(torch, dtype)
    full, model = (
        network("fourier_features(16, scale=100.0)", ("B", 2), dtype=name, device=device, initialization_seed=0)
        for name in ("float32", dtype if way == "plan" else "float32")
    )
    x = torch.randn(8, 2, device=device).to(half)
    with torch.autocast(device.type, half, enabled=way == "autocast"):
        out = (model.to(half) if way == "to" else model)(x.float() if way == "autocast" else x)
    assert out.dtype == (torch.float32 if way == "autocast" else half)
    torch.testing.assert_close(out.float(), full(x.float()), rtol=0, atol=0.005)


def test_sinusoidal_values():
    out = network("sinusoidal_embed(4, max_period=100.0)", ("B", 1))(torch.tensor([[3.0]]))
    assert out[0].tolist() == pytest.approx([math.sin(3), math.sin(0.3), math.cos(3), math.cos(0.3)], abs=1e-6)


def test_several_values_share_the_width(device):
    model = network("sinusoidal_embed(12, max_period=8.0)", ("B", 2), device=device)
    rates = torch.tensor([[1, 0.5, 0.25, 0, 0, 0], [0, 0, 0, 1, 0.5, 0.25]], device=device)
    assert_agree(model, lambda x: waves(x @ rates), torch.randn(3, 2, device=device))


@pytest.mark.parametrize("dtype", HALVES)
def test_steps_stay_exact_in_half_precision(dtype, device):
    steps, half = torch.tensor([[997], [999], [4001]]), getattr(torch, dtype)
    expected = waves(steps * 10000 ** (-torch.arange(8).double() / 8))
    planned = network("sinusoidal_embed(16)", ("B", 1), input_dtype="int64", dtype=dtype, device=device)
    converted = network("sinusoidal_embed(16)", ("B", 1), input_dtype="int64", device=device).to(half)
    for model in (planned, converted):
        torch.testing.assert_close(model(steps.to(device)).cpu(), expected.to(half), rtol=0, atol=0.005)


@pytest.mark.parametrize(("call", "output"), [("()", ("B", 6)), ("(dim=6)", None), ("(6, dim=6)", None)])
def test_the_width_is_written_either_way_or_inferred(call, output):
    plan = resolve(f"sinusoidal_embed{call}", ("B", 1), output)
    assert (plan.nodes[0].args["features"], plan.output_shape) == (6, ("B", 6))


@pytest.mark.parametrize(
    ("source", "shape", "code", "text"),
    [
        ("sinusoidal_embed(7)", ("B", 1), "E_CONSTRAINT", "multiple of 2"),
        ("sinusoidal_embed(dim=6)", ("B", 2), "E_CONSTRAINT", "multiple of 4"),
        ("sinusoidal_embed(8, dim=6)", ("B", 1), "E_ARGUMENT", "another name"),
        ("sinusoidal_embed(8)", ("B", "T"), "E_CONSTRAINT", "free axis T"),
        ("fourier_features(4)", ("B", "D"), "E_CONSTRAINT", "free axis D"),
        ("fourier_features(4, scale=0)", ("B", 2), "E_ARGUMENT", "above 0"),
    ],
)
def test_refusals(source, shape, code, text):
    check_refusal(source, shape, code, text)
