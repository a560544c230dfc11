"""Saved models that hold a checkpoint."""

import shutil

import pytest
import safetensors.torch
import torch
from support.networks import assert_same, inputs, make, scramble, write_trunk
from torch import nn
from torch.testing import assert_close

from hndl.notebook import explore
from hndl.pretrained.checkpoint import forget
from hndl.torch import build, load, network, save


@pytest.mark.parametrize(
    ("name", "options"),
    [("LlamaForCausalLM", 'output="logits"'), ("BertModel", 'layer="encoder.layer.0"'), ("T5Model", "")],
)
def test_a_fine_tuned_transformer_needs_only_its_file(name, options, tiny, tmp_path, monkeypatch):
    shutil.copytree(tiny(name).path, folder := tmp_path / "source")
    model = scramble(
        network(f'pretrained(r"{folder}", trainable=True, {options})', ("B", 6), input_dtype="int64")
    ).eval()
    save(model, tmp_path / "model")
    shutil.rmtree(folder)
    forget()
    monkeypatch.setenv("HNDL_CACHE_DIR", str(tmp_path / "empty"))
    state = torch.get_rng_state()
    assert_same(loaded := load(tmp_path / "model"), model)
    assert torch.get_rng_state().equal(state)
    assert_close(loaded(ids := torch.randint(2, 99, (2, 6))), model(ids), rtol=0, atol=0)


def test_unchanged_hub_weights_are_fetched_by_revision(hub, tmp_path, refusal):
    original = write_trunk(tmp_path / "first")
    hub.publish("me/net", tmp_path / "first")
    model = make("trunk", "hf://me/net")
    scramble(model["trunk"].model.layer4)
    model["trunk"].model.bn1.running_mean += 1  # frozen, and yet changed
    save(model.to(torch.float64), thin := tmp_path / "thin", hub_weights=False)
    save(model, whole := tmp_path / "whole")
    stored = {key.removeprefix("nodes.n_trunk.model.") for key in safetensors.torch.load_file(thin) if ".model." in key}
    assert stored == {"bn1.running_mean", *(k for k in original.state_dict() if "layer4" in k and "batches" not in k)}

    write_trunk(tmp_path / "second", seed=1)
    hub.publish("me/net", tmp_path / "second")
    shutil.rmtree(tmp_path / "hub")
    forget()
    hub.requests.clear()
    assert_same(loaded := load(whole), model)
    assert hub.requests == []
    assert_same(load(thin), model)
    assert hub.downloads("model.safetensors") == 1
    assert_close(build(loaded.plan)["trunk"].model.state_dict(), original.state_dict())

    (cached,) = (tmp_path / "hub").rglob("model.safetensors")
    cached.write_bytes((tmp_path / "second" / "model.safetensors").read_bytes())
    said = "is damaged" if cached.is_symlink() else "gives other values"  # only a link keeps the Hub's digest
    assert said in refusal("E_INTEGRITY", load, thin).message
    shutil.rmtree(tmp_path / "hub")
    hub.refusals["me/net"] = 401, "RepoNotFound"
    assert "me/net" in refusal("E_PRETRAINED", load, thin).message


def test_a_local_checkpoint_is_never_left_out(tmp_path):
    write_trunk(folder := tmp_path / "source")
    save(model := make("trunk", folder), tmp_path / "model", hub_weights=False)
    shutil.rmtree(folder)
    assert_close(load(tmp_path / "model")(*inputs("trunk")), model(*inputs("trunk")))


def test_a_provider_needs_its_registry_but_not_its_file(provide, tmp_path, refusal):
    mine = provide(lambda: nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)))
    model = scramble(network(mine.call("trainable=True"), ("B", 4), registry=mine.registry))
    mine.path.unlink()
    save(model, path := tmp_path / "model")
    assert_same(load(path, registry=mine.registry), model)
    assert "no provider" in refusal("E_PRETRAINED", load, path).message


def test_a_conversion_that_drops_activations_is_refused(provide, tmp_path, refusal):
    from timm.layers import BatchNormAct2d, convert_sync_batchnorm

    mine = provide(lambda: nn.Sequential(BatchNormAct2d(3)))
    model = nn.SyncBatchNorm.convert_sync_batchnorm(network(mine.call(), ("B", 3, 4, 4), registry=mine.registry))
    assert "the plan has a BatchNormAct2d" in refusal("E_INTEGRITY", save, model, tmp_path / "model").message
    model = convert_sync_batchnorm(network(mine.call(), ("B", 3, 4, 4), registry=mine.registry)).eval()
    save(model, tmp_path / "model")
    assert_close(load(tmp_path / "model", registry=mine.registry)(x := torch.randn(2, 3, 4, 4)), model(x))


@pytest.mark.parametrize("replacement", [None, "GPT2LMHeadModel"])
def test_a_loaded_model_is_explained_and_explored_as_it_was_saved(replacement, tiny, tmp_path):
    shutil.copytree(tiny("BertModel").path, folder := tmp_path / "source")
    model = network(f'pretrained(r"{folder}"); linear(2)', ("B", 6), input_dtype="int64")
    save(model, tmp_path / "model")
    explanation = model.plan.explain("n1")
    shutil.rmtree(folder)
    if replacement:
        shutil.copytree(tiny(replacement).path, folder)
    forget()
    loaded = load(tmp_path / "model")
    assert loaded.plan.explain("n1") == explanation
    widget = explore(loaded)
    assert widget.profile.parameters == sum(p.numel() for p in model.parameters())
    assert f'revision="{model.plan["n0"].args["revision"]}"' in widget.cell
