"""The browser offers each argument of `pretrained` where it applies, and its cell does what the page says."""

import random
import shutil

import peft
import pytest
import timm
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from hndl import HNDLError, Registry
from hndl.notebook import browse
from hndl.torch import network, preprocess
from tests.support.browsing import PHOTO, Net, opened, planned, rows, tell


def error_of(widget):
    return widget._status.get("choice", {}).get("error")


def test_only_what_applies_is_offered(tiny, tiny_timm, provide):
    def offered(made):
        view = opened(made)._checkpoint
        ports = [name for name, *_ in view["ports"]]
        return ports, view["channels"], view["blocks"], bool(view["known_options"]), view["subfolders"], view["keys"]

    assert offered(tiny("BertModel")) == (["token_type_ids"], "", 2, True, [], [])
    assert offered(tiny("DistilBertModel")) == ([], "", 2, True, [], [])
    assert offered(tiny("T5Model")) == (["decoder_input_ids"], "", 2, True, [], [])
    assert offered(tiny("ViTModel")) == ([], "3", 2, True, [], [])
    assert offered(tiny_timm("test_resnet")) == ([], "3", 0, True, [], [])
    assert offered(provide(Net)) == ([], "", 0, False, [], [])


def test_channels_options_and_adapters(tiny_timm):
    saved = tiny_timm("test_resnet")
    widget = opened(saved, layers=["layer4"])
    tell(widget, "in_channels", "1")
    tell(widget, "set option", "output_stride = 8")
    tell(widget, "lora", "4")
    assert (widget.in_channels, widget.options, widget.lora) == (1, {"output_stride": 8}, {"r": 4})
    assert widget.input_shape == ("B", 1, 160, 160) and "lora=4" in widget.code
    assert rows(widget)["layer4"].cells[2] == "8"

    reference = timm.create_model(f"local-dir:{saved.path}", pretrained=True, in_chans=1, output_stride=8).eval()
    model = network(widget.cell)
    x = preprocess(model, PHOTO)["x"]
    assert_close(model(x), reference.forward_features(x))
    assert_close(widget.preview(PHOTO)["layer4"], reference.forward_features(x))
    assert 0 < model.plan.profile().trainable_parameters < model.plan.profile().parameters

    for action in [("unset option", "output_stride"), ("lora", " "), ("in_channels", "3")]:
        tell(widget, *action)
    assert widget.cell == opened(saved, layers=["layer4"]).cell


def test_an_option_that_changes_the_module(tiny, tiny_timm):
    widget = opened(tiny("BertModel"), layers=["encoder.layer.1"], options={"num_hidden_layers": 1})
    assert "encoder.layer.1" not in rows(widget) and widget.output == "features"
    widget = opened(tiny_timm("test_vit"), options={"img_size": 32})
    assert widget.input_shape == ("B", 3, 32, 32) and "native_size" not in widget.code


@pytest.mark.parametrize(
    ("kind", "typed", "expected"),
    [
        ("set option", "output_strid=8", 'write "output_stride"'),
        ("set option", "output_stride", "gives no value"),
        ("set option", "output_stride=7", "cannot build"),
        ("set option", "checkpoint_path=/etc/passwd", "cannot be set"),
        ("set option", "drop_rate={1, 2}", "options cannot be"),
        ("lora", "0", "r of lora must be"),
        ("lora", "eight", "lora cannot be"),
        ("lora", '{"targets": ["conv9"]}', "has no layer"),
        ("in_channels", "-1", "in_channels cannot be"),
        ("sizes", "160, 160, 3", "reads images"),
        ("token_type_ids", True, "takes no token_type_ids"),
        ("attention_maps", [0], "gives no attention maps"),
        ("subfolder", "nowhere", "has no config.json in nowhere"),
    ],
)
def test_a_refused_setting_changes_nothing(tiny_timm, kind, typed, expected):
    widget = opened(tiny_timm("test_resnet"))
    before = widget.cell
    tell(widget, kind, typed)
    assert expected in error_of(widget) and widget.cell == before


