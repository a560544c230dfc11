"""Whole networks: the text that they get, and what happens when it is changed."""

import random

import pytest
import torch
from support.modules import (
    GPT,
    VAE,
    Lambda,
    LeNet,
    SinusoidalEncoder,
    SmallResNet,
    Tagger,
    UNet,
    assert_same,
    example,
    flat,
)
from torch import nn

from hndl import HNDLError, gallery
from hndl.torch import copy_weights, from_module, load, network, save

NETWORKS = {
    "LeNet": (LeNet, ("B", 1, 28, 28)),
    "UNet": (UNet, ("B", 3, 8, 8)),
    "UNet at an odd size": (UNet, ("B", 3, 10, 14)),
    "GPT": (GPT, "B,T:int64"),
    "SinusoidalEncoder": (SinusoidalEncoder, "B,12:int64"),
    "Tagger": (Tagger, "B,T:int64"),
    "VAE": (VAE, ("B", 1, 4, 4)),
    "SmallResNet": (lambda: SmallResNet(rate=0.2), ("B", 3, 9, 9)),
}


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_converts_whole(name, tmp_path):
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    module = make()
    conversion = from_module(module, shape)
    assert (conversion.kept, conversion.unused) == ({}, ())
    assert parameters(conversion.model) == parameters(module)
    assert_same(conversion.model, module, [shape])

    save(conversion.model, tmp_path / "model.safetensors")
    assert_same(load(tmp_path / "model.safetensors", device="cpu"), module, [shape])


def test_the_text_has_blocks_loops_and_the_modules_names():
    assert from_module(GPT(), "B,T:int64").source == (
        "# hndl: -i ids=B,T:int64\n"
        "def decoder_block(h):\n"
        '    layer_norm(name="ln1")\n'
        '    y = h + attention(2, dropout=0.1, causal=True, name="attn")\n'
        '    layer_norm(name="ln2")\n'
        '    linear(4 * h.shape[2], name="mlp0"); gelu()\n'
        '    return y + linear(name="mlp2")\n'
        "\n"
        'embedding(50, 16, name="tokens"); pos_embed(32, name="positions")\n'
        "for _ in range(3):\n"
        '    decoder_block(name="blocks")\n'
        'layer_norm(name="norm")\n'
        'linear(50, bias=False, tie={"weight": "tokens.weight"}, name="head")\n'
    )


@pytest.mark.parametrize(
    "make, shape, written",
    [
        (LeNet, ("B", 1, 28, 28), "dropout(0.25)"),
        (lambda: SmallResNet(rate=0.2), ("B", 3, 9, 9), "drop_path(0.2)"),
        (VAE, ("B", 1, 4, 4), "randn_like()"),
    ],
)
def test_what_is_random_in_training_stays_so(make, shape, written):
    torch.manual_seed(0)
    module = make()
    conversion = from_module(module, shape)
    assert written in conversion.source
    batch = example(shape, 1).expand(1000, *shape[1:])
    with torch.no_grad():
        ours, theirs = (flat(each.train()(batch.contiguous()))[0] for each in (conversion.model, module))
    assert theirs.std(0).mean() > 1e-3
    assert 0.9 < ours.std(0).mean() / theirs.std(0).mean() < 1.1


def in_pairs(m, x):
    for norm, mix in m.layers:
        x = x + mix(norm(x))
    return x


def from_two_lists(m, x):
    for linear, norm in zip(m.linears, m.norms):
        x = norm(linear(x)).relu()
    return x


@pytest.mark.parametrize("forward, last_id", [(in_pairs, "layers4_linear1"), (from_two_lists, "layers4_norms")])
def test_a_loop_in_forward_becomes_a_loop(forward, last_id):
    norms = nn.ModuleList(nn.LayerNorm(8) for _ in range(5))
    linears = nn.ModuleList(nn.Linear(8, 8) for _ in range(5))
    pairs = nn.ModuleList(map(nn.ModuleList, zip(norms, linears)))
    module = Lambda(forward, layers=pairs) if forward is in_pairs else Lambda(forward, linears=linears, norms=norms)
    conversion = from_module(module, ("B", 8))
    assert "for _ in range(5):" in conversion.source
    assert conversion.model.plan.nodes[-2].id == last_id
    assert_same(conversion.model, module, [("B", 8)])


def edited(conversion, *replacements):
    """The model of a changed config, with the weights that still fit, and the names of the others."""
    source = conversion.source
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new)
    model = network(source, device="cpu")
    return model, set(copy_weights(model, conversion.model).fresh)


def twin_of(model, module, remade):
    """The module as its author would remake it: old weights where they fit, and elsewhere those of `model`."""
    before = module.state_dict()
    unfit = [name for name, tensor in remade.state_dict().items() if tensor.shape != before[name].shape]
    ours = dict(zip((name for name, _ in remade.named_parameters()), model.parameters()))
    remade.load_state_dict({**before, **{name: ours[name] for name in unfit}})
    return remade, unfit


@pytest.mark.parametrize(
    "change, options, shape, fresh",
    [
        (("B,1,28,28", "B,1,36,36"), {"side": 36}, ("B", 1, 36, 36), {"fc1.weight"}),
        (("B,1,28,28", "B,3,28,28"), {"channels": 3}, ("B", 3, 28, 28), {"conv1.weight"}),
        (("conv(6,", "conv(9,"), {"width": 9}, ("B", 1, 28, 28), {"conv1.weight", "conv1.bias", "conv2.weight"}),
        (("relu()", "tanh()"), {"activation": torch.tanh}, ("B", 1, 28, 28), set()),
    ],
)
def test_after_one_change_everything_else_follows(change, options, shape, fresh):
    module = LeNet()
    model, not_kept = edited(from_module(module, ("B", 1, 28, 28)), change)
    twin, unfit = twin_of(model, module, LeNet(**options))
    assert not_kept == set(unfit) == fresh
    assert_same(model, twin, [shape])


