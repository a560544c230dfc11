"""A failed save loses nothing, and a wrong file is refused with its cause."""

import contextlib
import gzip
import json
import os
import pickle
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support.helpers import raised
from support.networks import assert_same, make

from hndl import HNDLError
from hndl.plan.digest import checksum
from hndl.torch import load, network, save

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, file size limits and links")


@pytest.fixture
def path(tmp_path):
    save(make("cnn"), path := tmp_path / "model.safetensors")
    return path


@posix
def test_a_kill_in_the_middle_of_writing(path):
    """Past the limit on a file's size the system kills the process, which has no chance to tidy up."""
    script = f"""
import resource, signal
from hndl.torch import network, save
model = network("linear(1000)", ("B", 1000))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
print("saving", flush=True)
save(model, {str(path)!r})
"""
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (-signal.SIGXFSZ, "saving\n"), done.stderr
    assert len(list(path.parent.glob(".model.safetensors.*.partial"))) == 1
    assert_same(load(path), make("cnn"))


@posix
def test_a_full_disk(path):
    import resource

    model, before = network("linear(1000)", ("B", 1000)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, before[1]))  # a write then fails as on a full disk
    try:
        error = raised(save, model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert error.code == "E_RESOURCE" and "the previous file is unchanged" in str(error)
    assert list(path.parent.iterdir()) == [path]
    assert_same(load(path), make("cnn"))


@posix
def test_links_and_permissions_stay(path):
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    save(make("gpt"), link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert_same(load(path), make("gpt"))


def test_wrong_arguments(path):
    model = make("cnn")
    for call, text in [
        (lambda: save(path, model), "the model first"),
        (lambda: save(model.plan, path), "not a ResolvedPlan"),
        (lambda: save(model, path.parent), "is a folder"),
        (lambda: save(model, path.parent / "absent" / "model"), "there is no folder"),
        (lambda: save(model, None), "not a NoneType"),
        (lambda: load(path.parent), "is a folder"),
        (lambda: load(path.with_name("absent")), "does not exist"),
        (lambda: load(""), "not a path"),
    ]:
        error = raised(call)
        assert error.code == "E_ARGUMENT" and text in str(error)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


@pytest.mark.parametrize(
    ("content", "code", "text"),
    [
        (lambda data: b"", "E_INTEGRITY", "is empty"),
        (lambda data: data[:100], "E_INTEGRITY", "cut short"),
        (lambda data: data[:-1], "E_INTEGRITY", "cut short"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "E_INTEGRITY", "does not match its checksum"),
        (lambda data: data.replace(b"relu()", b"gelu()"), "E_INTEGRITY", "metadata"),
        (lambda data: data.replace(b'_version":"1"', b'_version":"2"'), "E_STATE_VERSION", "upgrade HNDL"),
        (lambda data: data + b"\r\n", "E_INTEGRITY", "as binary data"),
        (lambda data: b"\xef\xbb\xbf" + data, "E_SCHEMA", "as binary data"),
        (gzip.compress, "E_SCHEMA", "is compressed"),
        (lambda data: pickle.dumps(Trap()), "E_SCHEMA", "pickle"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "E_SCHEMA", "git lfs pull"),
        (lambda data: make("cnn").plan.to_json().encode(), "E_SCHEMA", "from_json"),
        (lambda data: safetensors.torch.save({"w": torch.zeros(1)}), "E_SCHEMA", "no HNDL plan"),
    ],
)
def test_another_file(content, code, text, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    path.write_bytes(content(path.read_bytes()))
    error = raised(load, path)
    assert error.code == code and text in str(error) and str(path) in str(error) and error.diagnostics[0].help
    assert not Path("executed").exists()


def test_a_flipped_bit_never_gives_another_model(path):
    data, draw, model = path.read_bytes(), random.Random(0), make("cnn")
    header = 8 + int.from_bytes(data[:8], "little")
    for place in [*range(8), *draw.sample(range(header), 50), *draw.sample(range(header, len(data)), 8)]:
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << draw.randrange(8)]) + data[place + 1 :])
        with contextlib.suppress(HNDLError):
            assert_same(load(path), model)


def test_a_forged_list_of_tensors_is_refused_or_harmless(path):
    tensors, draw, refused = {k: t.clone() for k, t in safetensors.torch.load_file(path).items()}, random.Random(0), 0
    with safetensors.safe_open(path, "pt") as file:
        metadata = {key: text for key, text in file.metadata().items() if key not in ("format", "hndl.checksum")}
    odd = [
        None,
        True,
        -1,
        2**70,
        "",
        "load",
        "int8",
        "extra",
        "derived",
        "__class__",
        [],
        ["forward"],
        [[]],
        {},
        {"a": 1},
    ]
    for _ in range(60):
        state = json.loads(metadata["hndl.state"])
        holder = draw.choice([state, draw.choice(state["tensors"])])
        holder[draw.choice(list(holder))] = draw.choice(odd)
        forged = metadata | {"hndl.state": json.dumps(state)}
        safetensors.torch.save_file(tensors, path, forged | {"hndl.checksum": checksum(forged)})
        try:
            assert load(path)["conv0"].weight.equal(tensors["nodes.n_conv0.weight"])
        except HNDLError:
            refused += 1
    assert refused > 40
