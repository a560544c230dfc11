"""What each release stored still opens and computes the same, and what it offered is still there."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from formats import samples, user_code
from formats.surface import surface
from safetensors.torch import load_file
from support.helpers import need_torch
from torch.testing import assert_close

from hndl import ResolvedPlan, analyze, gallery, resolve
from hndl.torch import build, load, save

# Other processors and releases of PyTorch round differently.
TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}
BFLOAT16_TOLERANCE = {"rtol": 2e-2, "atol": 2e-2}


def stored_samples():
    for release in samples.RELEASES:
        for name, entry in json.loads((release / "stored.json").read_text(encoding="utf-8")).items():
            marks = [pytest.mark.network] if name == "hub" else []
            yield pytest.param(release, name, entry, id=f"{release.name}/{name}", marks=marks)


def published_configs():
    for release in samples.RELEASES:
        for line in (release / "digests.jsonl").read_text(encoding="utf-8").splitlines():
            row = json.loads(line)
            marks = [pytest.mark.network] if "hf://" in row["config"]["source"] else []
            yield pytest.param(row, id=f"{release.name}/{row['place']}", marks=marks)


each_release = pytest.mark.parametrize("release", samples.RELEASES, ids=lambda release: release.name)
each_sample = pytest.mark.parametrize(("release", "name", "entry"), list(stored_samples()))


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folders = {release: tmp_path_factory.mktemp(release.name) for release in samples.RELEASES}
    for release, folder in folders.items():
        samples.unpack(release, folder)
    yield folders
    for folder in folders.values():
        shutil.rmtree(folder)


@pytest.fixture
def among_samples(release, unpacked, monkeypatch):
    """The samples name their checkpoints by relative paths."""
    monkeypatch.chdir(unpacked[release])


def unpickled(stem):
    """The object as `pickle` stored it, and as `torch.save` did."""
    need_torch("2.14", "a pickle of PyTorch 2.14's modules")
    return pickle.loads(Path(f"{stem}.pkl").read_bytes()), torch.load(f"{stem}.pt", weights_only=False)


def assert_computes_as_released(model, name):
    found = samples.results(model, load_file(f"{name}.inputs.safetensors"))
    tolerance = BFLOAT16_TOLERANCE if name == "bfloat16" else TOLERANCE
    assert_close(found, load_file(f"{name}.results.safetensors"), **tolerance)


@each_release
def test_the_public_surface_is_kept(release):
    released = (release / "surface.txt").read_text(encoding="utf-8").splitlines()
    assert sorted(set(released) - set(surface())) == []


@pytest.mark.parametrize("row", list(published_configs()))
def test_a_published_config_keeps_its_digest(row):
    analysis = analyze(**row["config"], registry=user_code.make_registry())
    assert analysis.errors == ()
    assert analysis.plan.semantic_digest == row["digest"]


@pytest.mark.parametrize("row", [row for row in published_configs() if row.values[0]["place"].startswith("gallery/")])
def test_the_gallery_gives_the_networks_that_it_gave(row):
    assert resolve(gallery.source(row["place"].removeprefix("gallery/"))).semantic_digest == row["digest"]


@each_sample
def test_a_saved_model_and_its_plan_open(among_samples, name, entry):
    registry = user_code.make_registry()
    model = load(f"{name}.safetensors", "cpu", registry)
    assert model.plan.semantic_digest == entry["digest"]
    assert samples.state_outline(model) == entry["state"]
    assert_computes_as_released(model, name)

    plan = ResolvedPlan.from_json(Path(f"{name}.plan.json").read_bytes(), registry)
    assert plan.semantic_digest == entry["digest"]
    rebuilt = build(plan, "cpu").eval()
    rebuilt.load_state_dict(model.state_dict())
    assert_computes_as_released(rebuilt, name)


@each_sample
def test_a_pickled_model_opens(among_samples, name, entry, tmp_path):
    for model in unpickled(f"{name}.model"):
        assert model.plan.semantic_digest == entry["digest"]
        assert samples.state_outline(model.train().eval()) == entry["state"]
        assert_computes_as_released(model, name)
    assert model.plan.nodes[-1].id in repr(model)
    save(model, tmp_path / "again.safetensors")
    assert_computes_as_released(load(tmp_path / "again.safetensors", "cpu", user_code.make_registry()), name)


@each_sample
def test_a_pickled_plan_opens(among_samples, name, entry):
    registry = user_code.make_registry()
    for plan in unpickled(f"{name}.plan"):
        assert ResolvedPlan.from_json(plan.to_json(), registry).semantic_digest == entry["digest"]
        assert samples.state_outline(build(plan, "meta", registry=registry)) == entry["state"]


@pytest.mark.network
@each_release
def test_a_model_that_left_its_weights_to_the_hub_opens(among_samples):
    assert_computes_as_released(load("hub-fetched.safetensors", "cpu"), "hub-fetched")


@each_release
def test_a_pickled_slice_and_adapted_model_open(among_samples):
    for chain in unpickled("slice.model"):
        assert_computes_as_released(chain.train().eval(), "slice")
    for adapted in unpickled("lora.model"):
        assert_computes_as_released(adapted, "lora")
        assert_computes_as_released(adapted.merge_and_unload(), "lora")


@each_release
def test_pickled_results_open(among_samples):
    for found in unpickled("objects"):
        analysis = found["analysis"]
        assert analysis.diagnostics[0].fixes[0].apply(analysis.source) == "linear(8)\nrelu()"
        assert "rleu" in str(analysis)
        assert (found["error"].code, found["error"].line) == ("E_OPERATOR", 2)
        assert "did you mean relu" in str(found["error"])
        assert (found["profile"].parameters, found["profile"]["n0"].macs) == (58, 64)
        assert "total" in repr(found["profile"])
        assert [change.kind for change in found["diff"]] == ["removed", "changed"]
        assert "out_features 8 → 16" in repr(found["diff"])
        assert tuple(found["copied"]) == (("n0.weight", "n0.bias", "n2.weight", "n2.bias"), {}, ())
        assert repr(found["copied"]) == "Kept 4 of 4 tensors from the previous model."
        assert analyze("relu()", ("B", 4), registry=found["registry"]).plan
