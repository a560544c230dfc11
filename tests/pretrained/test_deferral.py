"""Analysis between keystrokes: it does nothing slow or shared, and repeats what an unhurried one found."""

import contextlib
import logging
import shutil
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn

from hndl import Registry, analyze
from hndl.deferral import deferring_slow_work
from hndl.pretrained import optional_imports as imports
from hndl.pretrained.backends.timm import Timm

SLOW = [
    "hndl.pretrained.sources.hub.fetch",
    "hndl.pretrained.sources.hub.list_files",
    "hndl.pretrained.sources.hub.remote_header",
    "hndl.pretrained.sources.digests._hash",
    "hndl.pretrained.sources.folders.read_outline",
    "hndl.pretrained.sources.folders.read_json",
    "hndl.pretrained.sources.layouts.read_json",
    "hndl.pretrained.cache.write",
    "hndl.pretrained.optional_imports._hush",
    "torch.random.fork_rng",
    "torch.set_rng_state",
]


@contextlib.contextmanager
def watched():
    """Deferral, in which slow work and changed shared settings fail the test. Analysis would swallow an exception."""
    done, init = [], nn.Module.__init__
    with pytest.MonkeyPatch.context() as patch, deferring_slow_work() as put_off:
        for name in SLOW:
            patch.setattr(name, lambda *args, name=name, **options: done.append(name))
        patch.setattr(nn.Module, "__init__", lambda self: (done.append(type(self)), init(self))[1])
        patch.setattr(logging.Logger, "setLevel", lambda *args: done.append("setLevel"))
        patch.setattr(warnings, "simplefilter", lambda *args: done.append("simplefilter"))
        yield put_off
    assert done == []


def seen(analysis):
    return [node.output_shapes for node in analysis.nodes], list(map(str, analysis.diagnostics))


def check(text, shape=None, registry=None, work="", fails=False):
    with watched() as put_off:
        cold = analyze(text, shape, registry=registry)
    assert cold.plan is None and put_off[0] == cold.errors[0].message and put_off[0].startswith(work)
    state = torch.get_rng_state()
    slow = analyze(text, shape, registry=registry)
    assert torch.equal(state, torch.get_rng_state()) and bool(slow.errors) == fails, slow.errors
    with watched() as put_off:
        quick, longer = (analyze(text + more, shape, registry=registry) for more in ("", "\nrelu()\nscale(2.0)"))
    assert put_off == [] and seen(quick) == seen(slow) and quick.plan == slow.plan
    assert bool(longer.errors) == fails


@pytest.mark.parametrize(
    ("name", "more", "shape", "fails"),
    [
        ("bert", "", None, False),
        ("bert", 'layer="encoder.layer.0"', None, False),
        ("bert", 'output="pooled"', None, True),
        ("bert", 'layer="encoder.layr"', None, True),
        ("bert", 'component="vision"', None, True),
        ("resnet", 'output="logits"', ("B", 3, 160, 160), False),
    ],
)
def test_hub_sources(hub, tiny, tiny_timm, tmp_path, name, more, shape, fails):
    hub.publish(f"acme/{name}", (tiny("BertForMaskedLM") if name == "bert" else tiny_timm("test_resnet")).path)
    (tmp_path / "traces").write_text("")  # no cache on disk, so the process's memory must do
    check(f'pretrained("hf://acme/{name}", {more})', shape, work=f"reading hf://acme/{name}", fails=fails)
    assert hub.downloads("model.safetensors") == 0


def test_a_header_that_cannot_be_read(hub, tiny):
    hub.publish("acme/bert", tiny("BertModel").path)
    hub.hides_headers = True
    check('pretrained("hf://acme/bert")')


def test_a_hub_failure_lasts_in_haste_only(hub, tiny, monkeypatch):
    monkeypatch.setattr("hndl.pretrained.sources.hub.RETRY_AFTER", 0)
    text = 'pretrained("hf://acme/late")'
    check(text, fails=True)
    hub.publish("acme/late", tiny("BertModel").path)
    with watched():
        assert analyze(text).errors[0].message == "the Hub has no repository acme/late"
    plan = analyze(text).plan
    with watched():
        assert plan and analyze(text).plan == plan


