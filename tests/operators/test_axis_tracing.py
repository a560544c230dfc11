"""The operators that move axes, and tensors with only a batch axis, under PyTorch's tracers and the exporters."""

import pytest
import torch
from support.helpers import need_torch

from hndl.testing import example_inputs
from hndl.torch import export, network, to_onnx

SOURCE = """
shift = embedding(unsqueeze(label, 1), 5, 4)
roll(x, (-1, 7), dims=(-2, -1))
h = rearrange("b c (h p) (w q) -> (b h w) (p q) c", sizes={"p": 2, "q": 2})
scores = einsum(linear(h, 3), linear(h), "b i d, b j d -> b i j")
einsum(softmax(scores), h, "...ij,...jd->...id")
rearrange("(b h w) (p q) c -> b c (h p) (w q)", sizes={"p": 2, "q": 2}, like=x)
stack(flip(2, -1), x); repeat(1, 1, 2, 1)
pooled = einsum("b k c h w -> b k c")
einsum(pooled, shift, "b k c, b one c -> b one"); squeeze(1)
"""


@pytest.fixture(scope="module")
def model():
    shapes = {"x": ("B", 4, "H", "W"), "label": ("B",)}
    return network(SOURCE, shapes, ("B",), input_dtype={"label": "int64"}, device="cpu").eval()


def assert_same_at_other_sizes(model, traced):
    for sizes in ({"B": 1, "H": 2, "W": 2}, {"B": 3, "H": 4, "W": 10}):
        inputs = example_inputs(model.plan, **sizes)
        torch.testing.assert_close(traced(*inputs.values()), model(**inputs), rtol=1e-4, atol=1e-4)


def test_compile(model):
    assert_same_at_other_sizes(model, torch.compile(model, fullgraph=True, dynamic=True, backend="eager"))


def test_fx_and_exported_source(model):
    assert_same_at_other_sizes(model, torch.fx.symbolic_trace(model))
    scope = {}
    exec(model.plan.to_python_source(), scope)
    plain = scope["Model"]()
    plain.load_state_dict(model.state_dict())
    assert_same_at_other_sizes(model, plain)


def test_export(model):
    need_torch("2.6", "Dim.DYNAMIC")
    assert_same_at_other_sizes(model, export(model).module())


def test_onnx(model, tmp_path):
    need_torch("2.6", "Dim.DYNAMIC")
    runtime = pytest.importorskip("onnxruntime")
    to_onnx(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")

    def run(x, label):
        return torch.from_numpy(session.run(None, {"x": x.numpy(), "label": label.numpy()})[0])

    assert_same_at_other_sizes(model, run)
