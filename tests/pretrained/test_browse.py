"""The checkpoint browser, from Python and through the messages that its page sends."""

import collections
import io
import itertools
import os
import random
import shutil
from html.parser import HTMLParser

import pytest
import torch
from support.browsing import PHOTO, Net, opened, planned, rows, tell
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from hndl import HNDLError, Registry, analyze, resolve
from hndl.notebook import browse
from hndl.pretrained import progress
from hndl.torch import network, preprocess
from hndl.values import literal


@pytest.fixture
def net(provide):
    made = provide(Net, twice=lambda model, x: 2 * model(x), pair=lambda model, x: (x, x))
    made.widget = browse(made.path, made.registry)
    made.widget.input_shape = ("B", 3, 32, 40)
    return made


def test_the_tree_is_in_execution_order_and_marks_what_is_odd(net):
    found = rows(net.widget)
    parts = [f"blocks.{n}{part}" for n in (0, 1) for part in ("", ".first", ".relu", ".second", ".spare")]
    assert list(found) == ["blocks", *parts, "norm", "merge", "head"]
    assert {path: row.marks for path, row in found.items() if row.marks} == {
        "blocks.0.relu": ["runs twice"], "blocks.0.spare": ["never runs"], "norm": ["channels-last"],
        "blocks.1.relu": ["runs twice"], "blocks.1.spare": ["never runs"],
    }  # fmt: skip
    assert found["blocks.1.first"].cells[:4] == ["Conv2d", "[B, 12, 8, 10]", "4", "660"]
    assert found["merge"].cells[1] == "[8*B, 10, 12]" and "batch" in found["merge"].obstacle
    x, flops = torch.zeros(1, 3, 32, 40), []
    for module in (net.model.blocks[0], net.model):
        with FlopCounterMode(display=False) as counter:
            module(x)
        flops.append(counter.get_total_flops())
    assert found["blocks.0"].share == pytest.approx(flops[0] / flops[1]) and found["head"].share == 1


def test_torchvision_reuses_its_relu(provide):
    import torchvision

    widget = opened(provide(torchvision.models.resnet18))
    assert rows(widget)["layer1.0.relu"].marks == ["runs twice"]
    assert (dict(widget._checkpoint["facts"])["MACs"], widget.stages[-1]) == ("1.81 G", "layer4")
    widget.input_shape = ("B", 3, 32, 32)  # the last stage's map is a single pixel
    assert widget.stages == ("layer1", "layer2", "layer3", "layer4")


@pytest.mark.filterwarnings("ignore::hndl.HNDLWarning")
def test_a_set_of_layers_can_be_chosen_exactly_when_the_language_takes_it(net):
    widget, paths, verdicts = net.widget, list(rows(net.widget)), collections.Counter()
    chance = random.Random(0)
    for layers in [*((path,) for path in paths), *(tuple(chance.sample(paths, 2)) for _ in range(40))]:
        names = [f"v{n}" for n in range(len(layers))]
        config = f"{', '.join(names)}, = {net.call(f'layers={literal(layers)}')}"
        analysis = analyze(config, widget.input_shape, dict.fromkeys(names), registry=net.registry)
        before = widget.cell
        try:
            widget.layers = layers[:1]
            offered = not rows(widget)[layers[-1]].obstacle and layers[-1] not in dict(widget._picked["clashes"])
            before = widget.cell
            widget.layers = layers
        except HNDLError:
            assert analysis.errors and widget.cell == before, layers
            assert widget.layers != layers[:1] or not offered
        else:
            shapes = [tuple(port.shape) for port in analysis.outputs]
            assert (
                offered and not analysis.errors and shapes == [*widget.shapes.values()] == planned(widget, net.registry)
            )
        verdicts[bool(analysis.errors)] += 1
    assert min(verdicts[True], verdicts[False]) > 15


