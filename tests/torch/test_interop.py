"""A model is an ordinary module to the rest of PyTorch and its neighbours."""

import copy
import io
import pickle
import shutil

import pytest
import torch
import torch._inductor.config
from support import networks
from support.helpers import need_torch
from support.networks import NAMES, assert_same, gradients, inputs, loss_of, make, scramble
from torch import nn
from torch.testing import assert_close

from hndl.torch import load, save

trunk = networks.trunk


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


@pytest.fixture
def model(name, trunk):
    return make(name, trunk)


def through_torch_save(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), through_torch_save])
def test_a_copy_is_equal_and_independent(name, model, duplicate):
    other = duplicate(model)
    assert_same(other, model)
    assert_close(gradients(other, *inputs(name)), gradients(model, *inputs(name)), rtol=0, atol=0)
    before = model.eval()(*inputs(name))
    assert loss_of(scramble(other).eval()(*inputs(name))) != loss_of(before)
    assert_close(model(*inputs(name)), before, rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.bfloat16, 0.1), (torch.float16, 0.02)])
def test_casts(name, model, dtype, tolerance):
    expected = model.eval()(*inputs(name))
    result = model.to(dtype)(*inputs(name, dtype=dtype))
    assert {tensor.dtype for tensor in (result.values() if name == "branching" else [result])} == {dtype}
    assert_close(result, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


def test_moves_keep_ties_and_computed_buffers(name, model, device):
    reference = copy.deepcopy(model).to(device)
    assert model.to("meta").device.type == "meta"
    model.to_empty(device=device).load_state_dict(reference.state_dict())
    assert_same(model, reference)
    given = [x.to(device) for x in inputs(name)]
    assert_close(model.to(memory_format=torch.channels_last)(*given), reference(*given), rtol=1e-4, atol=1e-4)


def test_autocast(name, model):
    expected = model.eval()(*inputs(name))
    with torch.autocast("cpu", torch.bfloat16):
        result = model(*inputs(name))
        loss = loss_of(model.train()(*inputs(name)))
    assert (result["pixels"] if name == "branching" else result).dtype == torch.bfloat16
    assert_close(result, expected, rtol=0.1, atol=0.1, check_dtype=False)
    loss.backward()
    assert all(p.grad.dtype == torch.float32 and p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


def test_compile_trains_as_one_graph(name, model):
    torch.compiler.reset()
    reference, compiled = copy.deepcopy(model), torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(
        gradients(model, *inputs(name), call=compiled), gradients(reference, *inputs(name)), rtol=1e-4, atol=1e-5
    )
    assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
def test_inductor_trains_a_recomputed_gpt():
    """Without vector instructions, since inductor tries out each set of them by compiling and loading a program."""
    need_torch("2.6", "inductor's gradient of a tied embedding")
    torch.compiler.reset()
    model = make("gpt", recompute=True)
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        result = gradients(model, *inputs("gpt"), call=torch.compile(model, fullgraph=True))
    assert_close(result, gradients(make("gpt"), *inputs("gpt")), rtol=1e-4, atol=1e-5)


def test_torch_func_gives_each_example_its_gradient(name, model):
    given = inputs(name, batch=3)
    trained = {key: p.detach() for key, p in model.eval().named_parameters() if p.requires_grad}

    def loss(parameters, *example):
        return loss_of(torch.func.functional_call(model, parameters, tuple(x[None] for x in example)))

    each = torch.func.vmap(torch.func.grad(loss), (None, *[0] * len(given)))(trained, *given)
    for row in range(3):
        expected = gradients(model, *(x[row : row + 1] for x in given))
        assert_close({key: value[row] for key, value in each.items()}, expected, rtol=1e-4, atol=1e-5)


def test_torch_func_runs_an_ensemble(name, trunk):
    members = [make(name, trunk, initialization_seed=seed).eval() for seed in (1, 2)]
    base, given = copy.deepcopy(members[0]).to("meta"), inputs(name)
    results = torch.func.vmap(lambda *state: torch.func.functional_call(base, state, given))(
        *torch.func.stack_module_state(members)
    )
    second = {key: value[1] for key, value in results.items()} if name == "branching" else results[1]
    assert_close(second, members[1](*inputs(name)), rtol=1e-4, atol=1e-5)


def test_symbolic_trace(name, model):
    traced = torch.fx.symbolic_trace(model.eval())
    for given in (inputs(name), inputs(name, 1, 12)):
        assert_close(traced(*given), model(*given))


def test_sync_batch_norm_converts_and_loads_as_batch_norm(name, model, tmp_path):
    reference = copy.deepcopy(scramble(model))
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    count = sum(isinstance(module, nn.SyncBatchNorm) for module in converted.modules())
    assert count == sum(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in reference.modules())
    assert (count == 0) == (name == "gpt")
    assert_close(converted.train()(*inputs(name)), reference(*inputs(name)))  # with the frozen parts still frozen
    save(converted, tmp_path / "model")
    assert_same(load(tmp_path / "model"), reference)
