"""The gallery's networks take the weights of other libraries' modules, and give their outputs."""

import functools

import pytest
import timm
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from support.weights import assert_same, both_ways, by_name, refusal, scrambled
from torchvision import models

from hndl import gallery
from hndl.torch import load_weights, network

SMALL = {"width": 16, "depth": 2, "heads": 2}
WORDS = {"vocabulary": 50, **SMALL}
ENCODER = {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
IDS = torch.arange(18).view(2, 9)
LLAMA = gallery.source("llama3_1b").replace(', rope_theta=500000.0, rope_scaling="llama3", rope_scale=32.0', "")
THIN_RESNET50 = {"stages": ((4, 3, 1), (8, 2, 2))}


def thin_resnet50():
    config = hf.ResNetConfig(num_labels=1000, embedding_size=64, hidden_sizes=[16, 32], depths=[3, 2])
    return hf.ResNetForImageClassification(config)


def gpt2(depth=2):
    config = hf.GPT2Config(vocab_size=50, n_embd=16, n_layer=depth, n_head=2, bos_token_id=0, eos_token_id=0)
    return hf.GPT2LMHeadModel(config)


def decoder(kind):
    sizes = ENCODER | {"intermediate_size": 24, "num_key_value_heads": 1, "vocab_size": 50}
    config = hf.AutoConfig.for_model(kind, rms_norm_eps=1e-5, tie_word_embeddings=True, pad_token_id=None, **sizes)
    return hf.AutoModelForCausalLM.from_config(config)


def bert(cls):
    return scrambled(cls(hf.BertConfig(vocab_size=50, **ENCODER)))


CASES = {
    "timm's ResNet-18": (
        "resnet18",
        {"width": 4},
        lambda: timm.models.ResNet(timm.models.resnet.BasicBlock, (2, 2, 2, 2), channels=(64, 8, 16, 32)),
    ),
    "transformers' ResNet-50": ("resnet50", THIN_RESNET50, thin_resnet50),
    "torchvision's ViT": ("vit_b_16", SMALL, lambda: models.VisionTransformer(32, 16, 2, 2, 16, 64)),
    "timm's ViT": ("vit_b_16", SMALL, lambda: timm.models.VisionTransformer(32, embed_dim=16, depth=2, num_heads=2)),
    "transformers' ViT": (
        "vit_b_16",
        SMALL,
        lambda: hf.ViTForImageClassification(
            hf.ViTConfig(image_size=32, num_labels=1000, layer_norm_eps=1e-6, **ENCODER)
        ),
    ),
    "GPT-2": ("gpt2", WORDS, gpt2),
    "Llama": (LLAMA, WORDS | {"hidden": 24, "kv_heads": 1}, lambda: decoder("llama")),
    "Phi-3, which is fused twice": (LLAMA, WORDS | {"hidden": 24, "kv_heads": 1}, lambda: decoder("phi3")),
}


def ours_for(name, constants):
    config = gallery.source(name) if name in gallery.names() else name
    if name == "resnet18":  # timm's stem is always 64 wide
        config = config.replace("conv(width,", "conv(64,").replace("(1, 1),", "(16, 1),")
    return network(config.replace("224,224", "32,32"), constants=constants).eval()


@functools.cache
def reference(case):
    return scrambled(CASES[case][2]())


def logits(result):
    return getattr(result, "logits", result)


@both_ways
@pytest.mark.parametrize("case", CASES)
def test_outputs(case, form):
    model = ours_for(*CASES[case][:2])
    report = load_weights(model, form(reference(case)))
    assert (report.missing, report.unused) == ({}, ())
    x = IDS if model.plan.inputs[0].dtype == "int64" else torch.randn(2, 3, 32, 32)
    assert_same(model(x), logits(reference(case)(x)))


def assert_same_as_bert(model, base):
    result = model(IDS, IDS % 2, torch.ones_like(IDS))
    wanted = base(IDS, token_type_ids=IDS % 2)
    assert_same(result["tokens"], wanted.last_hidden_state)
    assert_same(result["pooled"], wanted.pooler_output)


@both_ways
def test_berts_heads_are_left_over(form):
    theirs = bert(hf.BertForPreTraining)
    model = ours_for("bert_base", WORDS)
    report = load_weights(model, form(theirs))
    assert_same_as_bert(model, theirs.bert)
    assert {name.split(".")[0] for name in report.unused} == {"cls"}


@both_ways
def test_a_masked_language_head_is_not_taken_for_the_pooler(form):
    source = form(bert(hf.BertForMaskedLM))
    model = ours_for("bert_base", WORDS)
    assert "cls.predictions.transform.dense fits, but nothing else" in refusal(model, source)
    assert list(load_weights(model, source, strict=False).missing) == ["pooler.weight", "pooler.bias"]


def test_a_folder_as_bert_was_published(tmp_path):
    """Its head has no pooler, but its file does, and it has the old names for norms."""
    theirs = bert(hf.BertForPreTraining)
    theirs.save_pretrained(tmp_path)
    theirs.config.architectures = ["BertForMaskedLM"]
    theirs.config.save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    stored = {}
    for name, tensor in load_file(file).items():
        old_name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        stored[old_name] = tensor.clone()
    save_file(stored | {"bert.embeddings.position_ids": torch.arange(512)[None]}, file, {"format": "pt"})
    for source, rule in ((tmp_path, "order of use"), (file, "numbering")):
        model = ours_for("bert_base", WORDS)
        report = load_weights(model, source)
        assert_same_as_bert(model, theirs.bert)
        assert report.loaded["block1.norm2.bias"].rule == rule
        assert "cls.predictions.transform.LayerNorm" in report.summary()[1]
        assert "LayerNorm." not in report.summary()[1]


def test_a_file_as_gpt2_was_published():
    """It has causal masks, no head, and square matrices that are transposed."""
    theirs = reference("GPT-2")
    masks = {f"h.{block}.attn.bias": torch.ones(1, 1, 8, 8).tril() for block in range(2)}
    model = ours_for("gpt2", WORDS)
    report = load_weights(model, by_name(theirs.transformer) | masks)
    assert_same(model(IDS), theirs(IDS).logits)
    assert report.loaded["block0.attn.o_proj.weight"] == ("h.0.attn.c_proj.weight", "numbering", ("transposed",))
    assert model["head"].weight is model["embed"].weight


@both_ways
def test_a_model_without_positions_is_refused(form):
    model = network(gallery.source("gpt2").replace("pos_embed(context)", ""), constants=WORDS)
    assert "no place for transformer.wpe" in refusal(model, form(reference("GPT-2")))


@both_ways
def test_a_shallower_model_takes_the_first_blocks_and_the_last_norm(form):
    theirs = scrambled(gpt2(depth=4))
    model = ours_for("gpt2", WORDS)
    assert "no place for transformer.h.2." in refusal(model, form(theirs))
    load_weights(model, form(theirs), strict=False)
    del theirs.transformer.h[2:]
    assert_same(model(IDS), theirs(IDS, use_cache=False).logits)


@both_ways
def test_a_deeper_model_must_say_which_blocks_are_new(form):
    source = form(reference("GPT-2"))
    model = ours_for("gpt2", WORDS | {"depth": 3})
    refusal(model, source)
    report = load_weights(model, source, names={"block*": "transformer.h.*", "block2": None})
    assert {name.split(".")[0] for name in report.missing} == {"block2"}
    assert report.loaded["block1.norm2.weight"].source == "transformer.h.1.ln_2.weight"


def test_rows_that_are_interleaved_by_head():
    sizes = ENCODER | {"vocab_size": 50, "use_parallel_residual": False, "bos_token_id": 0, "eos_token_id": 0}
    rope = {"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 1.0}
    theirs = scrambled(hf.GPTNeoXModel(hf.GPTNeoXConfig(rope_parameters=rope, **sizes)))
    config = "embedding(50, 16)\nfor _ in range(2):\n    transformer_block(2, causal=True, rope=True)\nlayer_norm()"
    model = network(config, ("B", "T"), input_dtype="int64").eval()
    assert "interleaved by head" in refusal(model, theirs.state_dict())
    load_weights(model, theirs)
    assert_same(model(IDS), theirs(IDS).last_hidden_state)


@both_ways
def test_another_head_and_other_channels(form):
    theirs = reference("transformers' ResNet-50")
    model = network(gallery.source("resnet50"), ("B", 1, 32, 32), ("B", 10), constants=THIN_RESNET50)
    report = load_weights(model, form(theirs), strict=False)
    assert list(report.missing) == ["stem_conv.weight", "head.weight", "head.bias"]
    assert report.missing["head.weight"] == "it is [10, 32], but classifier.1 is [1000, 32]"
    shortcut = theirs.resnet.encoder.stages[0].layers[0].shortcut
    assert torch.equal(model["entry0_shortcut_norm"].running_var, shortcut.normalization.running_var)


def test_settings_that_differ_are_noted():
    model = network(gallery.source("gpt2"), constants=WORDS | {"heads": 4})
    [note] = load_weights(model, reference("GPT-2")).notes
    assert note.startswith("block0.attn.v_proj has head width 4 where the source has 8")
