"""What the editor offers inside a `pretrained(...)` call. `|` is the cursor."""

import shutil

import pytest
import torch

from hndl import Registry
from hndl.notebook.editor_protocol import answer
from hndl.pretrained.completion import choices
from tests.support.browsing import Net


def offered(source, typed):
    before = f'%%hndl\npretrained(r"{source}", {typed}'.removesuffix("|")
    reply = answer({"kind": "complete", "before": before, "after": "", "patient": True}, {})
    return [item["text"] for item in reply["items"] if item["text"].startswith(reply["word"])]


@pytest.mark.parametrize(
    ("name", "typed", "expected"),
    [
        ("BertForQuestionAnswering", 'outputs=("start_logits", "e|', ["end_logits"]),
        ("BertModel", "attention_maps=(|", ["0", "1", "-1"]),
        ("BertModel", 'options={"num_hidden_layers": 1}, attention_maps=(|', ["0", "-1"]),
        ("BertModel", 'options={"num_hidden_layers": 1}, layer="encoder.layer.1|', []),
        ("BertModel", 'options={"num_h|', ["num_hidden_layers"]),
        ("BertModel", 'options={"hidden_act": "num_h|', []),
        ("BertModel", 'options={"hidden_act": "relu", "num_h|', ["num_hidden_layers"]),
        ("BertModel", "in_channels=|", []),
        ("ViTModel", "in_channels=|", ["1", "4"]),
        ("ResNetModel", "attention_maps=(|", []),
        ("BertModel", "lora=|", ["4", "8", "16"]),
        ("BertModel", 'lora={"r": 8, "t|', ["targets"]),
        ("BertModel", 'lora={"r": 8, "targets": ("value", "q|', ["query"]),
        ("T5ForConditionalGeneration", 'output="l|', []),
        ("T5ForConditionalGeneration", 'decoder_input_ids=so_far, output="l|', ["logits"]),
        ("BertModel", "token_|", ["token_type_ids="]),
    ],
)
def test_values_come_from_the_checkpoint(tiny, name, typed, expected):
    assert offered(tiny(name).path, typed) == expected


def test_timms_options(tiny_timm):
    assert offered(tiny_timm("test_resnet").path, 'options={"output_s|') == ["output_stride"]


def test_subfolders_and_what_is_in_them(tiny, tmp_path):
    shutil.copytree(tiny("BertModel").path, tmp_path / "text_encoder")
    assert offered(tmp_path, 'subfolder="|') == ["text_encoder"]
    assert offered(tmp_path, 'subfolder="text_encoder", output="|') == ["features", "pooled"]


def test_the_keys_of_a_file(tmp_path):
    torch.save({"model": Net().state_dict(), "ema": Net().state_dict()}, path := tmp_path / "last.pt")
    registry = Registry.builtins()
    registry.pretrained_provider("mine", Net)
    assert [key for key, _ in choices(str(path), "key", {"provider": "mine"}, registry)] == ["model", "ema"]
