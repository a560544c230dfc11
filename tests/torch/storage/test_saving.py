"""A saved model comes back bit for bit."""

import copy
import json
import pickle
import random
import shutil

import pytest
import safetensors.torch
import torch
from support import networks
from support.helpers import ROOT, raised
from support.networks import NAMES, assert_same, gradients, inputs, make, scramble, write_trunk
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

from hndl import HNDLWarning, Registry, ops, resolve
from hndl.testing import example_inputs
from hndl.torch import build, load, network, network_from_callable, save

trunk = networks.trunk


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def round_trip(model, path, **options):
    state = torch.get_rng_state()
    save(model, path)
    loaded = load(path, **options)
    assert torch.get_rng_state().equal(state)
    assert_same(loaded, model)
    return loaded


@pytest.mark.parametrize("name", NAMES)
def test_training_goes_on_as_if_never_stopped(name, trunk, path, device):
    def step(model, seed):
        gradients(model, *(x.to(device) for x in inputs(name, seed=seed)))
        torch.optim.SGD(model.param_groups(weight_decay=0.1), lr=0.1).step()

    step(model := make(name, trunk, device=device), 0)
    loaded = round_trip(model, path, device=device)
    assert loaded.plan.source == model.plan.source and loaded.device == model.device
    step(model.train(), 1)
    step(loaded.train(), 1)
    assert_close(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize("alias", [alias for alias in Registry.builtins() if alias != "pretrained"])
def test_every_operator(alias, registry, path):
    """In a dtype, a cast, a mode and with frozen parameters that are drawn for each."""
    draw = random.Random(alias)
    example, dtype = draw.choice(registry[alias].examples), draw.choice(["float32", "bfloat16"])
    plan = resolve(
        example.source, example.input_shape, example.output_shape, input_dtype=example.input_dtype, dtype=dtype
    )
    model = scramble(build(plan)).train(draw.random() < 0.5)
    for parameter in model.parameters():
        parameter.requires_grad_(draw.random() < 0.7)
    cast = draw.choice([torch.float32, torch.float64])
    loaded = round_trip(model.to(torch.bfloat16).to(cast), path)  # which rounds the computed buffers too
    given = {k: x.to(cast) if x.dtype == getattr(torch, dtype) else x for k, x in example_inputs(plan).items()}
    outputs = []
    for each in (loaded, model):
        torch.manual_seed(0)  # for randn_like
        outputs.append(each.eval()(**given))
    assert_close(*outputs, rtol=0, atol=0)


def test_ties_dtypes_and_modes_that_were_changed_by_hand(path):
    model = scramble(make("gpt"))
    model["head"].weight = nn.Parameter(torch.randn(21, 8))
    model["block1"].attn.q_proj.weight = model["block0"].attn.k_proj.weight
    model["block1"].ffn.up.weight.data = model["block0"].ffn.down.weight.data.T  # a view
    model["embed"].half()
    model["block0"].ffn.eval()
    round_trip(model, path)


def test_it_is_an_ordinary_safetensors_file(path):
    save(model := make("gpt"), path)
    safetensors.torch.load_model(other := make("gpt", initialization_seed=1), path)
    assert_same(other, model)
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["hndl.source"] == model.plan.source
        assert "nodes.n_head.weight" not in file.keys()  # noqa: SIM118


def test_a_loaded_model_does_not_depend_on_the_file_or_the_grad_mode(path):
    save(model := make("cnn"), path)
    with torch.inference_mode():
        loaded = load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_close(gradients(loaded, *inputs("cnn")), gradients(model, *inputs("cnn")))


def test_wrappers_a_function_and_the_meta_device(path):
    model = network_from_callable(lambda x: ops.linear(3, name="fc"), ("B", 2))
    reference = copy.deepcopy(model)
    model.nodes["n_fc"] = torch.compile(model["fc"])
    save(nn.DataParallel(torch.compile(model)), path)
    assert_same(load(path), reference)
    assert load(path, "meta")["fc"].weight.is_meta
    assert "materialize" in str(raised(save, load(path, "meta"), path))
    assert raised(load, path, limits={"max_state_bytes": 8}).code == "E_RESOURCE"


def counting(registry, extra, width=2):
    @registry.operator("counted", summary="Count the calls.", shape="x[B, D] -> out[B, D]")
    class Counted(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.extra = nn.Parameter(torch.randn(width)), None

        def forward(self, x):
            self.extra = extra
            return x * self.weight

        def get_extra_state(self):
            return self.extra

        def set_extra_state(self, state):
            self.extra = state

    model = network("counted()", ("B", width), registry=registry)
    model(torch.zeros(1, width))
    return model


@pytest.mark.parametrize("extra", [{"calls": [1, 2.5]}, torch.arange(3)])
def test_a_custom_operator_with_extra_state(extra, registry, path):
    assert_close(round_trip(counting(registry, extra), path, registry=registry)["n0"].extra, extra)
    assert "registry=" in str(raised(load, path))
    counting(edited := Registry.builtins(), extra, width=3)
    error = raised(load, path, registry=edited)
    assert error.code == "E_STATE_VERSION" and "nodes.n_n0.weight is [2], but the plan has [3]" in str(error)


def test_extra_state_that_would_come_back_changed_is_refused(registry, path):
    assert "JSON would not restore" in str(raised(save, counting(registry, {1: (2, 3)}), path))


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda m: m.nodes.update({"n_n3": nn.GELU()}), "n3 is a GELU, but the plan has a ReLU"),
        (lambda m: prune.l1_unstructured(m["conv0"], "weight", 0.5), "the plan has no conv0.weight_orig"),
        (lambda m: nn.utils.parametrizations.weight_norm(m["conv1"]), "the plan has no conv1.parametrizations"),
        (
            lambda m: setattr(m["norm0"], "bias", nn.Parameter(torch.zeros(1))),
            "norm0.bias is [1], but the plan has [4]",
        ),
        (lambda m: setattr(m["conv0"], "bias", None), "conv0.bias is missing"),
        (lambda m: m.add_module("probe", nn.Linear(1, 1)), "probe was added"),
    ],
)
def test_a_model_that_its_plan_would_not_rebuild_is_refused(change, text, path):
    change(model := make("cnn"))
    error = raised(save, model, path)
    assert error.code == "E_INTEGRITY" and text in str(error) and not path.exists()


