"""Files of weights as training loops and libraries save them. Each is written by that library's own call."""

import argparse
import collections
import copy
import datetime
import gzip
import hashlib
import pickle
import random
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

from hndl import HNDLWarning, Registry, analyze, resolve
from hndl.torch import network, save

X = torch.linspace(-1, 1, 8).reshape(2, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU())
        self.first = nn.Linear(6, 6)
        self.second = nn.Linear(6, 6)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.first(self.body(x)))


def trained():
    net = Net()
    net(torch.randn(5, 4))
    return net.eval()


def call(path, more=""):
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return f'pretrained(r"{path}", provider="net", sha256="{digest}", {more})'


def registry_of(build=Net):
    registry = Registry.builtins()
    registry.pretrained_provider("net", build)
    return registry


def opened(path, more=""):
    return network(call(path, more), ("B", 4), registry=registry_of())


def training_loop(net, path, **options):
    optimizer = torch.optim.Adam(net.parameters(), lr=0)
    net(X).sum().backward()
    optimizer.step()
    settings = {
        "args": argparse.Namespace(lr=0.1, out=Path("runs"), steps=range(3)),
        "best": np.float64(0.9),
        "history": collections.defaultdict(list, loss=[np.float32(1)]),
        "numpy_state": np.random.default_rng(0).integers(9, size=3),
        "python_state": random.Random(0).getstate(),
        "when": datetime.datetime(2024, 1, 2),
        "version": torch.__version__,
    }
    contents = {"epoch": 3, "model_state_dict": net.state_dict(), "optimizer": optimizer.state_dict(), **settings}
    torch.save(contents, path, **options)


def with_lightning(net, path, **more):
    import lightning
    from omegaconf import OmegaConf

    class Task(lightning.LightningModule):
        def __init__(self, settings):
            super().__init__()
            self.save_hyperparameters("settings")
            self.model = net
            for name, module in more.items():
                self.add_module(name, module)

    trainer = lightning.Trainer(
        accelerator="cpu", logger=False, enable_checkpointing=False, default_root_dir=path.parent
    )
    trainer.strategy.connect(Task(OmegaConf.create({"lr": 0.1, "sizes": [1, 2], "data": {"root": "here"}})))
    trainer.save_checkpoint(path, weights_only=True)


def with_timm(net, path, ema=None):
    from timm.utils import CheckpointSaver

    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    arguments = argparse.Namespace(model="net")
    CheckpointSaver(net, optimizer, arguments, model_ema=ema, checkpoint_dir=path.parent).save_checkpoint(0, metric=1.0)
    (path.parent / "last.pth.tar").rename(path)


def with_accelerate(net, path):
    from accelerate import Accelerator

    Accelerator(cpu=True).save_model(net, path.parent)
    (path.parent / "model.safetensors").rename(path)


def compiled_inside(net, path):
    twin = copy.deepcopy(net)
    twin.body = torch.compile(twin.body)
    torch.save({"net": nn.DataParallel(twin).state_dict()}, path)