def test_readouts_and_layers_replace_each_other(net, refusal):
    widget = net.widget
    assert (widget.provider, widget.readout, widget.shapes) == ("mine", None, {"forward": ("B", 5)})
    assert f'sha256="{net.digest}"' in widget.code and "--registry registry" in widget.cell
    assert [result[:2] for result in widget._checkpoint["results"]] == [
        ["", "[B, 5]"],
        ["twice", "[B, 5]"],
        ["pair", ""],
    ]
    widget.layers = widget.stages
    assert widget.layers == ("blocks.0", "blocks.1")
    widget.readout = "twice"
    x = torch.randn(2, 3, 32, 40)
    assert widget.layers == () and network(widget.cell, registry=net.registry)(x).equal(2 * net.model(x))
    assert "returns a tuple" in refusal("E_PRETRAINED", setattr, widget, "readout", "pair").message
    assert "no readout" in refusal("E_PRETRAINED", setattr, widget, "readout", "twise").message
    widget.layers = "norm"
    assert (widget.readout, widget.layers) == (None, ("norm",)) and 'layer="norm"' in widget.code


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("layers", ["blocks.2"], "E_PRETRAINED"), ("layers", ["norm", "norm"], "E_PRETRAINED"),
        ("layers", [""], "E_PRETRAINED"), ("layers", 3, "E_ARGUMENT"), ("output", "pooled", "E_PRETRAINED"),
        ("component", "text", "E_PRETRAINED"), ("provider", "other", "E_PRETRAINED"),
        ("source", "nowhere.pth", "E_PRETRAINED"), ("source", "", "E_PRETRAINED"), ("source", 7, "E_ARGUMENT"),
        ("input_shape", ("B", 4, 8, 8), "E_CONSTRAINT"), ("input_shape", (3, 8, 8), "E_ARGUMENT"),
        ("input_shape", ("B", 3, 0, 8), "E_ARGUMENT"), ("input_shape", ("B", 3, "H", "W"), "E_ARGUMENT"),
        ("input_shape", ("B", 3, 8, 10**12), "E_ARGUMENT"),
    ],
)  # fmt: skip
def test_a_refused_assignment_changes_nothing(net, refusal, name, value, code):
    before = net.widget.cell, getattr(net.widget, name)
    refusal(code, setattr, net.widget, name, value)
    assert (net.widget.cell, getattr(net.widget, name)) == before and not any(net.widget._status.values())


def test_timm_agrees_with_its_own_feature_info_at_any_size(tiny_timm):
    made = tiny_timm("resnet10t", channels=(8, 16, 32, 64), stem_width=4)
    widget = opened(made, input_shape=("B", 3, 225, 97))
    widget.layers = widget.stages
    stages = made.model.feature_info[1:]
    assert [(path, rows(widget)[path].cells[2]) for path in widget.layers] == [
        (stage["module"], str(stage["reduction"])) for stage in stages
    ]
    assert "native_size=False" in widget.code
    model = network(widget.cell)
    wanted, shown = model(**preprocess(model, PHOTO)), widget.preview(PHOTO)
    assert [("B", *tensor.shape[1:]) for tensor in wanted.values()] == list(widget.shapes.values())
    assert all(shown[path].equal(wanted[path]) for path in widget.layers)
    assert [len(panel["maps"]) for panel in widget._painting["panels"]] == [7] * 4


def test_towers_outputs_and_a_free_length(tiny, refusal):
    widget = opened(tiny("CLIPModel"))
    assert (widget.component, widget.input_shape, widget.output) == ("vision", ("B", 3, 32, 32), "features")
    assert widget._checkpoint["towers"] == [("vision", "reads images"), ("text", "reads token ids")]
    assert rows(widget)["encoder.layers.1"].cells[1:3] == ["[B, 17, 32]", "8"]
    assert "text" in refusal("E_PRETRAINED", setattr, widget, "component", "txet").help
    widget.component = "text"
    offered = {name: shape for name, shape, _ in widget._checkpoint["results"]}
    assert offered == {"features": "[B, T, 32]", "pooled": "[B, 32]", "embeds": "[B, 24]"}
    widget.layers = ["encoder.layers.0.mlp.fc1", "final_layer_norm"]
    assert planned(widget) == list(widget.shapes.values()) == [("B", "T", 48), ("B", "T", 32)]
    assert "64 tokens" in refusal("E_CONSTRAINT", setattr, widget, "input_shape", ("B", 65)).message


