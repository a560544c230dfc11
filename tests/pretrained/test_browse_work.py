"""The widgets' slow work on a checkpoint: its order, its random numbers and its memory."""

import gc
import json
import socket
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.browsing import PHOTO, Net, opened, tell
from torch import nn

from hndl.notebook import browse, explore
from hndl.torch import network


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("later", ["page", "python", "close"])
def test_a_slow_earlier_choice_never_overwrites_a_later_one(provide, later, fails):
    net, started, gate = provide(Net), threading.Event(), threading.Event()
    widget = opened(net)

    def slow():
        started.set(), gate.wait(60)
        return None if fails else Net()

    net.registry.pretrained_provider("slow", slow)
    tell(widget, "provider", "slow", wait=False)
    assert started.wait(60) and widget._status["choice"]["work"]
    if later == "page":
        tell(widget, "sizes", "16x24", wait=False)
        while widget._status["choice"]:
            time.sleep(0.01)
        assert widget.input_shape == ("B", 3, 16, 24)
    elif later == "python":
        widget.layers = "head"
    else:
        widget.close()
    cell = widget.cell
    gate.set()
    tell(widget, "files", ".")
    assert (widget.provider, widget.cell, widget._status["choice"]) == ("mine", cell, {})


def test_the_page_hears_of_a_slow_choice_once_and_only_when_it_has_ended(provide):
    net, gate, builds = provide(Net), threading.Event(), []
    net.registry.pretrained_provider("slow", lambda: builds.append(gate.wait(60)) or Net())
    widget, answers = opened(net), []
    widget.observe(lambda change: answers.append((*change.new.values(), widget.input_shape)), "_answer")

    tell(widget, "sizes", "16x24", token="fits")
    tell(widget, "sizes", "5, 9, 9", token="does not fit")
    tell(widget, "stages", token="quick")
    size = ("B", 3, 16, 24)
    assert answers == [("fits", False, size), ("does not fit", True, size), ("quick", False, size)]

    answers.clear()
    tell(widget, "provider", "slow", token="slow", wait=False)
    while not widget._status["choice"]["work"].startswith(f"Reading {net.path.anchor}"):
        time.sleep(0.01)
    assert answers == []
    tell(widget, "cancel", "choice", token="cancel", wait=False)
    gate.set()
    tell(widget, "files", ".", token="files")
    assert answers == [("slow", True, size), ("cancel", False, size), ("files", False, size)]
    assert widget.provider == "mine"

    when_cancelled = len(builds)
    tell(widget, "provider", "slow")
    assert widget.provider == "slow" and len(builds) > 2 * when_cancelled  # the cancelled one had traced nothing


