"""What is offered for a call's keywords is what the call accepts."""

import pytest
import torch
from torch import nn

from hndl import analyze, resolve
from hndl.deferral import Deferred, deferring_slow_work
from hndl.pretrained.completion import choices, known_sources
from hndl.shapes import format_shape


def test_layers_are_those_of_a_real_pass(tiny_timm, registry):
    saved, expected = tiny_timm("test_resnet"), {}

    def note(path, module, result):
        expected.setdefault(path, f"{type(module).__name__} {format_shape(('B', *result.shape[1:]))}")

    modules = list(saved.model.named_modules())[1:]
    hooks = [module.register_forward_hook(lambda m, _, y, path=path: note(path, m, y)) for path, module in modules]
    saved.model(torch.zeros(1, 3, 160, 160))
    for hook in hooks:
        hook.remove()
    for keyword in ("layer", "layers"):
        assert choices(str(saved.path), keyword, {keyword: "lay", "name": "trunk"}, registry) == [*expected.items()]


def test_a_layer_is_offered_only_if_it_resolves(tiny, registry):
    saved = tiny("BertForMaskedLM", num_hidden_layers=1)
    ids = {"input_shape": ("B", 37), "input_dtype": "int64"}
    offered = dict(choices(str(saved.path), "layer", {}, registry))
    paths = [path for path, _ in saved.model.bert.named_modules() if 0 < len(path) < 32] + [
        "pooler",
        "pooler.activation",
    ]
    accepted = {path for path in paths if analyze(f'pretrained(r"{saved.path}", layer="{path}")', **ids).plan}
    assert offered.keys() & paths == accepted and "encoder.layer.0" in accepted and "pooler.activation" not in accepted


def test_outputs(tiny, registry):
    found = choices(str(tiny("BertForMaskedLM").path), "output", {"output": "po"}, registry)
    assert found == [("features", "[B, T, 32]"), ("logits", "[B, T, 100]")]


def test_towers(tiny, registry, refusal):
    clip = str(tiny("CLIPModel").path)
    expected = [("vision", "reads images"), ("text", "reads token ids")]
    assert choices(clip, "component", {"component": "v"}, registry) == expected
    assert ("embeds", "[B, 24]") in choices(clip, "output", {"component": "vision"}, registry)
    assert "2 towers" in refusal("E_PRETRAINED", choices, clip, "layer", {}, registry).message
    assert choices(str(tiny("BertModel").path), "component", {}, registry) == []


class Backwards(nn.Module):
    def __init__(self):
        super().__init__()
        self.act, self.first, self.unused = nn.ReLU(), nn.Linear(4, 4), nn.Tanh()

    def forward(self, x):
        return self.act(self.act(self.first(x)))


def test_a_provider(provide):
    mine = provide(Backwards, doubled=lambda model, x: 2 * model(x))
    found = {k: choices(str(mine.path), k, {"provider": "mine"}, mine.registry) for k in ("layer", "readout", "output")}
    layers = [("first", "Linear"), ("act", "ReLU, first of 2 calls")]
    assert found == {"layer": layers, "readout": [("doubled", "readout of mine")], "output": []}


def test_a_provider_whose_input_cannot_be_guessed(provide):
    mine = provide(lambda: nn.Sequential(nn.Flatten(), nn.LayerNorm(6)))
    assert choices(str(mine.path), "layer", {"provider": "mine"}, mine.registry) == [
        ("0", "Flatten"),
        ("1", "LayerNorm"),
    ]


@pytest.mark.parametrize("keyword", ["layer", "output", "component"])
def test_haste(hub, tiny, registry, keyword):
    hub.publish("acme/clip", tiny("CLIPModel").path)
    question = ("hf://acme/clip", keyword, {"component": "text"}, registry)
    with deferring_slow_work(), pytest.raises(Deferred, match="reading hf://acme/clip"):
        choices(*question)
    assert hub.requests == []
    found = choices(*question)
    with deferring_slow_work():
        assert found and choices(*question) == found


@pytest.mark.parametrize(
    ("source", "arguments", "code"),
    [
        ("", {}, "E_PRETRAINED"),
        ("hf://acme/absent", {}, "E_PRETRAINED"),
        ("no/such/folder", {"provider": "mine"}, "E_PRETRAINED"),
        (__file__, {"provider": "nobody"}, "E_PRETRAINED"),
        ("hf://acme/absent", {"component": ["text"]}, "E_ARGUMENT"),
    ],
)
def test_bad_calls(hub, registry, refusal, source, arguments, code):
    refusal(code, choices, source, "layer", arguments, registry)


def test_known_sources(hub, tiny):
    assert known_sources() == []
    hub.publish("acme/tiny-bert.v1", tiny("BertModel").path)
    resolve('pretrained("hf://acme/tiny-bert.v1")')
    analyze('pretrained("hf://acme/absent")')
    hub.requests.clear()
    assert known_sources() == ["hf://acme/tiny-bert.v1"] and hub.requests == []
