"""Networks, data and losses that look odd but are in order. `probe` must find nothing in them."""

import pytest
import torch
from sklearn.datasets import load_sample_image
from support.probing import DIGITS, LABELS, built, summary, train, with_operator
from torch import nn
from torch.nn import functional as F

from hndl import gallery
from hndl.notebook import probe
from hndl.torch import network, preprocess

X = DIGITS[:64]
Y = LABELS[:64]
IMAGES = X.view(-1, 1, 8, 8)
GENERATOR = torch.Generator().manual_seed(0)
IDS = torch.randint(1, 500, (8, 17), generator=GENERATOR)
NOISE = torch.randn(64, 10, generator=GENERATOR)

MLP = "linear(64); relu(); linear(10)"
SCORE = "linear(64); relu(); linear(1)"
ZERO = 'init={"weight": 0, "bias": 0}'
GPT = """
embedding(500, 32, name="embed", init={"weight": normal(std=0.02)}); pos_embed(32)
for _ in range(2):
    transformer_block(2, causal=True, dropout=0.1)
layer_norm(); linear(500, bias=False, tie={"weight": "embed.weight"})
"""


def entropy(out):
    return F.cross_entropy(out, Y)


def next_token(out):
    return F.cross_entropy(out.flatten(0, 1), IDS[:, 1:].flatten())


def residual(branch):
    return f"""
h = linear(32)
for _ in range(4):
    linear(h, 32); relu(); {branch}
    h = add(h, identity())
linear(10)
"""


def focal(out):
    logs = out.log_softmax(1)
    return F.nll_loss((1 - logs.exp()) ** 2 * logs, Y)


def contrastive(out):
    first, second = F.normalize(out, dim=1).chunk(2)
    scores = first @ second.T / 0.1
    return (F.cross_entropy(scores, torch.arange(32)) - scores.log_softmax(0).diag().mean()) / 2


def dice(out):
    chances = out.sigmoid()
    return 1 - 2 * (chances * IMAGES.round()).sum() / (chances.sum() + IMAGES.round().sum())


def variational(out):
    mean, log_variance = out[:, :5], out[:, 5:]
    divergence = -0.5 * (1 + log_variance - mean.square() - log_variance.exp()).mean()
    return F.mse_loss(mean + torch.randn_like(mean) * (log_variance / 2).exp(), NOISE[:, :5]) + divergence


def with_accuracy(out):
    (out.detach().argmax(1) == Y).float().mean().item()
    return entropy(out)


