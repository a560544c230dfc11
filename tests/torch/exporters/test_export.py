"""`torch.export` and ONNX serve every size that the plan allows."""

import copy

import onnx
import onnxruntime
import pytest
import torch
from support import networks
from support.helpers import need_torch, raised
from support.networks import NAMES, RECOMPUTED, assert_same, inputs, make, scramble
from torch import nn
from torch.testing import assert_close

from hndl import HNDLError
from hndl.torch import export, network, to_onnx

trunk = networks.trunk


@pytest.fixture(autouse=True)
def exporter():
    need_torch("2.9", "exporting")


def run_onnx(path, *given):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    results = session.run(None, {port.name: x.numpy() for port, x in zip(session.get_inputs(), given)})
    named = {port.name: torch.tensor(result) for port, result in zip(session.get_outputs(), results)}
    return named if len(named) > 1 else named["out"]


def declared(ports):
    return {p.name: tuple(d.dim_param or d.dim_value for d in p.type.tensor_type.shape.dim) for p in ports}


@pytest.mark.parametrize("name", NAMES)
def test_one_export_serves_every_size(name, trunk):
    if since := {"branching": "2.10", "trunk": "2.11"}.get(name):
        need_torch(since, "serving a feature map of one pixel")
    model = scramble(make(name, trunk))
    before, random = copy.deepcopy(model), torch.get_rng_state()
    program = export(model).module()
    assert_same(model, before)
    assert torch.get_rng_state().equal(random)
    for batch, size in ((1, 2), (2, 8), (7, 40 if name == "gpt" else 14)):
        assert_close(program(*inputs(name, batch, size)), model.eval()(*inputs(name, batch, size)))
    if size := {"gpt": 41, "branching": 9}.get(name):  # past the positions; odd
        with pytest.raises((AssertionError, RuntimeError), match=r"<= 40|Mod\(|% 2"):
            program(*inputs(name, 2, size))


@pytest.mark.parametrize("name", NAMES)
def test_onnxruntime_agrees_at_every_size(name, trunk, tmp_path, capfd):
    model, path = scramble(make(name, trunk, recompute=RECOMPUTED[name])), tmp_path / "model.onnx"
    to_onnx(model, path)
    assert model.training and list(tmp_path.iterdir()) == [path] and capfd.readouterr() == ("", "")
    onnx.checker.check_model(file := onnx.load(path))
    assert declared(file.graph.input) == {port.name: port.shape for port in model.plan.inputs}
    assert {shape[0] for shape in declared(file.graph.output).values()} == {"B"}
    assert {p.key: p.value for p in file.metadata_props}["hndl.conditions"] == "; ".join(model.plan.conditions)
    for batch, size in ((1, 2), (7, 40 if name == "gpt" else 22)):
        given = inputs(name, batch, size)
        assert_close(run_onnx(path, *given), model.eval()(*given), rtol=1e-4, atol=1e-4)


def test_a_tapped_trunk_can_be_traced(trunk):
    source = f'early, late = pretrained(r"{trunk}", layers=("layer1", "layer2.0"), native_size=False)'
    model = network(source, ("B", 3, 16, 16), {"early": None, "late": None}).eval()
    program, x = export(model), torch.randn(5, 3, 16, 16)
    for traced in (program.module(), torch.fx.symbolic_trace(model)):
        assert_close(traced(x), model(x))
    leaf = network(f'pretrained(r"{trunk}", layer="bn1", native_size=False)', ("B", 3, 16, 16))
    assert "torch.fx runs no hooks" in str(raised(torch.fx.symbolic_trace, leaf))


def test_layers_that_the_exporter_gets_wrong_by_itself(tmp_path):
    source = """
a, b = chunk(concat(x, tanh(x), axis=0), 2, dim=0)
adaptive_avg_pool(sub(a, b), (2, 3))
reshape(4, 6)
attention(2, relative_position_bias=True, spatial_shape=(2, 2))
"""
    model = scramble(network(source, ("B", 4, "H", "W"))).eval()
    to_onnx(model, tmp_path / "model.onnx")
    for shape in ((1, 4, 1, 2), (5, 4, 7, 31)):
        assert_close(run_onnx(tmp_path / "model.onnx", x := torch.randn(shape)), model(x), rtol=1e-4, atol=1e-5)


def test_onnx_has_the_adaptive_pools_that_its_exporter_lacks(tmp_path):
    source = """
volume = concat(flatten(adaptive_max_pool3d(x, (1, 2, 3))), flatten(adaptive_avg_pool3d(x, (1, 2, 3))))
image = mean(x, 2)
signal = mean(image, 2)
concat(volume, flatten(adaptive_max_pool(image, 3)), flatten(adaptive_max_pool1d(signal, 4)))
"""
    model = network(source, ("B", 2, 2, 5, "W"))
    to_onnx(model, tmp_path / "model.onnx")
    for width in range(1, 12):
        assert_close(run_onnx(tmp_path / "model.onnx", x := torch.randn(2, 2, 2, 5, width)), model(x))