SAVERS = {
    "a training loop": training_loop,
    "the format before PyTorch 1.6": lambda net, path: training_loop(net, path, _use_new_zipfile_serialization=False),
    "DataParallel": lambda net, path: torch.save(nn.DataParallel(net).state_dict(), path),
    "compiled twice over": lambda net, path: torch.save(torch.compile(nn.DataParallel(net)).state_dict(), path),
    "a compiled part": compiled_inside,
    "AveragedModel": lambda net, path: torch.save(torch.optim.swa_utils.AveragedModel(net).state_dict(), path),
    "an epoch among the tensors": lambda net, path: torch.save({**net.state_dict(), "epoch": 3}, path),
    "a tuple": lambda net, path: torch.save((3, net.state_dict()), path),
    "nested twice": lambda net, path: torch.save({"run": {"model": net.state_dict()}}, path),
    "Lightning": with_lightning,
    "timm": with_timm,
    "accelerate": with_accelerate,
    "safetensors, which drops a tied name": lambda net, path: safetensors.torch.save_model(net, path),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_each_way_to_save_gives_the_module(tmp_path, saver, survives):
    net = trained()
    SAVERS[saver](net, path := tmp_path / "saved.ckpt")
    allowed = set(torch.serialization.get_safe_globals())
    model = opened(path)
    assert_close(model(X), net(X))
    assert {
        cls for cls in torch.serialization.get_safe_globals() if cls not in allowed and "Namespace" in str(cls)
    } == set()
    survives(model, X, net=Net)


def test_the_table_says_what_was_taken(tmp_path):
    with_lightning(trained(), path := tmp_path / "saved.ckpt")
    assert 'weights="state_dict, without model."' in " ".join(str(opened(path).plan).split())
    torch.save(Net().state_dict(), path)
    assert "weights=" not in str(opened(path).plan)


def beside_its_average(net, ema, path):
    averaged = {f"ema.{name}": tensor for name, tensor in ema.state_dict().items()}
    torch.save(net.state_dict() | averaged, path)


@pytest.mark.parametrize(
    ("saver", "keys"),
    [
        (
            lambda net, ema, path: torch.save({"model": net.state_dict(), "ema": ema.state_dict()}, path),
            ("model", "ema"),
        ),
        (lambda net, ema, path: with_timm(net, path, ema), ("state_dict", "state_dict_ema")),
        (lambda net, ema, path: with_lightning(net, path, ema=ema), ("state_dict.model", "state_dict.ema")),
        (beside_its_average, (".", "ema")),
    ],
)
def test_two_that_fit_are_named_and_either_can_be_taken(tmp_path, refusal, survives, saver, keys):
    nets = trained(), trained()
    saver(*nets, path := tmp_path / "saved.pt")
    problem = refusal("E_PRETRAINED", resolve, call(path), ("B", 4), registry=registry_of())
    assert f'holds 2 state dicts that fit: "{keys[0]}" and "{keys[1]}"' in problem.message
    for fix, net in zip(problem.fixes, nets, strict=True):
        model = network(fix.apply(call(path)), ("B", 4), registry=registry_of())
        assert_close(model(X), net(X))
        survives(model, X, net=Net)
    assert_close(opened(path, f'key="{keys[1].split(".")[-1]}"')(X), nets[1](X))
    assert f'key="{keys[1]}"' in refusal("E_PRETRAINED", opened, path, 'key="best"').help


def test_kept_weights_do_not_outlive_a_change_of_key(tmp_path):
    from hndl.torch import copy_weights

    nets = trained(), trained()
    torch.save({"model": nets[0].state_dict(), "ema": nets[1].state_dict()}, path := tmp_path / "saved.pt")
    copy_weights(second := opened(path, 'key="ema"'), opened(path, 'key="model"'))
    assert_close(second(X), nets[1](X))


def test_a_part_of_a_larger_network_must_be_asked_for(tmp_path, refusal):
    with_lightning(net := trained(), path := tmp_path / "saved.ckpt", head=nn.Linear(6, 2))
    problem = refusal("E_PRETRAINED", opened, path)
    assert "it also has head.weight and head.bias" in problem.message and 'key="state_dict.model"' in problem.help
    assert_close(opened(path, 'key="model"')(X), net(X))


def test_other_tensors_beside_it_are_told(tmp_path):
    with_lightning(net := trained(), path := tmp_path / "saved.ckpt", loss=nn.CrossEntropyLoss(torch.ones(6)))
    with pytest.warns(HNDLWarning, match="and not loss.weight"):
        assert_close(opened(path)(X), net(X))
    (warning,) = analyze(call(path), ("B", 4), registry=registry_of()).diagnostics
    assert_close(network(warning.fixes[0].apply(call(path)), ("B", 4), registry=registry_of())(X), net(X))


def test_versions_of_submodules_survive_a_prefix(tmp_path):
    import torchvision

    def build():
        return torchvision.models.MNASNet(0.1, num_classes=3)  # it refuses a state dict without its version

    net = build().eval()
    x = torch.randn(1, 3, 32, 32)
    torch.save({"model": nn.DataParallel(net).state_dict()}, tmp_path / "a")
    safetensors.torch.save_model(net, tmp_path / "b")
    for path in (tmp_path / "a", tmp_path / "b"):
        assert_close(network(call(path), ("B", 3, 32, 32), registry=registry_of(build))(x), net(x))


@pytest.mark.parametrize("seed", range(12))
def test_random_nestings(tmp_path, seed):
    draw = random.Random(seed)
    net = trained()
    steps = draw.choices(["module", "_orig_mod", "model", "net", "student"], k=draw.randrange(4))
    contents = {".".join([*steps, name]): tensor for name, tensor in net.state_dict().items()}
    for key in draw.sample(["state_dict", "model", "run", "weights"], draw.randrange(3)):
        contents = {"step": seed, "head": nn.Linear(2, 2).state_dict(), key: contents}
    torch.save(contents, tmp_path / "saved")
    assert_close(opened(tmp_path / "saved")(X), net(X))


class Planted:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


class Settings:
    pass


def test_nothing_runs_from_inside_an_allowed_type(tmp_path, refusal):
    planted = argparse.Namespace(inner=np.array([Planted(tmp_path / "ran")], dtype=object))
    torch.save({"state_dict": Net().state_dict(), "args": planted}, path := tmp_path / "saved")
    assert "could run code" in refusal("E_PRETRAINED", opened, path).message
    assert not (tmp_path / "ran").exists()


def test_a_class_that_the_user_allowed_stays_allowed(tmp_path):
    training_loop(trained(), path := tmp_path / "saved")
    with torch.serialization.safe_globals([argparse.Namespace]):
        opened(path)
        assert argparse.Namespace in torch.serialization.get_safe_globals()


def zipped(net, path):
    torch.save(net.state_dict(), path)
    path.write_bytes(gzip.compress(path.read_bytes()))


def as_arrays(net, path):
    with path.open("wb") as file:
        np.savez(file, **{name: tensor.numpy() for name, tensor in net.state_dict().items()})


def exported(net, path):
    with path.open("wb") as file:
        torch.export.save(torch.export.export(net, (X,)), file)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("saver", "form"),
    [
        (lambda net, path: torch.jit.trace(net, X).save(path), "is a TorchScript archive"),
        (lambda net, path: torch.save(net, path), "is a pickled module"),
        (lambda net, path: torch.save(net, path, _use_new_zipfile_serialization=False), "is a pickled module"),
        (lambda net, path: torch.save(net.state_dict(), path, pickle_protocol=4), "pickle protocol 4"),
        (lambda net, path: path.write_bytes(pickle.dumps(net.state_dict())), "is a plain pickle"),
        (lambda net, path: torch.save({"state_dict": net.state_dict(), "c": Settings()}, path), "files.Settings"),
        (exported, "that torch.export saved"),
        (as_arrays, "an archive of NumPy arrays"),
        (zipped, "compressed with gzip"),
    ],
)
def test_a_refused_file_is_named_and_its_remedy_converts_it(tmp_path, monkeypatch, refusal, saver, form):
    import pathlib

    monkeypatch.chdir(tmp_path)
    saver(net := trained(), path := tmp_path / "saved.pt")
    problem = refusal("E_PRETRAINED", opened, path)
    assert form in problem.message
    line = problem.help.partition(" it: ")[2].partition("; ")[0].partition(", with the key")[0]
    exec(line, {"torch": torch, "pickle": pickle, "numpy": np, "gzip": gzip, "pathlib": pathlib})
    assert_close(opened(tmp_path / "saved.state_dict.pt")(X), net(X))