CASES = {
    "a zero head": (f"linear(64); relu(); linear(10, {ZERO})", X, entropy),
    "a zero head and a softmax": (
        f"linear(9); relu(); linear(10, {ZERO}); softmax()",
        X,
        lambda p: F.nll_loss(p.log(), Y),
    ),
    "a small head": ('linear(64); tanh(); linear(10, init={"weight": normal(std=1e-6)})', X, entropy),
    "zero branches": (residual(f"linear(32, {ZERO})"), X, entropy),
    "zero norms in branches": (residual('linear(32); batch_norm(init={"weight": 0})'), X, entropy),
    "ReZero": (residual("linear(32); learned_scale()"), X, entropy),
    "layer scale": (residual("linear(32); learned_scale(init_value=1e-6); drop_path(0.5)"), X, entropy),
    "a zero gate": (f"h = relu(linear(32)); add(h, mul(linear(h, 32), linear(h, 32, {ZERO}))); linear(10)", X, entropy),
    "weights of 0.02": ('linear(64, init={"weight": normal(std=0.02)}); gelu(); linear(10)', X, entropy),
    "an elu that is mostly off": ('linear(64, init={"bias": normal(mean=-4, std=4)}); elu(); linear(10)', X, entropy),
    "equalized": ("linear(64, equalized=True); leaky_relu(); linear(10, equalized=True)", X, entropy),
    "spectral norm": ("linear(64, spectral_norm=True); leaky_relu(); linear(10, spectral_norm=True)", X, entropy),
    "a frozen trunk": ("linear(64, trainable=False); relu(); linear(10)", X, entropy),
    "a frozen blur": ('conv(4, 3, trainable=False, init={"weight": 0.11}); flatten(); linear(10)', IMAGES, entropy),
    "a bottleneck": ("linear(64); relu(); linear(4); linear(64); relu(); linear(10)", X, entropy),
    "a separable convolution": (
        'conv(8, 3); relu(); conv(8, 3, groups="depthwise"); conv(16, 1); relu(); flatten(); linear(10)',
        *(IMAGES, entropy),
    ),
    "a mean of many pixels": (
        "for _ in range(7):\n    conv(8, 3, padding=1); relu()\nglobal_avg_pool(); linear(10)",
        *(torch.rand(2, 1, 128, 128, generator=GENERATOR), lambda out: F.cross_entropy(out, Y[:2])),
    ),
    "logistic regression": (f"linear(10, {ZERO})", X, entropy),
    "a recurrent layer": ("lstm(32); pool_tokens('last'); linear(10)", X.view(-1, 8, 8), entropy),
    "one example": ("linear(8); relu(); linear(10)", X[:1], lambda out: F.cross_entropy(out, Y[:1])),
    "a linear autoencoder": ("linear(4); linear(64)", X, lambda out: F.mse_loss(out, X)),
    "scaled up and back": ("linear(64); scale(500); flatten(); scale(0.002); relu(); linear(10)", X, entropy),
    "a soft cap": (f"{MLP}; scale(0.1); tanh(); scale(10)", X, entropy),
    "counts to 16": (MLP, 16 * X, entropy),
    "its own normalize": ("normalize(78, 96); conv(8, 3); relu(); flatten(); linear(10)", 255 * IMAGES, entropy),
    "its own scale": (f"scale(0.004); {MLP}", 255 * X, entropy),
    "its own batch norm": (f"batch_norm(); {MLP}", 1e4 * X, entropy),
    "one-hot": ("linear(64, bias=False); relu(); linear(10)", F.one_hot(31 * Y, 2000).float(), entropy),
    "one-hot, as a table": (
        'linear(64, init={"weight": normal()}); relu(); linear(10)',
        F.one_hot(Y, 99).float(),
        entropy,
    ),
    "sparse": (MLP, X * (torch.rand(64, 64, generator=GENERATOR) < 0.02), entropy),
    "time steps": (f"sinusoidal_embed(32); {MLP}", 100.0 * Y[:, None], entropy),
    "a language model": (GPT, IDS[:, :-1], next_token),
    "shifted in the loss": (GPT, IDS, lambda out: next_token(out[:, :-1])),
    "ignored labels": (MLP, X, lambda out: F.cross_entropy(out, Y.masked_fill(Y > 6, -1), ignore_index=-1)),
    "soft labels": (MLP, X, lambda out: F.cross_entropy(out, NOISE.softmax(1), label_smoothing=0.1)),
    "nll_loss": (MLP, X, lambda out: nn.NLLLoss(reduction="sum")(out.log_softmax(-1), Y)),
    "focal": (MLP, X, focal),
    "contrastive": (MLP, X, contrastive),
    "dice": ("conv(8, 3, padding=1); relu(); conv(1, 1)", IMAGES, dice),
    "variational": (MLP, X, variational),
    "distillation": (MLP, X, lambda out: F.kl_div((out / 2).log_softmax(1), NOISE.softmax(1), reduction="batchmean")),
    "policy gradient": (MLP, X, lambda out: -(out.log_softmax(1)[range(64), Y] * -NOISE[:, 0].abs()).mean()),
    "an adversary's term": (MLP, X, lambda out: entropy(out) - 0.1 * F.mse_loss(out, NOISE)),
    "a cosine distance": (MLP, X, lambda out: (1 - F.cosine_similarity(out, NOISE)).mean()),
    "nearest centres": (MLP, X, lambda out: (out[:, None] - NOISE[None]).square().sum(2).amin(1).mean()),
    "a hinge": (SCORE, X, lambda out: (1 - (2 * (Y % 2) - 1) * out[:, 0]).relu().mean()),
    "a generator's loss": (f"{SCORE}; sigmoid()", X, lambda out: F.binary_cross_entropy(out, torch.ones_like(out))),
    "an autoencoder": ("linear(8); relu(); linear(64); sigmoid()", X, lambda out: F.binary_cross_entropy(out, X)),
    "positive targets": (f"{SCORE}; softplus()", X, lambda out: (out[:, 0] - Y).abs().mean()),
    "a straight-through step": (MLP, X, lambda out: F.mse_loss(out + (out.round() - out).detach(), NOISE)),
    "the accuracy beside it": (MLP, X, with_accuracy),
    "under vmap": (MLP, X, lambda out: torch.vmap(F.mse_loss)(out, NOISE).mean()),
    "a distribution": (MLP, X, lambda out: -torch.distributions.Normal(out, 1.0).log_prob(NOISE).mean()),
    "one example at a time": (MLP, X, lambda out: sum(map(F.cross_entropy, out, Y))),
    "masked classes": (MLP, X, lambda out: F.cross_entropy(out.masked_fill(torch.arange(10) > 4, -torch.inf), Y % 5)),
}


