"""The functions, reductions, `parameter` and `randn_like` under PyTorch's tracers and in ONNX."""

import onnxruntime
import pytest
import torch
from support.helpers import need_torch, raised
from torch import nn

from hndl.torch import export, network, to_onnx

TOKENS = ("B", "T", 8)
EXACT = """
h = glu(linear(concat(parameter(2, 8), x), 16))
a = cumsum(sin(selu(prelu(h))), 1)
b = log(rsqrt(sqrt(exp(cos(abs(relu6(h)))))))
c = log_softmax(hardsigmoid(detach(h)), 1)
image = dropout2d(reshape(concat(a, b, c, axis=-1), 1, -1, 24))
rows = concat(amax(image, (1, 2)), amin(image, (1, 2)), mean(image, (1, 2)), sum(image, (1, 2)))
concat(rows, var(a, 1), std(a, 1, correction=0), flatten(std(image, (2, 3), keepdim=True)))
"""
NOISY = "add(x, sub(randn_like(x), randn_like(x)))"


def seeded(function, x):
    torch.manual_seed(1)
    return function(x)


def run_onnx(path, x):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return [torch.tensor(session.run(None, {"x": x.numpy()})[0]) for _ in range(2)]


@pytest.mark.filterwarnings("error:the exported program")
@pytest.mark.parametrize("source", [EXACT, NOISY], ids=["exact", "noisy"])
def test_tracers_keep_the_sizes_free(source):
    need_torch("2.9", "export")
    model = network(source, TOKENS, device="cpu").eval()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="eager")
    for traced in (export(model).module(), compiled, torch.fx.symbolic_trace(model)):
        for x in (torch.randn(3, 5, 8), torch.randn(6, 9, 8)):
            torch.testing.assert_close(seeded(traced, x), seeded(model, x))


def test_onnx_gives_the_same_numbers(tmp_path):
    need_torch("2.9", "to_onnx")
    model = network(EXACT, TOKENS, device="cpu").eval()
    to_onnx(model, tmp_path / "model.onnx")
    x = torch.randn(4, 7, 8)
    torch.testing.assert_close(run_onnx(tmp_path / "model.onnx", x)[0], model(x), rtol=1e-4, atol=1e-4)


def test_onnx_draws_new_noise_for_each_node_and_call(tmp_path):
    need_torch("2.9", "to_onnx")
    to_onnx(network(NOISY, TOKENS, device="cpu"), tmp_path / "model.onnx")
    first, second = run_onnx(tmp_path / "model.onnx", torch.full((50, 100, 8), 3.0))
    assert first.mean().item() == pytest.approx(3, abs=0.1)
    assert first.var().item() == pytest.approx(2, abs=0.2)
    assert not torch.equal(first, second)


def test_a_wrong_onnx_file_is_refused_despite_its_noise(registry, tmp_path):
    need_torch("2.9", "to_onnx")

    @registry.operator("moody", summary="Differs once exported.", shape="x[B, ...] -> out[B, ...]")
    class Moody(nn.Module):
        def forward(self, x):
            return x * (2 if torch.compiler.is_exporting() else 1)

    model = network("randn_like(); moody()", TOKENS, registry=registry, device="cpu")
    assert "gives other results" in str(raised(to_onnx, model, tmp_path / "model.onnx"))
    assert not any(tmp_path.iterdir())


def test_source_uses_pytorchs_own_classes():
    source = "prelu(4, 0.1); relu6(); selu(); hardsigmoid(); glu(1); dropout2d(0.2); log_softmax(1)"
    scope = {}
    exec(network(source, ("B", 4, 6, 6)).plan.to_python_source(), scope)
    classes = [nn.PReLU, nn.ReLU6, nn.SELU, nn.Hardsigmoid, nn.GLU, nn.Dropout2d, nn.LogSoftmax]
    assert [type(module) for module in scope["Model"]().nodes.values()] == classes