def test_a_new_size_is_put_off_and_then_traced(tiny_timm, tmp_path, monkeypatch):
    monkeypatch.setenv("HNDL_CACHE_DIR", str(tmp_path))
    text = f'pretrained(r"{tiny_timm("test_resnet").path}", native_size=False)'
    analyze(text, ("B", 3, 64, 64))
    check(text, ("B", 3, 48, 48), work="tracing ")


def test_files_that_were_written_again_are_put_off(tiny, tmp_path):
    text = f'pretrained(r"{tmp_path}")'
    for width in (32, 16):
        shutil.copytree(tiny("BertModel", hidden_size=width).path, tmp_path, dirs_exist_ok=True)
        check(text, work=f"reading {tmp_path}")
        assert analyze(text).plan.output_shape[-1] == width
    (tmp_path / "model.safetensors").write_bytes(b"damaged")
    check(text, fails=True)


def seeding():
    torch.manual_seed(7)
    torch.rand(3, device="cpu")
    return nn.Sequential(nn.Linear(4, 5), nn.ReLU())


@pytest.mark.parametrize(("shape", "fails"), [(("B", 4), False), (("B", "T", 4), False), (("B", 3), True)])
def test_providers(provide, shape, fails):
    mine = provide(seeding)
    torch.manual_seed(0)
    check(mine.call('layer="0"'), shape, mine.registry, f"reading {mine.path}", fails)


def test_a_provider_that_fails(provide):
    mine, registry = provide(seeding), Registry.builtins()
    registry.pretrained_provider("mine", lambda: 1 / 0)
    check(mine.call(), ("B", 4), registry, fails=True)


def test_beside_a_slow_analysis(tiny, tiny_timm, tmp_path, monkeypatch):
    """A deferring analysis does not wait for it, and what this thread draws meanwhile is not taken back."""
    monkeypatch.setenv("HNDL_CACHE_DIR", str(tmp_path))
    known, new = (f'pretrained(r"{saved.path}")' for saved in (tiny("BertModel"), tiny_timm("test_resnet")))
    plan, describe, entered, release = analyze(known).plan, Timm.describe, threading.Event(), threading.Event()
    released = []

    def stall(self):
        torch.rand(5)
        with imports.CONSTRUCTING, imports._logs_hushed._lock:
            entered.set()
            released.append(release.wait(20))
        return describe(self)

    monkeypatch.setattr(Timm, "describe", stall)
    expected = torch.rand(2, 4, generator=torch.Generator().manual_seed(3))
    torch.manual_seed(3)
    slow = threading.Thread(target=analyze, args=(new,))
    slow.start()
    assert entered.wait(60)
    with deferring_slow_work() as put_off:
        assert analyze(known).plan == plan and analyze(new).plan is None and put_off
    first = torch.rand(4)
    release.set()
    slow.join()
    assert released == [True] and torch.equal(torch.stack([first, torch.rand(4)]), expected)


def test_no_library_is_imported():
    script = """
import sys
from hndl import Registry, analyze
from hndl.deferral import Deferred, deferring_slow_work
from hndl.pretrained import completion
def loaded(): print(sorted({"torch", "transformers", "timm", "huggingface_hub"} & sys.modules.keys()))
with deferring_slow_work():
    completion.known_sources()
    try: completion.choices("hf://acme/bert", "layer", {}, Registry.builtins())
    except Deferred as error: print(error.message)
loaded()
Registry.builtins()["pretrained"]
with deferring_slow_work(): print(analyze('pretrained("hf://acme/bert")').errors[0].message)
loaded()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.stdout == "reading hf://acme/bert\n[]\nreading hf://acme/bert\n['torch']\n", done.stderr
