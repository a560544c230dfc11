"""Arithmetic, indices, free sizes, sharing and the user's own layers through each way of storing and exporting."""

import copy
import pickle

import pytest
import torch
from support.helpers import need_torch
from torch import nn

from hndl import ResolvedPlan
from hndl.torch import build, export, load, network, save, to_onnx

SOURCE = """
from gallery.resnet50 import bottleneck
def tower(h):
    _, C, H, W = h.shape
    tokens = transpose(reshape(batch_norm(conv(C, 1)), C, H * W), 1, 2)
    tokens = softmax(tokens @ transpose(tokens, 1, 2) / sqrt(C)) @ tokens
    return rearrange("b (h w) c -> b c h w", h=H, w=W) / W
first = tower(bottleneck(x, 1), name="enc")
h = (1 - first) ** 2 * -tower(mixer(x), share="enc") + cast(t)[:, None, None, None]
h = squash(Norm(h + x, 2, 4), 0.5)[..., 1:, ::2]
inner(h[:, :, -1, : x.shape[3] // 4])[:, 0, 0]
"""
SHAPES = {"x": ("B", 4, "H", "W"), "t": ("B",)}


def squash(x, by):
    return (x * by).tanh()


def code():
    return {"mixer": nn.Conv2d(4, 4, 1), "Norm": nn.GroupNorm, "squash": squash}


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    constants = {**code(), "inner": network("conv1d(2, 1)", ("B", 4, "L"))}
    made = network(SOURCE, SHAPES, ("B",), input_dtype={"t": "int64"}, constants=constants, device="cpu")
    made(torch.randn(4, 4, 6, 6), torch.arange(4))  # so that the running statistics matter
    return made.eval()


def assert_same(model, other):
    for batch, height, width in [(2, 4, 8), (3, 7, 13)]:
        inputs = torch.randn(batch, 4, height, width), torch.arange(batch)
        torch.testing.assert_close(other(*inputs), model(*inputs), rtol=1e-4, atol=1e-4)


def assert_same_and_shared(model, other):
    assert_same(model, other)
    assert len(list(other.parameters())) == len(list(model.parameters()))
    assert set(other.parameters()).isdisjoint(model.parameters())


def test_save_and_load(model, tmp_path):
    save(model, tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors", constants=code())
    assert_same_and_shared(model, loaded)
    x = torch.randn(2, 4, 3, 3)
    torch.testing.assert_close(loaded["enc"](x), model["enc"](x))


def test_plan_json(model):
    rebuilt = build(ResolvedPlan.from_json(model.plan.to_json(), constants=code())).eval()
    rebuilt.load_state_dict(model.state_dict())
    assert rebuilt.plan == model.plan
    assert_same_and_shared(model, rebuilt)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies(model, duplicate, tmp_path):
    twin = duplicate(model)
    assert_same_and_shared(model, twin)
    assert repr(twin) == repr(model)
    save(twin, tmp_path / "twin.safetensors")


def test_compile(model):
    assert_same(model, torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager"))


# At the smallest sizes a slice leaves an axis of 1, which PyTorch traces apart from all others.
@pytest.mark.filterwarnings("ignore:the exported program fails.*H=2, W=4")
def test_export(model):
    need_torch("2.6", "Dim.DYNAMIC")
    assert_same(model, export(model).module())


def test_onnx(model, tmp_path):
    need_torch("2.6", "Dim.DYNAMIC")
    runtime = pytest.importorskip("onnxruntime")
    to_onnx(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    assert_same(model, lambda x, t: torch.from_numpy(session.run(None, {"x": x.numpy(), "t": t.numpy()})[0]))


def test_python_source(model):
    source = model.plan.to_python_source()
    assert "import hndl" not in source and "from hndl" not in source
    names = {}
    exec(source, names)
    plain = names["Model"](**code()).eval()
    plain.load_state_dict(model.state_dict())
    assert_same_and_shared(model, plain)


def test_exported_source_reads_as_it_was_written():
    source = network("1 - x[:, 0] * x[..., -1] / 2", ("B", 4, 4)).plan.to_python_source()
    lines = [line.partition("#")[0].strip() for line in source.split("\n")]
    assert lines[-7:-2] == ["h = x[:, 0]", "x = x[..., -1]", "x = h * x", "x = x / 2", "x = 1 - x"]