@pytest.mark.parametrize("name", CASES)
def test_nothing_is_found(name):
    source, x, loss = CASES[name]
    model = built(source, x)
    assert probe(model, x, loss).findings == ()
    assert probe(model, x).findings == ()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_dtypes(dtype):
    assert probe(built(GPT, IDS[:, :-1]).to(dtype), IDS[:, :-1], next_token).findings == ()
    assert probe(built(MLP, X).to(dtype), X.to(dtype), lambda out: F.nll_loss(out.log_softmax(1), Y)).findings == ()


def test_a_diffusion_transformer_that_starts_at_zero():
    source = f"""
condition = linear(silu(linear(sinusoidal_embed(step, 16), 16)), 16)
h = linear(tokens, 16)
for _ in range(2):
    normed, gate = adaln_zero(h, condition)
    h = add(h, broadcast_mul(attention(normed, 2), gate))
adaln_zero(h, condition, gate=False); linear(8, {ZERO})
"""
    model = network(source, {"step": ("B", 1), "tokens": ("B", 8, 8)})
    tokens = X.view(-1, 8, 8)
    result = probe(model, (torch.full((64, 1), 500.0), tokens), lambda out: F.mse_loss(out, tokens))
    assert result.findings == ()
    assert "until the first step" in str(result)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: x + self.inner(x),
        lambda self, x: (x + self.inner(x)).masked_fill(torch.arange(32) > 20, -torch.inf).softmax(1) * 32,
        lambda self, x: x * torch.sigmoid(30 * x) + self.inner(x.detach()),
    ],
)
def test_a_custom_operator_with_a_zero_layer_inside(forward):
    registry = with_operator(forward, inner=lambda: nn.Linear(32, 32))
    source = 'linear(32); gelu(); mine(init={"inner.weight": 0}); linear(10)'
    assert probe(built(source, X, registry=registry), X, entropy).findings == ()


TOKENS = {"vocabulary": 500, "width": 64}
# The constants and the side of the image that make each small. The depth stays, since it is what gradients feel.
GALLERY = {
    "alexnet": ({"hidden": 256}, 96),
    "bert_base": ({**TOKENS, "heads": 4}, None),
    "convnext_tiny": ({"width": 16}, 32),
    "ddpm_unet": ({"widths": (16, 32, 32, 32), "groups": 4}, None),
    "densenet121": ({"growth": 4}, 64),
    "efficientnet_b0": ({}, 64),
    "gpt2": ({**TOKENS, "heads": 4}, None),
    "lenet5": ({}, 32),
    "llama3_1b": ({**TOKENS, "hidden": 128, "heads": 4, "kv_heads": 2}, None),
    "mobilenet_v2": ({"expansion": 2}, 64),
    "resnet18": ({"width": 16}, 64),
    "resnet50": ({"stages": ((8, 3, 1), (16, 4, 2), (32, 6, 2), (64, 3, 2))}, 64),
    "seq2seq_attention": ({**TOKENS, "heads": 4}, None),
    "siamese_text": (TOKENS, None),
    "swin_t": ({"width": 12, "window": 2}, 64),
    "unet": ({"width": 8}, 32),
    "vae": ({}, None),
    "vgg16": ({"stages": ((16, 2), (16, 2), (32, 3), (32, 3), (32, 3)), "hidden": 128}, 32),
    "vit_b_16": ({"width": 64, "heads": 4}, 64),
}


def batch_and_loss(name):
    """For the networks that do not label an image."""
    mask = torch.arange(17) < torch.arange(9, 17)[:, None]
    if name == "bert_base":
        batch = (IDS, torch.zeros_like(IDS), mask.long())
        return batch, lambda out: F.mse_loss(out["pooled"], X[:8]) + out["tokens"][:, 1].square().mean()
    if name == "seq2seq_attention":
        return (IDS.flip(0), mask, IDS[:, :-1], mask[:, :-1]), next_token
    if name == "siamese_text":
        return (IDS, mask, IDS.flip(0), mask), lambda out: F.mse_loss(out, (Y[:8] % 2).float())
    if name == "ddpm_unet":
        noise = torch.randn(4, 3, 32, 32)
        return (F.interpolate(IMAGES[:4], 32) + noise, 100 * Y[:4]), lambda out: F.mse_loss(out, noise)
    if name == "vae":
        pixels = F.interpolate(IMAGES, 28).flatten(1)

        def negative_elbo(out):
            divergence = (out["mu"].square() + out["logvar"].exp() - 1 - out["logvar"]).sum() / 2
            return (F.binary_cross_entropy(out["image"], pixels, reduction="sum") + divergence) / len(pixels)

        return pixels, negative_elbo
    return IDS[:, :-1], next_token