def test_adapters_must_be_on_the_way_to_the_layer(tiny):
    widget = opened(tiny("BertModel"), lora=2)
    with pytest.raises(HNDLError, match="no layer .* that lora adapts"):
        widget.layers = ["embeddings"]


def test_a_pair_with_its_token_types(with_words):
    saved = with_words("BertForSequenceClassification")
    widget = opened(saved, output="logits")
    pair = ("red green", "blue")
    with pytest.raises(HNDLError, match="set .token_type_ids = True"):
        widget.preview(pair)
    tell(widget, "token_type_ids", True)
    expected = saved.model(**saved.tokenizer(*pair, return_tensors="pt")).logits
    assert_close(widget.preview(pair)["logits"], expected)
    model = network(widget.cell)
    assert_close(model(**preprocess(model, [pair])), expected)


def test_a_decoder_and_its_layers(with_words):
    # 7 heads, as many as the tokens that the decoder is traced with.
    saved = with_words("T5ForConditionalGeneration", num_heads=7, decoder_start_token_id=0)
    widget = opened(saved, decoder_input_ids=True, output="logits")
    assert [*widget.shapes.values()] == planned(widget) == [("B", "U", 100)]
    ids = saved.tokenizer("red", return_tensors="pt")["input_ids"]
    assert_close(widget.preview("red")["logits"], saved.model(ids, decoder_input_ids=torch.tensor([[0]])).logits)
    widget.layers = ["encoder.block.0", "decoder.block.1"]
    assert [*widget.shapes.values()] == planned(widget) == [("B", "T", 32), ("B", "U", 32)]
    widget.attention_maps = 0
    assert planned(widget) == [("B", 7, "U", "U")]


def test_a_decoder_that_hears(tiny):
    widget = opened(tiny("WhisperForConditionalGeneration"), decoder_input_ids=True, output="logits")
    assert "-i audio=B,8,100 -i decoder_ids=B,U:int64" in widget.cell and planned(widget) == [("B", "U", 100)]


def test_several_outputs(with_words):
    saved = with_words("BertForQuestionAnswering")
    widget = opened(saved, output="end_logits")
    tell(widget, "toggle output", ["start_logits", True])
    assert (widget.outputs, widget.output) == (("start_logits", "end_logits"), None)
    assert_close(widget.preview("red"), dict(saved.model(**saved.tokenizer("red", return_tensors="pt"))))
    tell(widget, "toggle output", ["features", True])
    assert "from one pass" in error_of(widget)
    tell(widget, "toggle output", ["end_logits", False])
    assert (widget.outputs, widget.output) == ((), "start_logits")


@pytest.mark.parametrize("library", ["transformers", "timm"])
def test_attention_maps(tiny, tiny_timm, library):
    widget = opened(tiny("ViTModel") if library == "transformers" else tiny_timm("test_vit"), attention_maps=[-1])
    tell(widget, "toggle map", [0, True])
    assert widget.attention_maps == (0, widget._checkpoint["blocks"] - 1)
    x = torch.randn(1, *widget.input_shape[1:])
    maps = widget.preview(x)
    assert_close([*maps.values()], [*network(widget.cell)(x).values()])
    assert [("B", *each.shape[1:]) for each in maps.values()] == [*widget.shapes.values()]
    assert widget._painting["panels"][0]["caption"] == "Where the first token looks."