def test_missing_weights_cannot_be_chosen_and_text_is_previewed(tiny, tmp_path, refusal):
    made = tiny("BertForMaskedLM", num_hidden_layers=1, intermediate_size=37)
    folder = shutil.copytree(made.path, tmp_path / "bert")
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat"]))
    (folder / "README.md").write_text("---\ntags: [x]\nlicense: mit\n---\nlicense: no")
    widget = browse(folder)
    assert dict(widget._checkpoint["facts"])["Licence"] == "mit"
    assert [result[0] for result in widget._checkpoint["results"]] == ["features", "logits"]
    assert "random weights" in refusal("E_PRETRAINED", setattr, widget, "output", "pooled").message
    assert "random weights" in refusal("E_PRETRAINED", setattr, widget, "layers", "pooler").message
    assert rows(widget)["encoder.layer.0.intermediate"].cells[1] == "[B, T, 37]"  # 37 is also the traced length
    widget.layers = "encoder.layer.0"
    wanted = made.model.bert(torch.tensor([[2, 5, 6, 3]])).last_hidden_state
    torch.testing.assert_close(widget.preview("a cat")["encoder.layer.0"], wanted)
    assert [token[0] for token in widget._painting["panels"][0]["tokens"]] == ["[CLS]", "a", "cat", "[SEP]"]
    refusal("E_ARGUMENT", widget.preview, PHOTO)


def test_the_hub_gives_facts_before_weights_and_then_progress(hub, tiny_timm, monkeypatch):
    path = tiny_timm("resnet10t", channels=(8, 16, 32, 64), stem_width=4).path
    hub.publish("some/net", path), hub.publish("some/net", path, "v2")
    hub.licence = "cc0-1.0"
    hub.found = [{"id": "some/net", "pipeline_tag": "image-classification", "downloads": 1200}]
    hub.found += [{"id": "some/painter", "library_name": "diffusers"}]
    widget, seen = browse(), []
    assert (widget.code, widget.source, widget.layers) == ("", None, ())
    tell(widget, "guess", "net")
    assert [(entry["source"], entry["note"]) for entry in widget._places["search"]["entries"]] == [
        ("hf://some/net", "image-classification, 1.20 k downloads")
    ]
    assert "search=net" in hub.requests[-1][1]
    tell(widget, "source", " https://huggingface.co/some/net/tree/v2 ")
    facts, size = dict(widget._checkpoint["facts"]), (path / "model.safetensors").stat().st_size
    assert widget.source == "hf://some/net@v2" and hub.downloads("model.safetensors") == 0
    assert (facts["Architecture"], facts["Licence"]) == ("resnet10t", "cc0-1.0")
    assert facts["Download"] == f"{size / 1024:.0f} KiB" and facts["Reads"] == "images [B, 3, 176, 176]"
    tell(widget, "cached")
    assert [entry["source"] for entry in widget._places["cached"]["entries"]] == ["hf://some/net"]

    monkeypatch.setattr(progress, "DELAY", 0)
    widget.observe(lambda change: seen.append(change.new["preview"]), "_status")
    PHOTO.save(file := io.BytesIO(), "PNG")
    tell(widget, "preview", None, file.getbuffer())
    assert any(status.get("work", "").startswith("Downloading some/net") and "part" in status for status in seen)
    assert dict(widget._checkpoint["facts"])["Download"] == "none, it is cached"
    tell(widget, "toggle", ["layer2", True])
    assert [panel["name"] for panel in widget._painting["panels"]] == ["layer2"]
    tell(widget, "preview", None, b"<svg>")
    assert "not an image" in widget._status["preview"]["error"]

    hub.found = None
    tell(widget, "search", "net")
    assert "Hub search is unavailable here (HTTP 403)" in widget._status["places"]["error"]
    tell(widget, "source", "hf://some/other")
    assert "no repository some/other" in widget._status["choice"]["error"] and widget.layers == ("layer2",)