def tarred(path):
    with tarfile.open(path, "w") as archive:
        archive.add(__file__, "file")


@pytest.mark.parametrize(
    ("saver", "expected"),
    [
        (lambda path: save(network("linear(6)", ("B", 4)), path), "open it with hndl.torch.load("),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(b"GGUF" + bytes(40)), "is a GGUF file"),
        (lambda path: path.write_bytes(b"\n<!DOCTYPE html>"), "is a web page"),
        (tarred, "is a tar archive"),
    ],
)
def test_other_things_are_named(tmp_path, refusal, saver, expected):
    saver(tmp_path / "{saved}")
    assert expected in str(refusal("E_PRETRAINED", opened, tmp_path / "{saved}"))


@pytest.mark.parametrize("saver", ["a training loop", "the format before PyTorch 1.6", "accelerate"])
def test_a_file_that_is_cut_anywhere_is_called_truncated(tmp_path, refusal, saver):
    SAVERS[saver](trained(), path := tmp_path / "saved")
    data = path.read_bytes()
    for length in (10, 40, *random.Random(0).sample(range(50, len(data)), 8)):
        path.write_bytes(data[:length])
        assert "truncated" in refusal("E_PRETRAINED", opened, path).message, length


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Embedding(16, 8)
        self.words = nn.Embedding(50, 8)

    def forward(self, ids):
        return (self.positions(torch.arange(ids.shape[1], device=ids.device)) + self.words(ids)).mean(1)


class Casting(Reader):
    def forward(self, x):
        return self.words(x.long())


class Positioned(Reader):
    def forward(self, x):
        return x + self.positions(torch.arange(x.shape[1], device=x.device))


@pytest.mark.parametrize(
    ("cls", "declared", "x"),
    [
        (Reader, "int64", torch.tensor([[3, 49, 7]])),
        (Casting, "int64", torch.tensor([[3, 49, 7]])),
        (Casting, None, torch.tensor([[3.0, 49, 7]])),
        (Positioned, None, torch.ones(1, 3, 8)),
    ],
)
def test_a_provider_takes_ids_if_they_reach_a_table(provide, survives, cls, declared, x):
    saved = provide(cls)
    model = network(saved.call(), ("B", "T", *x.shape[2:]), input_dtype=declared, registry=saved.registry)
    assert_close(model(x), saved.model(x))
    assert model.plan.inputs[0].dtype == str(x.dtype).removeprefix("torch.")
    survives(model, x, mine=cls)
