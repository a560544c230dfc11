"""No file of the user's stays open or mapped. Windows would refuse to replace or delete it until the kernel ends."""

import gc
import shutil
from pathlib import Path

import psutil
import pytest
import torch
from torch import nn

from hndl import resolve
from hndl.pretrained.state_dicts.reading import without_values
from hndl.torch import load, load_weights, network, save

IDS = {"input_shape": ("B", "T"), "input_dtype": "int64"}
pytestmark = pytest.mark.skipif(psutil.MACOS, reason="macOS does not list a process's mapped files")


@pytest.fixture(autouse=True)
def without_collection():
    """A file must be let go at once, and not when the collector next runs."""
    gc.disable()
    yield
    gc.enable()


def held_in(folder):
    process = psutil.Process()
    paths = [Path(entry.path) for entry in (*process.open_files(), *process.memory_maps())]
    return sorted({path.name for path in paths if path.is_relative_to(folder)})


def test_a_mapped_file_is_noticed(tmp_path):
    torch.save(torch.ones(4), tmp_path / "ones.pt")
    mapped = torch.load(tmp_path / "ones.pt", mmap=True)
    assert held_in(tmp_path) == ["ones.pt"] and mapped.sum() == 4


@pytest.mark.parametrize("kind", ["plain", "transformers", "timm", "provider"])
def test_a_loaded_model_is_saved_over_its_own_file(kind, tiny, tiny_timm, provide, tmp_path):
    registry = None
    if kind == "plain":
        model = network("linear(8); batch_norm()", ("B", 4))
    elif kind == "transformers":
        model = network(f'pretrained(r"{tiny("BertModel").path}")', **IDS)
    elif kind == "timm":
        model = network(f'pretrained(r"{tiny_timm("test_resnet").path}")', ("B", 3, 160, 160))
    else:
        saved = provide(lambda: nn.Linear(4, 8))
        registry = saved.registry
        model = network(saved.call(), ("B", 4), registry=registry)
    path = tmp_path / "model.safetensors"
    save(model, path)
    loaded = load(path, registry=registry)
    assert held_in(tmp_path) == []
    save(loaded, path)
    torch.testing.assert_close(load(path, registry=registry).state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin", "bare.pt"])
def test_a_checkpoint_can_be_deleted_once_it_is_built(name, tiny, tmp_path):
    saved = tiny("BertModel")
    folder = shutil.copytree(saved.path, tmp_path / "bert")
    config = f'pretrained(r"{folder}")'
    if name != "model.safetensors":
        (folder / "model.safetensors").unlink()
        state = saved.model.state_dict()
        torch.save({"epoch": 3, "models": (state,)} if name == "bare.pt" else state, folder / name)
    if name == "bare.pt":
        config = f'pretrained(r"{folder / name}", config=r"{folder / "config.json"}")'
    resolve(config, **IDS).to_python_source()
    model = network(config, **IDS).eval()
    assert held_in(tmp_path) == []
    shutil.rmtree(folder)
    ids = torch.randint(100, (2, 5))
    torch.testing.assert_close(model(ids), saved.model(ids).last_hidden_state)


@pytest.mark.parametrize("name", ["model.safetensors", "model.pt"])
def test_the_source_of_weights_is_let_go(name, tmp_path):
    source, model = (network("linear(8)", ("B", 4)) for _ in range(2))
    if name == "model.pt":
        torch.save(source.state_dict(), tmp_path / name)
    else:
        save(source, tmp_path / name)
    report = load_weights(model, tmp_path / name)
    assert held_in(tmp_path) == [] and not report.missing


def test_an_outline_of_containers_that_hold_themselves_or_repeat_is_quick():
    contents = {"weight": torch.ones(2, 3)}
    contents["again"] = [contents] * 100
    outline = without_values(contents)
    inner = outline["again"][99]["weight"]
    assert inner.is_meta and inner.shape == (2, 3)