def test_the_provider_and_the_input_are_found_or_asked_for(provide, refusal):
    made = provide(lambda: nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2 * 26 * 26, 3)))
    registry = Registry.builtins()
    registry.pretrained_provider("other", Net)
    assert "does not fit the provider other" in refusal("E_PRETRAINED", browse, made.path, registry).message
    assert "which architecture" in refusal("E_PRETRAINED", browse, made.path).message
    registry.pretrained_provider("digits", made.registry.providers["mine"].build)
    widget = browse(made.path, registry)
    assert (widget.provider, widget.input_shape) == ("digits", ("B", 1, 28, 28))

    widget = opened(provide(lambda: nn.Sequential(nn.Flatten(), nn.BatchNorm1d(6), nn.Unflatten(1, (6,)))))
    assert (widget.input_shape, widget.cell) == (None, "")
    assert "input_shape" in refusal("E_PRETRAINED", setattr, widget, "layers", "1").help
    tell(widget, "sizes", "[B, 2, 3]")
    assert widget.shapes == {"forward": ("B", 6)}


def test_layers_before_a_branch_on_values_can_be_picked(provide):
    class Branch(nn.Module):
        def forward(self, x):
            return x if x.sum().item() else -x

    made = provide(lambda: nn.Sequential(nn.Linear(4, 6), nn.Tanh(), Branch(), nn.Linear(6, 2)))
    widget = opened(made)
    assert widget.layers == ("1",) and planned(widget, made.registry) == [("B", 6)]
    assert (
        "looks at its tensors' values" in widget._checkpoint["cut"] and rows(widget)["3"].obstacle == "is not reached"
    )


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no file such a name")
def test_hostile_names_stay_text(provide, tmp_path, refusal):
    names = [
        '<img src=x onerror="alert(1)">',
        '"); import os #',
        "a\xa0b\\",
        "for",
        "conv",
        "x",
        "boxes",
        "n0",
        "é",
        "X",
    ]
    names += ["int64", "{1}$x", "0", "_0"]
    hidden = ["a\nb", "a\u2028b", "a\u202eb", "\x1b[2J"]
    made = provide(lambda: nn.Sequential(collections.OrderedDict((name, nn.Linear(2, 2)) for name in names + hidden)))
    made.path = made.path.rename(tmp_path / '<b>".pth')
    widget, tags = opened(made, layers=names), set()
    plan = resolve(widget.cell, registry=made.registry)
    assert plan.nodes[0].args["layers"] == tuple(names) and plan.nodes[0].args["source"] == str(made.path)
    assert len(plan.outputs) == len(names) and "\x1b" not in str(widget)
    for name in hidden:
        assert "control character" in refusal("E_PRETRAINED", setattr, widget, "layers", name).message
    assert "control" in refusal("E_PRETRAINED", browse, made.path.rename(tmp_path / "a\n.pth"), made.registry).message
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.feed(widget._picture()["text/html"])
    assert "td" in tags and not tags & {"img", "onerror"} and "&lt;b&gt;&quot;" in widget._html()


def test_the_magic(net, notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(net.path, "my weights.pth")
    notebook.variables["holder"] = type("Holder", (), {"registry": net.registry})
    assert notebook.ok("%hndl browse").shown == "No checkpoint is chosen."
    pictures = [
        notebook.ok(f"%hndl browse {source} --registry holder.registry").bundles
        for source in ("my weights.pth", '"my weights.pth"')
    ]
    assert pictures[0] == pictures[1] and "blocks.1" in pictures[0][0]["text/html"]
    cell = notebook.shown.split("\n\n")[1]
    assert notebook.ok(cell).variables["backbone"](torch.zeros(1, 3, 224, 224)).shape == (1, 5)
    for line, said in {
        "timm/resnet18": 'write "hf://timm/resnet18"', "x.pth -i B,4": "only --registry",
        "--registry no": "not defined",
    }.items():  # fmt: skip
        assert said in notebook.run(f"%hndl browse {line}").printed and "Traceback" not in notebook.printed


def test_picking_among_2000_modules_runs_nothing(provide):
    calls = itertools.count()

    class Counted(nn.Module):
        def forward(self, x):
            next(calls)
            return x

    made = provide(lambda: nn.Sequential(nn.Linear(2, 2), *(Counted() for _ in range(1999))))
    widget = opened(made)
    passes = next(calls) // 1999
    tell(widget, "toggle", ["1500", True]), tell(widget, "toggle", ["7", True])
    assert len(rows(widget)) == 2000 and widget.layers == ("7", "1500")
    assert next(calls) // 1999 == passes <= 2 and len(widget._html()) < 20_000