def test_a_sentence_model_opens_on_its_embedding(with_words, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    stack = [modules.Transformer(str(with_words("BertModel").path)), modules.Pooling(32), modules.Dense(32, 16)]
    reference = SentenceTransformer(modules=stack, device="cpu")
    reference.save(str(tmp_path / "sentences"), create_model_card=False)
    widget = browse(tmp_path / "sentences")
    assert widget.shapes == {"sentence": ("B", 16)} and not widget._checkpoint["subfolders"]
    assert_close(widget.preview("red blue")["sentence"], reference.encode(["red blue"], convert_to_tensor=True))
    tell(widget, "output", "pooled")
    assert "is not the sentence embedding" in widget._picked["doubts"][0]
    tell(widget, "output", "features")
    assert "also passes through its Dense" in widget._picked["doubts"][0]


@pytest.mark.parametrize("on_hub", [False, True])
def test_the_checkpoints_of_a_training_run(tiny, tmp_path, hub, on_hub):
    run = tmp_path / "run"
    shutil.copytree(tiny("BertModel").path, run / "checkpoint-500")
    shutil.copytree(tiny("ViTModel").path, run / "checkpoint-1000")
    (run / "scheduler").mkdir()
    (run / "scheduler" / "config.json").write_text("{}")
    hub.publish("me/run", run)
    widget = browse("hf://me/run" if on_hub else run)
    assert widget._checkpoint["subfolders"] == ["checkpoint-1000", "checkpoint-500"]
    assert 'subfolder="checkpoint-1000"' in widget.code and planned(widget) == [("B", 17, 32)]
    tell(widget, "subfolder", "checkpoint-500")
    assert planned(widget) == [("B", "T", 32)]


def test_an_adapter_is_named(tiny, tmp_path):
    base = transformers.AutoModel.from_pretrained(tiny("BertModel").path)
    peft.get_peft_model(base, peft.LoraConfig(r=2)).save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    view = browse(tmp_path / "adapter")._checkpoint
    assert dict(view["facts"])["Adapter"] == "LoRA, rank 2, on query and value" and not view["takes_lora"]


def test_the_state_dicts_of_a_file(tmp_path):
    nets = Net().eval(), Net().eval()
    torch.save({"model": nets[0].state_dict(), "ema": nets[1].state_dict(), "epoch": 3}, tmp_path / "last.pt")
    registry = Registry.builtins()
    registry.pretrained_provider("part", lambda: nn.Linear(12, 5))
    registry.pretrained_provider("whole", Net)
    widget = browse(tmp_path / "last.pt", registry)
    assert (widget.provider, widget.key, widget._checkpoint["keys"]) == ("whole", "model", ["model", "ema"])
    tell(widget, "key", "ema")
    x = torch.randn(1, *widget.input_shape[1:])
    assert_close(widget.preview(x)["forward"], nets[1](x))
    assert_close(network(widget.cell, registry=registry)(x), nets[1](x))


def test_a_training_file_beside_its_configuration(tiny, tmp_path):
    saved = tiny("ViTModel")
    shutil.copy(saved.path / "config.json", tmp_path)
    torch.save({"state_dict": saved.model.state_dict(), "epoch": 3}, tmp_path / "last.ckpt")
    x = torch.randn(1, 3, 32, 32)
    assert_close(network(browse(tmp_path / "last.ckpt").cell)(x), saved.model(x)[0])


def test_a_provider_that_takes_ids(provide):
    saved = provide(lambda: nn.Sequential(nn.Embedding(20, 4), nn.Linear(4, 2)))
    widget = opened(saved)
    ids = torch.arange(8)[None]
    assert_close(network(widget.cell, registry=saved.registry)(ids), saved.model(ids))
    assert_close(widget.preview(ids)["forward"], saved.model(ids))


def test_any_row_of_actions_leaves_a_cell_with_the_shapes_that_are_shown(tiny):
    draw = random.Random(0)
    widget = opened(tiny("ViTForImageClassification"))
    actions = [
        ("in_channels", "1"),
        ("in_channels", ""),
        ("sizes", "48"),
        ("sizes", "32"),
        ("lora", "2"),
        ("lora", ""),
        ("set option", "num_hidden_layers=1"),
        ("unset option", "num_hidden_layers"),
        ("output", "logits"),
        ("toggle map", [1, True]),
        ("toggle map", [0, True]),
        ("toggle", ["embeddings", True]),
        ("toggle output", ["features", True]),
        ("layers", []),
    ]
    for _ in range(25):
        tell(widget, *draw.choice(actions))
        assert planned(widget) == [*widget.shapes.values()]
        assert (error_of(widget) or "E_").startswith("E_")
