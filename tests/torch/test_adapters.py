"""peft's adapters train, save and merge, and a merge never changes what the network computes."""

import copy
import warnings

import peft
import pytest
import torch
from support import networks
from support.helpers import raised
from support.networks import NAMES, gradients, inputs, loss_of, make, scramble
from torch.testing import assert_close

from hndl import HNDLWarning
from hndl.torch import load, network, save

trunk = networks.trunk
TOKENS = torch.tensor([[1, 5, 2]])


def adapt(model, *targets, **options):
    config = peft.LoraConfig(r=2, target_modules=list(targets), init_lora_weights=False, **options)
    return peft.get_peft_model(model, config).eval()


@pytest.mark.parametrize("name", NAMES)
def test_lora_trains_merges_and_saves(name, trunk, tmp_path):
    model = make(name, trunk)
    targets = {"cnn": ["n_conv1"], "branching": ["n_stem", "n_styled"], "gpt": ["q_proj", "v_proj"]}
    config = peft.LoraConfig(r=2, target_modules=targets.get(name, ["layer4.0.conv1", "n_head"]))
    before, given = model.eval()(*inputs(name)), inputs(name)
    adapted = peft.get_peft_model(model, config).eval()
    assert_close(adapted(*given), before)
    assert all("lora_" in key for key in gradients(adapted, *given))
    torch.optim.SGD(model.param_groups(weight_decay=0.0), lr=0.5).step()
    tuned = adapted(*given)
    assert loss_of(tuned) < loss_of(before)
    assert "head" in repr(adapted)

    for refused in (adapted, model):
        assert "merge_and_unload()" in str(raised(save, refused, tmp_path / "model"))
    adapted.save_pretrained(tmp_path / "adapter")
    assert_close(peft.PeftModel.from_pretrained(make(name, trunk), tmp_path / "adapter").eval()(*given), tuned)
    save(adapted.merge_and_unload(), tmp_path / "model")
    assert_close(load(tmp_path / "model")(*given), tuned, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("call", ["conv1d(4, 2, stride=2, causal=True)", "conv1d(4, 1, channels_last=True)"])
def test_lora_refuses_a_convolution_that_it_would_misalign(call):
    config = peft.LoraConfig(r=2, target_modules=["n_n0"])
    assert "modules_to_save" in str(
        raised(lambda: peft.get_peft_model(network(call, ("B", 4, 4)), config).merge_and_unload())
    )


@pytest.mark.parametrize("safe", [False, True])
@pytest.mark.parametrize(
    ("call", "target"), [("linear(6, equalized=True)", "n_n0"), ("feed_forward(8, equalized=True)", "up")]
)
def test_a_merge_allows_for_an_equalized_gain(call, target, safe, tmp_path):
    model, x = network(call, ("B", "T", 16)), torch.randn(2, 3, 16)
    plain, adapted = model(x), adapt(model, target)
    tuned = adapted(x)
    assert (tuned - plain).abs().max() > 0.01
    adapted.merge_adapter()
    assert_close(adapted(x), tuned)
    adapted.unmerge_adapter()
    assert_close(adapted(x), tuned)
    save(copy.deepcopy(adapted).merge_and_unload(safe_merge=safe), tmp_path / "model")
    assert_close(load(tmp_path / "model")(x), tuned)
    assert_close(adapted.unload()(x), plain)


def test_an_adapter_that_overlooks_the_gain_is_not_merged():
    adapted = adapt(network("linear(6, equalized=True)", ("B", 16)), "n_n0", use_dora=True)
    tuned = adapted(x := torch.randn(2, 16))
    assert "keep it unmerged" in str(raised(adapted.merge_and_unload))
    assert_close(adapted(x), tuned, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        "conv(4, 3, spectral_norm=True, name='a')",
        "flatten(); linear(4, spectral_norm=True, name='a')",
        "flatten(); linear(4, spectral_norm=True, equalized=True, name='a')",
    ],
)
def test_a_merge_folds_spectral_norm_in(call, tmp_path):
    adapted, x = adapt(scramble(network(call, ("B", 2, 4, 4))), "n_a"), torch.randn(2, 2, 4, 4)
    tuned, other = adapted(x), copy.deepcopy(adapted)
    with pytest.warns(HNDLWarning, match="folds the normalization of a into"):
        merged = adapted.merge_and_unload()
    assert_close(merged(x), tuned)
    assert_close(other(x), tuned)
    assert raised(save, merged, tmp_path / "model").code == "E_INTEGRITY"
    plain = network(call.replace("spectral_norm=True, ", ""), ("B", 2, 4, 4))
    plain.load_state_dict(merged.state_dict())
    save(plain, tmp_path / "model")
    assert_close(load(tmp_path / "model")(x), tuned)


@pytest.mark.parametrize("targets", [["n_head"], ["n_embed"], ["n_head", "n_embed"]])
def test_a_merge_does_not_reach_through_a_tie(targets, tmp_path):
    adapted = adapt(make("gpt"), *targets)
    tuned = adapted(TOKENS)
    with pytest.warns(HNDLWarning, match="a weight of its own, since (embed|head).weight must not"):
        save(adapted.merge_and_unload(), tmp_path / "model")
    assert_close(load(tmp_path / "model")(TOKENS), tuned, rtol=1e-4, atol=1e-5)


def test_an_adapter_that_is_added_later_to_a_model_inside_another():
    outer = torch.nn.Sequential(network("linear(8); linear(6, equalized=True)", ("B", 16)))
    adapted, x = adapt(outer, "n_n0"), torch.randn(2, 16)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        adapted.add_adapter("late", peft.LoraConfig(r=2, target_modules=["n_n1"], init_lora_weights=False))
    adapted.set_adapter("late")
    tuned = adapted(x)
    assert_close(adapted.merge_and_unload()(x), tuned)


@pytest.mark.parametrize(
    ("source", "target", "shape"),
    [
        ('linear(8, name="fc", trainable=False)', "n_fc", (4, 6)),
        ("transformer_block(2, trainable=False)", "v_proj", (2, 3, 6)),
        ('pretrained(r"{trunk}", layer="layer1", native_size=False)', "layer1.0.conv1", (2, 3, 32, 32)),
    ],
)
def test_an_adapters_dropout_follows_the_mode_on_a_frozen_layer(source, target, shape, trunk):
    model, x = network(source.format(trunk=trunk), ("B", *shape[1:])), torch.randn(shape)
    adapted = adapt(model, target, lora_dropout=0.5)
    assert torch.equal(adapted(x), adapted(x))
    statistics = [buffer.clone() for buffer in model.buffers()]
    adapted.train()
    assert not torch.equal(adapted(x), adapted(x))
    assert_close(list(model.buffers()), statistics)


def test_an_adapter_on_a_frozen_layer_trains_as_in_plain_pytorch():
    model, x = network('linear(8, name="fc", trainable=False)', ("B", 6)), torch.randn(4, 6)
    plain = torch.nn.Sequential(torch.nn.Linear(6, 8))
    plain[0].load_state_dict(model["fc"].state_dict())
    results = []
    for module, target in ((model, "n_fc"), (plain, "0")):
        torch.manual_seed(0)
        results.append(adapt(module, target, lora_dropout=0.5).train()(x))
    assert_close(*results)