@pytest.fixture
def silent_hub(hub, monkeypatch):
    """A Hub that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{listener.getsockname()[1]}")
        listener.settimeout(60)
        yield listener


def test_a_search_that_hangs_can_be_cancelled(silent_hub):
    widget = browse()
    tell(widget, "search", "net", wait=False)
    connection, _ = silent_hub.accept()
    assert widget._status["places"] == {"work": "Searching the Hub"}
    tell(widget, "cancel", "places", wait=False)
    assert widget._status["places"] == {}
    silent_hub.close()
    connection.close()  # the search now fails, and that is not shown either
    tell(widget, "cancel", "preview")
    assert widget._status["places"] == {} and widget._places["search"] is None


def test_a_search_that_hangs_ends_by_itself(silent_hub, monkeypatch):
    monkeypatch.setattr("hndl.pretrained.sources.hub._SEARCH_WAIT", 0.1)
    widget = browse()
    tell(widget, "search", "net")
    assert "Hub search is unavailable here (ReadTimeout" in widget._status["places"]["error"]


def test_a_search_asks_what_the_hub_s_own_client_would(hub):
    from huggingface_hub import HfApi

    hub.found = []
    tell(browse(), "search", "small bert & co")
    list(HfApi().list_models(search="small bert & co", filter="safetensors", sort="downloads", limit=40))
    ours, theirs = (sorted(path.partition("?")[2].split("&")) for _, path, _ in hub.requests if "/models?" in path)
    assert ours == theirs


def assert_draws_go_on_from(seed, turns, busy):
    """Draw whenever another thread gives up its turn, and once it has finished."""
    drawn = []
    while busy():
        if turns.n_waiting:
            turns.wait(), drawn.append(torch.rand(1)), turns.wait()
        time.sleep(0.001)
    drawn.append(torch.rand(1))
    alone = torch.Generator().manual_seed(seed)
    assert len(drawn) > 1 and drawn == [torch.rand(1, generator=alone) for _ in drawn]


def test_work_for_the_page_leaves_a_training_cell_its_random_numbers(provide):
    turns = threading.Barrier(2)

    def build():
        if threading.current_thread().name == "hndl-browse":
            turns.wait(60), turns.wait(60)
        torch.manual_seed(5)
        model = nn.Sequential(nn.Linear(4, 4))
        model.register_buffer("noise", torch.randn(4), persistent=False)
        model.register_forward_hook(lambda module, x, y: y + module.noise)
        return model

    made, x = provide(build), torch.ones(1, 4)
    widget = opened(made)
    torch.manual_seed(5)
    tell(widget, "preview", x, wait=False)
    assert_draws_go_on_from(5, turns, lambda: widget._status["preview"])
    assert widget.preview(x)["forward"].equal(made.model(x))  # the model that the thread loaded


@pytest.mark.parametrize("seeds", [False, True])
def test_exploring_a_providers_checkpoint_leaves_a_training_cell_its_random_numbers(provide, seeds):
    turns = threading.Barrier(2)

    def build():
        if threading.current_thread() is mover:
            turns.wait(60), turns.wait(60)
        if seeds:
            torch.manual_seed(9)
        return nn.Sequential(nn.Conv2d(3, 4, 1))

    mover = threading.Thread(target=lambda: setattr(widget, "input_shape", ("B", 3, 6, 6)))
    made = provide(build)
    widget = explore(made.call(), ("B", 3, 4, 4), registry=made.registry)
    torch.manual_seed(5)
    mover.start()
    assert_draws_go_on_from(5, turns, mover.is_alive)
    assert widget.plan.output_shape == ("B", 4, 6, 6)


def test_a_seed_gives_a_provider_the_same_draws_on_any_thread(provide):
    def build():
        model = nn.Sequential(nn.Linear(4, 4))
        model.register_buffer("noise", torch.randn(4), persistent=False)
        return model

    def noise(seed):
        return network(made.call(), ("B", 4), registry=made.registry, initialization_seed=seed)["n0"].model.noise

    made = provide(build)
    with ThreadPoolExecutor(1) as pool:
        one, two = pool.map(noise, (1, 2))
    assert one.equal(noise(1)) and two.equal(noise(2)) and not one.equal(two)


def test_a_preview_copies_results_and_close_drops_the_model(provide):
    built = weakref.WeakSet()
    made = provide(lambda: built.add(model := Net()) or model)
    widget, x = opened(made, input_shape=("B", 3, 8, 8), layers=["blocks.0.first", "head"]), torch.randn(3, 8, 8)
    shown = widget.preview(x)
    assert shown["blocks.0.first"].equal(made.model.blocks[0].first(x[None])) and shown["blocks.0.first"].min() < 0
    assert shown["head"].equal(made.model(x[None]))
    assert widget.preview(PHOTO) and "only resized" in widget._painting["remark"]
    widget.preview(x / 0)
    assert "not finite" in widget._painting["panels"][0]["note"] and json.dumps(widget._painting, allow_nan=False)
    loaded = [weakref.ref(model) for model in built if model is not made.model and not model.head.weight.is_meta]
    widget.close()
    gc.collect()
    assert [model() for model in loaded] == [None] and "head" in widget.code