def from_gallery(name, source):
    """The model, a batch and a loss."""
    constants, side = GALLERY[name]
    if side is None:
        return network(source, constants=constants), *batch_and_loss(name)
    images = F.interpolate(IMAGES[:4], side, mode="bilinear").expand(-1, 1 if name in ("lenet5", "unet") else 3, -1, -1)
    labels = images[:, 0].round().long() if name == "unet" else Y[:4]
    model = network(source, ("B", *images.shape[1:]), constants=constants)
    return model, images, lambda out: F.cross_entropy(out, labels)


def with_kaiming(vgg):
    """VGG-16 with torchvision's initializer for the convolutions, as its comment advises."""
    return vgg.replace('name="conv")', 'name="conv", init={"weight": kaiming_normal()})')


@pytest.mark.parametrize("name", gallery.names())
def test_the_gallery(name):
    source = gallery.source(name)
    model, batch, loss = from_gallery(name, with_kaiming(source) if name == "vgg16" else source)
    assert probe(model, batch, loss).findings == ()


def test_vgg_with_default_weights_is_the_gallerys_one_true_finding():
    """benchmarks/probe_training.py shows that it does not train."""
    (finding,) = probe(*from_gallery("vgg16", gallery.source("vgg16"))).findings
    assert finding.kind == "vanishing" and "kaiming_normal()" in finding.help


@pytest.mark.parametrize("name", ["resnet18", "unet"])
def test_deep_networks_without_a_loss(name):
    model, batch, _ = from_gallery(name, gallery.source(name))
    assert probe(model.eval(), batch).findings == ()


def test_the_first_tutorial_before_and_after_training():
    source = """
conv(16, 3, padding=1); batch_norm(); relu()
conv(32, 3, padding=1); batch_norm(); relu()
max_pool(2); flatten(); dropout(0.25); linear(10)
"""
    model = built(source, IMAGES)
    assert probe(model, IMAGES, entropy).findings == ()
    assert train(model, DIGITS.view(-1, 1, 8, 8), torch.optim.AdamW(model.parameters(), lr=3e-3), steps=80) > 0.9
    assert probe(model, IMAGES, entropy).findings == ()
    assert probe(model.eval(), IMAGES[:1]).findings == ()


def test_a_confident_sigmoid_is_not_saturated():
    model = built("linear(32); tanh(); linear(1); sigmoid()", X)
    is_zero = (Y == 0).float()[:, None]
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(100):
        optimizer.zero_grad()
        F.binary_cross_entropy(model(X), is_zero).backward()
        optimizer.step()
    assert (model(X) - is_zero).abs().max() < 0.01
    assert probe(model, X, lambda out: F.binary_cross_entropy(out, is_zero)).findings == ()


@pytest.mark.network
def test_a_published_image_model():
    source = """
normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
pretrained("hf://timm/resnet18.a1_in1k", native_size=False, trainable={"layer4": True})
global_avg_pool(); linear(10)
"""
    photograph = torch.tensor(load_sample_image("china.jpg").copy()).permute(2, 0, 1).float()
    crops = torch.stack([photograph[:, 90 * n : 90 * n + 64, 200:264] for n in range(4)])
    model = built(source, crops)
    assert probe(model, crops / 255, lambda out: F.cross_entropy(out, Y[:4])).findings == ()
    assert summary(probe(model, crops)) == [("unscaled", "x")]


@pytest.mark.network
def test_a_published_text_model():
    source = """
pretrained(ids, "hf://sentence-transformers/all-MiniLM-L6-v2", mask=mask)
pool_tokens("mean", mask=mask); l2_norm(); linear(3)
"""
    model = network(source, {"ids": ("B", "T"), "mask": ("B", "T")}, input_dtype={"ids": "int64", "mask": "bool"})
    batch = preprocess(model, ["The cat sleeps.", "Interest rates rose again this morning.", "Whisk."])
    labels = Y[:3].to(model.device)
    assert probe(model, batch, lambda out: F.cross_entropy(out, labels)).findings == ()
