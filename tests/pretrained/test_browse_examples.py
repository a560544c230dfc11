"""What the checkpoint browser makes of an uploaded picture, and the names that it gives classes and layers."""

import collections
import io
import json
import random
import re
import shutil

import pytest
import torch
from support.browsing import PHOTO, Net, opened, tell
from torch import nn

from hndl import Registry
from hndl.notebook import browse
from hndl.notebook.widgets.browse.naming import variable_names
from hndl.torch import network


def upload(widget, name, data, part=1000):
    offsets = range(0, len(data), part)
    for offset in offsets:
        kind = "preview" if offset == offsets[-1] else "upload"
        tell(widget, kind, name, memoryview(data)[offset : offset + part], offset=offset)
    return widget._status["preview"].get("error")


def test_a_file_sent_in_parts_gives_the_preview_of_its_path(provide, tmp_path):
    widget = opened(provide(Net), input_shape=("B", 3, 16, 16), layers="blocks.0")
    tell(widget, "upload", "abandoned.png", b"the start of another file", offset=0)
    for suffix in ("tif", "bmp", "ppm", "png", "jpg", "webp", "gif"):
        PHOTO.save(path := tmp_path / f"photo.{suffix}")
        assert upload(widget, path.name, path.read_bytes()) is None
        sent = widget._painting
        widget.preview(path)
        assert sent == widget._painting and sent["panels"][0]["maps"]


def test_a_file_that_cannot_be_shown_is_named_with_its_own_fault(provide, monkeypatch):
    widget = opened(provide(Net), input_shape=("B", 3, 16, 16))
    PHOTO.save(whole := io.BytesIO(), "TIFF")
    assert "notes.heic is not an image that Pillow can read" in upload(widget, "notes.heic", b"ftypheic")
    assert "half.tif cannot be decoded" in upload(widget, "half.tif", whole.getvalue()[:3000])
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 100)
    assert "huge.tif has more pixels than Pillow will open" in upload(widget, "huge.tif", whole.getvalue())


def shown_classes(widget, example):
    [logits] = widget.preview(example).values()
    [panel] = widget._painting["panels"]
    return [label for label, _ in panel["top"]], logits[0].topk(len(panel["top"])).indices.tolist(), panel["remark"]


@pytest.fixture
def resnet(tiny_timm, tmp_path):
    """`resnet(...)` opens the logits of a 1,000-class timm checkpoint, with these additions to its config.json."""
    folder = shutil.copytree(tiny_timm("resnet10t", channels=(8, 16, 32, 64), stem_width=4).path, tmp_path / "resnet")

    def open_with(tag="a1_in1k", **settings):
        config = json.loads((folder / "config.json").read_text()) | settings
        config["pretrained_cfg"]["tag"] = tag
        (folder / "config.json").write_text(json.dumps(config))
        widget = browse(folder)
        widget.output = "logits"
        return widget

    return open_with


def test_imagenet_s_classes_are_named_as_in_torchvision(resnet):
    from torchvision.models import ResNet18_Weights

    categories = ResNet18_Weights.DEFAULT.meta["categories"]
    widget = resnet()
    for layers in ((), ["fc"]):
        widget.layers = layers
        labels, indices, remark = shown_classes(widget, PHOTO)
        # torchvision has only the first of a class's names, and lengthens three that two classes share.
        assert all(categories[index].startswith(label.split(",")[0]) for label, index in zip(labels, indices))
        assert remark == ""
    widget.output = "pooled"
    labels, indices, _ = shown_classes(widget, PHOTO)
    assert labels == [str(index) for index in indices]


def test_a_checkpoint_s_own_names_win_and_an_assumption_is_stated(resnet):
    assert "These are ImageNet's" in shown_classes(resnet(tag="birds"), PHOTO)[2]
    widget = resnet(label_names=[f"bird {index}" for index in range(1000)])
    labels, indices, remark = shown_classes(widget, PHOTO)
    assert (labels, remark) == ([f"bird {index}" for index in indices], "")


WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat"]
TAGS = ["O", "ANIMAL", "THING"]


@pytest.mark.parametrize(("model", "names"), [("BertForTokenClassification", TAGS), ("BertForMaskedLM", WORDS)])
def test_each_token_shows_its_likeliest_class_or_word(tiny, tmp_path, model, names):
    made = tiny(model, num_hidden_layers=1, vocab_size=len(WORDS), num_labels=len(TAGS))
    folder = shutil.copytree(made.path, tmp_path / "bert")
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    config = json.loads((folder / "config.json").read_text()) | {"id2label": dict(enumerate(TAGS))}
    (folder / "config.json").write_text(json.dumps(config))
    widget = browse(folder)
    widget.output = "logits"
    widget.preview("a cat")
    best = made.model(torch.tensor([[2, 5, 6, 3]])).logits[0].argmax(1).tolist()
    assert [token[3] for token in widget._painting["panels"][0]["tokens"]] == [names[index] for index in best]


@pytest.mark.parametrize(
    "names",
    [
        {"layer3.0.downsample.0": "layer3_0_downsample_0", "layer4.0.downsample.0": "layer4_0_downsample_0"},
        {"encoder.layer.11.attention.self.key": "encoder_layer_11_attention_self_key", "fc": "fc_out"},
        {"encoder.layers.0.fc1": "encoder_layers_0_fc1", "decoder.layers.0.fc1": "decoder_layers_0_fc1"},
        {"encoder.layers.0.fc1": "layers_0_fc1", "blocks.3.attn.qkv": "layer_3_attn_qkv", "7": "layer_7"},
    ],
)
def test_a_variable_says_which_layer_it_is(names):
    assert variable_names(list(names), Registry.builtins()) == list(names.values())


def test_variables_keep_every_number_of_any_path():
    import torchvision

    chance = random.Random(0)
    for architecture in ("resnet50", "densenet121", "efficientnet_b0", "inception_v3"):
        with torch.device("meta"):
            options = {"init_weights": False} if architecture == "inception_v3" else {}
            paths = [path for path, _ in torchvision.models.get_model(architecture, **options).named_modules() if path]
        chosen = chance.sample(paths, 40)
        names = variable_names(chosen, Registry.builtins())
        assert len(set(names)) == len(chosen)
        assert [re.findall(r"\d+", name) for name in names] == [re.findall(r"\d+", path) for path in chosen]


def test_the_cell_returns_a_deep_layer_under_its_stage_s_name(provide):
    def build():
        block = nn.Sequential(collections.OrderedDict(downsample=nn.Sequential(nn.Conv2d(3, 2, 1))))
        return nn.Sequential(collections.OrderedDict(layer3=nn.Sequential(block), act=nn.Tanh()))

    made = provide(build)
    widget = opened(made, input_shape=("B", 3, 4, 4), layers=["layer3.0.downsample.0", "act"])
    x = torch.randn(1, 3, 4, 4)
    assert network(widget.cell, registry=made.registry)(x)["layer3_0_downsample_0"].equal(made.model.layer3(x))


@pytest.mark.parametrize("name", ["my weights.pth", "weights.ckpt", "weights.safetensors"])
def test_the_help_for_a_state_dict_can_be_followed(provide, notebook, tmp_path, monkeypatch, name):
    from safetensors.torch import save_file

    monkeypatch.chdir(tmp_path)
    made = provide(Net)
    (save_file if name.endswith("safetensors") else torch.save)(made.model.state_dict(), name)
    said = notebook.run(f"%hndl browse {name}").printed
    assert "pretrained_provider" in said and "--registry registry" in said and "provider=" not in said

    notebook.ok("from hndl.notebook import browse").variables["known"] = made.registry
    said = notebook.run(f"%hndl browse {name}").printed
    line, call = re.search(r"(%hndl browse .* --registry known), or (browse\(.*\))", said).groups()
    assert "--registry known" in notebook.ok(line).shown
    assert notebook.ok(f"widget = {call}").variables["widget"].provider == "mine"