def test_onnx_takes_attention_masks_and_states(tmp_path):
    source = """
h = transformer_block(sinusoidal_pos(x), 2, attn_mask=allowed)
y, h, c = lstm(h, 3, mask=mask, h0=z, return_state=True)
concat(h, c)
"""
    shapes = {"x": ("B", 5, 4), "allowed": ("B", 5, 5), "mask": ("B", 5), "z": ("B", 3)}
    model = network(source, shapes, input_dtype={"allowed": "bool", "mask": "bool"}).eval()
    to_onnx(model, tmp_path / "model.onnx")
    allowed = torch.ones(6, 5, 5, dtype=torch.bool).tril(-1)  # the first query sees nothing
    mask = torch.arange(5) < torch.arange(6)[:, None]
    given = (torch.randn(6, 5, 4), allowed, mask, torch.randn(6, 3))
    assert_close(run_onnx(tmp_path / "model.onnx", *given), model(*given), rtol=1e-4, atol=1e-4)


def test_swin_decides_at_each_size_whether_to_shift(tmp_path):
    model = scramble(network("shifted_window_attention(2, 3, shift_size=1)", ("B", "H", 5, 4))).eval()
    to_onnx(model, tmp_path / "model.onnx")
    for height in (1, 3, 4, 9):
        x = torch.randn(2, height, 5, 4)
        assert_close(run_onnx(tmp_path / "model.onnx", x), model(x), rtol=1e-4, atol=1e-4)


def test_the_solver_for_onnx_is_pytorchs():
    from hndl.torch.exporters.decompositions import _solve_triangular

    for size in (1, 2, 5, 16, 23):
        a, b = torch.randn(2, size, size, dtype=torch.float64), torch.randn(2, size, 3, dtype=torch.float64)
        ours = _solve_triangular(a, b, upper=False, unitriangular=True)
        assert_close(ours, torch.linalg.solve_triangular(a, b, upper=False, unitriangular=True))


def test_a_recurrent_layer_keeps_its_length_free():
    need_torch("2.11", "exporting a GRU at any length")
    model = network("gru(3)", ("B", "T", 2))
    assert_close(export(model).module()(x := torch.randn(1, 50, 2)), model(x))


def test_a_layer_that_needs_the_number_is_told_how_to_fix_it(registry):
    @registry.operator("ramp", summary="Scale each token by its position.", shape="x[B, T, D] -> out[B, T, D]")
    class Ramp(nn.Module):
        def forward(self, x):
            return torch.stack([x[:, t] * t for t in range(x.shape[1])], 1)

    model = network("ramp()", ("B", "T", 2), registry=registry)
    error = raised(export, model)
    assert "with T free" in str(error) and 'sizes={"T": ' in str(error)
    assert_close(export(model, sizes={"T": 4}).module()(x := torch.randn(9, 4, 2)), model(x))


def test_an_onnx_file_that_is_wrong_at_another_size_is_not_written(registry, tmp_path):
    @registry.operator("moody", summary="Depend on the length.", shape="x[B, T] -> out[B, T]")
    class Moody(nn.Module):
        def forward(self, x):
            return x * 2 if x.shape[1] % 2 else x * 3

    (path := tmp_path / "model.onnx").write_text("previous")
    assert "gives other results at B=" in str(raised(to_onnx, network("moody()", ("B", "T"), registry=registry), path))
    assert path.read_text() == "previous" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("sizes", "code", "text"),
    [
        ({"t": 3}, "E_ARGUMENT", "no free axis t"),
        ({"T": 0}, "E_ARGUMENT", "positive integer"),
        ({"T": 41}, "E_CONSTRAINT", "T <= 40"),
        ((2, 3), "E_ARGUMENT", "mapping"),
    ],
)
def test_wrong_sizes(sizes, code, text):
    error = raised(export, make("gpt"), sizes=sizes)
    assert error.code == code and text in str(error)


SMALL_CNN = ("conv(4, 3); relu(); global_avg_pool(); linear(2)", ("B", 3, 8, 8))


@pytest.mark.parametrize("opset", [11, 13, 17, 18, 21])
def test_the_opset_is_the_one_asked_for_or_refused(opset, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"the previous file")
    try:
        to_onnx(network(*SMALL_CNN), path, opset=opset)
    except HNDLError as error:
        assert opset < 18 and f"in opset {opset}" in error.message and "opset=18" in str(error)
        assert path.read_bytes() == b"the previous file"
    else:
        assert [entry.version for entry in onnx.load(path).opset_import if not entry.domain] == [opset]


@pytest.mark.parametrize("opset", [0, 999, "13", 13.0, True])
def test_what_is_no_opset(opset, tmp_path):
    assert raised(to_onnx, network(*SMALL_CNN), tmp_path / "model.onnx", opset=opset).code == "E_ARGUMENT"


def test_the_previous_files_weights_are_removed_with_it(tmp_path):
    model, path = network(*SMALL_CNN), tmp_path / "model.onnx"
    to_onnx(model, path)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="model.onnx.data", size_threshold=0)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    to_onnx(model, path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_right_model_is_not_refused_for_the_rounding_of_a_gpu(tmp_path):
    """A hook rounds as cuDNN does by default, though more coarsely, since this network is shallow."""
    model = network(*SMALL_CNN)

    def round_as_tf32(module, args, result):
        if torch.backends.cudnn.allow_tf32 and type(result) is torch.Tensor:
            return result.to(torch.float8_e5m2).float()

    model[0].register_forward_hook(round_as_tf32)
    to_onnx(model, tmp_path / "model.onnx")
    x = torch.randn(2, 3, 8, 8)
    assert torch.backends.cudnn.allow_tf32
    assert not torch.allclose(run_onnx(tmp_path / "model.onnx", x), model(x), rtol=1e-3, atol=0)