@pytest.mark.parametrize(
    "make, shape, size, other",
    [
        (SmallResNet, ("B", 3, 9, 9), ("3,9,9", "3,14,11"), ("B", 3, 14, 11)),
        (UNet, ("B", 3, 8, 8), ("3,8,8", "3,12,20"), ("B", 3, 12, 20)),
        (UNet, ("B", 3, 11, 15), ("3,11,15", "3,16,13"), ("B", 3, 16, 13)),
        (lambda: Lambda(lambda m, x: x[:, -16:].mean(1)), ("B", 8, 2), ("B,8,2", "B,40,2"), ("B", 40, 2)),
        (lambda: nn.AdaptiveAvgPool2d((1, None)), ("B", 2, 8, 8), ("8,8", "8,20"), ("B", 2, 8, 20)),
        (GPT, "B,12:int64", ("B,12", "B,30"), "B,30:int64"),
        (SinusoidalEncoder, "B,12:int64", ("B,12", "B,40"), "B,40:int64"),
    ],
)
def test_another_input_size_keeps_every_weight(make, shape, size, other):
    module = make()
    model, not_kept = edited(from_module(module, shape), size)
    assert not_kept == set()
    assert_same(model, module, [other])


def test_one_width_sets_a_whole_transformers():
    model, _ = edited(from_module(GPT(), "B,12:int64"), ("embedding(50, 16", "embedding(50, 24"))
    assert parameters(model) == parameters(GPT(width=24))


def test_a_size_that_cannot_follow_is_an_error():
    """The module pads where its skip connection does not fit, which it never did at the example's size."""
    with pytest.raises(HNDLError, match="concat"):
        edited(from_module(UNet(), ("B", 3, 8, 8)), ("3,8,8", "3,10,10"))


def test_a_named_axis_is_fixed_where_the_config_would_differ():
    class Averaged(nn.Module):
        def forward(self, x):
            return x.sum(1) / x.shape[1] ** 0.5

    conversion = from_module(Averaged(), ("B", "T", 4))
    assert conversion.source.startswith("# hndl: -i B,128,4\n# T is fixed at 128")


def random_network(seed):
    chance = random.Random(seed)
    channels = 3
    layers = []
    for _ in range(chance.randint(2, 6)):
        width = chance.choice([4, 8, 12])
        size = chance.choice([1, 3])
        convolution = nn.Conv2d(channels, width, size, chance.choice([1, 2]), size // 2, bias=chance.random() < 0.5)
        norm = chance.choice([nn.BatchNorm2d(width), nn.GroupNorm(2, width), nn.Identity()])
        stage = [convolution, norm, chance.choice([nn.ReLU(inplace=True), nn.GELU(), nn.SiLU(), nn.LeakyReLU(0.3)])]
        layers += [nn.Sequential(*stage)] if chance.random() < 0.7 else stage
        if chance.random() < 0.4:
            layers.append(SmallResNet(width, width, depth=chance.randint(1, 3)).blocks)
        channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(chance.choice([1, 2])), nn.Flatten())


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_follow_a_new_input_size(seed):
    torch.manual_seed(seed)
    module = random_network(seed)
    conversion = from_module(module, ("B", 3, 40, 40))
    assert conversion.kept == {}
    model, not_kept = edited(conversion, ("3,40,40", "3,51,37"))
    assert not_kept == set()
    assert_same(model, module, [("B", 3, 51, 37)])
    assert_same(model, module, [("B", 3, 51, 37)], training=True)


def test_resnet_50_is_as_short_as_the_gallerys_and_can_be_changed():
    torchvision = pytest.importorskip("torchvision")
    module = torchvision.models.resnet50()
    conversion = from_module(module, ("B", 3, 64, 64))
    assert len(conversion.source.splitlines()) <= 1.25 * len(gallery.source("resnet50").splitlines())
    model, not_kept = edited(conversion, ("3,64,64", "3,40,48"), ("relu(", "silu("))
    assert not_kept == set()
    for part in module.modules():
        if hasattr(part, "relu"):
            part.relu = nn.SiLU()
    assert_same(model, module, [("B", 3, 40, 48)])


@pytest.mark.parametrize(
    "library, name, options, shape",
    [
        ("torchvision", "shufflenet_v2_x0_5", {}, ("B", 3, 32, 32)),
        ("timm", "densenet121", {"block_config": (3, 4), "growth_rate": 8}, ("B", 3, 32, 32)),
        ("timm", "fasternet_t0", {"depths": (1, 1, 2, 1)}, ("B", 3, 64, 64)),
        ("timm", "vit_tiny_patch16_224", {"depth": 2, "img_size": 32, "drop_path_rate": 0.1}, ("B", 3, 32, 32)),
        ("timm", "swin_tiny_patch4_window7_224", {"depths": (2, 2), "img_size": 56}, ("B", 3, 56, 56)),
    ],
)
def test_a_sample_of_the_libraries(library, name, options, shape):
    package = pytest.importorskip(library)
    module = (package.create_model if library == "timm" else package.models.get_model)(name, **options)
    conversion = from_module(module, shape)
    assert conversion.reasons == {}
    assert parameters(conversion.model) == parameters(module)
    assert_same(conversion.model, module, [shape])


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_a_sample_of_transformers(kind):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=2, vocab_size=50, use_cache=False, **sizes)
    module = transformers.AutoModel.from_config(config)
    conversion = from_module(module, input_ids="B,9:int64")
    assert conversion.reasons == {}
    assert_same(conversion.model, module, ["B,9:int64"])