def test_a_changed_setting_warns(path):
    model = network('dropout(0.5, name="drop")', ("B", 2))
    model["drop"].p = 0.1
    with pytest.warns(HNDLWarning, match=r"drop has \(p=0.1.*the plan has \(p=0.5"):
        save(model, path)


def test_a_checkpoint_outlives_its_folder(tmp_path, path):
    write_trunk(folder := tmp_path / "trunk")
    model = scramble(make("trunk", folder))
    write_trunk(folder, seed=1)
    round_trip(model, path)
    shutil.rmtree(folder)
    loaded = round_trip(model, path)
    assert loaded.plan.profile(H=32, W=32).parameters == sum(p.numel() for p in model.parameters())
    again = round_trip(pickle.loads(pickle.dumps(loaded)), path)
    assert_close(again.eval()(*inputs("trunk")), model.eval()(*inputs("trunk")), rtol=0, atol=0)


SAMPLE = ROOT / "tests" / "formats" / "model-1.safetensors"


def test_the_first_format_still_opens():
    """Against PyTorch's functions, on the tensors as safetensors reads them."""
    model, stored = load(SAMPLE), safetensors.torch.load_file(SAMPLE)
    ids, F = torch.tensor([[1, 4, 2], [0, 3, 3]]), nn.functional
    table, norm = stored["nodes.n_embed.weight"], {k.split(".")[-1]: t for k, t in stored.items() if "n_norm" in k}
    image = (table[ids].transpose(1, 2)[..., None] - 0.5) / 0.25
    hidden = F.batch_norm(image, norm["running_mean"], norm["running_var"], norm["weight"], norm["bias"])
    assert_close(model(ids), hidden.mean((2, 3)) @ table.T)
    assert model["head"].weight is model["embed"].weight and table.dtype == torch.float64
    assert [name for name, p in model.named_parameters() if not p.requires_grad] == ["nodes.n_norm.bias"]
    assert not model.training and model["norm"].num_batches_tracked == 1
    with safetensors.safe_open(SAMPLE, "pt") as file:
        assert json.loads(file.metadata()["hndl.plan"])["source"] == model.plan.source


def test_pytorchs_own_spectral_norm_is_saved_as_ours(tmp_path):
    model, x = network("linear(3, spectral_norm=True)", ("B", 4)).eval(), torch.randn(2, 4)
    theirs = torch.nn.utils.parametrizations.spectral_norm(torch.nn.Linear(4, 3)).eval()
    model[0].parametrizations.weight = theirs.parametrizations.weight
    save(model, tmp_path / "model")
    assert torch.equal(load(tmp_path / "model")(x), model(x))
