"""What people write out of PyTorch and Keras habit gets a remedy that means what they meant."""

import math

import pytest
import torch
from support.helpers import refusal

import hndl.operators
from hndl import analyze, registry
from hndl.torch import network

IMAGE, TOKENS = ("B", 3, 8, 8), ("B", 5, 16)
MASKED = {"x": TOKENS, "mask": ("B", 5)}


@pytest.mark.parametrize(
    "source",
    [
        "x.view(x.size(0), -1)", "x.reshape(x.shape[0], 3, -1)", "x.view(-1, 192)", "x.permute(0, 2, 3, 1)",
        "x.permute((0, 3, 1, 2))", "x.flatten(1)", "torch.flatten(x, 1)", "x.transpose(1, 2)",
        "x.mT", "x / x.size(1)", "x * math.sqrt(2)", "x * math.pi", "x[:, 0].flatten(1)",
    ],
)  # fmt: skip
def test_a_rewrite_computes_what_pytorch_does(source):
    (error,) = analyze(source, IMAGE).diagnostics
    x = torch.randn(2, *IMAGE[1:])
    torch.testing.assert_close(
        network(error.fixes[0].apply(source), IMAGE)(x), eval(source, {"x": x, "torch": torch, "math": math})
    )


@pytest.mark.parametrize(
    ("source", "shape", "mended"),
    [
        ("conv(16, 3, 2)", IMAGE, ["conv(16, 3, stride=2)"]),
        ("conv(3, 16, 3, 2, 1)", IMAGE, ["conv(16, 3, stride=2, padding=1)"]),
        ("conv(3, 3, 2)", IMAGE, ["conv(3, 2)", "conv(3, 3, stride=2)"]),
        ("conv(8, 1); conv(3, 3, 2)", IMAGE, ["conv(8, 1); conv(3, 3, stride=2)"]),
        ("max_pool(2, 2)", ("B", 2, 8, 8), ["max_pool(2, stride=2)"]),
        ("batch_norm(8)", IMAGE, []),
        ("batch_norm(3, eps=0.1)", IMAGE, ["batch_norm(eps=0.1)"]),
        ("group_norm(1, 3)", IMAGE, ["group_norm(1)"]),
        ("linear(784, 10)", ("B", 100), []),
        ("layer_norm(16)", TOKENS, ["layer_norm()"]),
        ("lstm(16, 200)", TOKENS, ["lstm(200)"]),
        ("attention(16, 4)", TOKENS, ["attention(4)"]),
        ("attention(x, x, x, 4)", TOKENS, ["attention(x, 4)"]),
        ("attention(2, mask)", MASKED, ["attention(2, mask=mask)"]),
        ("attention(2, attention_mask=mask)", MASKED, ["attention(2, mask=mask)"]),
        ("attention(2, key_padding_mask=mask)", MASKED, []),
        ("o, (h, c) = lstm(8)", TOKENS, ["o = lstm(8)"]),
        ("reshape(B, -1)", IMAGE, ["flatten()"]),
        ("reshape(x, x.size(0), 3, -1)", IMAGE, ["reshape(x, 3, -1)"]),
        ("x.unsqueeze(1)", ("B", 1), ["unsqueeze(x, 1)"]),
        ("x.view(2, -1)", IMAGE, []),
        ("nn.AdaptiveMaxPool2d(1)", IMAGE, ["adaptive_max_pool(1)"]),
        ("GlobalMaxPooling2D()", IMAGE, ["global_max_pool()"]),
        *((call, IMAGE, []) for call in ("nn.CELU()", "rrelu()", "RNN(8)", "nn.Softmin()", "nn.LocalResponseNorm(5)")),
        ("hardtanh(x)", IMAGE, ["clamp(x, -1, 1)"]),
        ("TransformerEncoderLayer(4)", TOKENS, []),
        ("def f(h): relu()\nf", IMAGE, ["def f(h): relu()\nf()"]),
        ("conv1d(8, 3)", ("B", 40), ["reshape(1, -1)\nconv1d(8, 3)"]),
        ("max_pool1d(2)", ("B", 40), ["reshape(1, -1)\nmax_pool1d(2)"]),
        ("h = conv(8, 3, stride=2, padding=1); add(x, h)", IMAGE,
         ["h = conv(8, 3, stride=2, padding=1); add(conv(x, 8, 1, stride=2), h)"]),
        ("attention(cls_token(), 2, mask=mask)", MASKED, ["attention(cls_token(), 2, mask=pad(mask, 1, 0, value=1))"]),
        ("cls_token(); attention(2, mask=mask)", MASKED, []),
        ("reshape(-1, 192)", IMAGE, ["reshape(192)"]),
        ("batch_norm(momentum=0.99)", IMAGE, ["batch_norm(momentum=0.01)"]),
    ],
)  # fmt: skip
def test_the_fixes_are_these_and_no_others(source, shape, mended):
    (diagnostic,) = analyze(source, shape).diagnostics
    assert [fix.apply(source) for fix in diagnostic.fixes] == mended
    assert diagnostic.help or mended


@pytest.mark.parametrize(
    ("source", "shape", "text"),
    [
        ("conv(3, 6)", IMAGE, "for 6 output channels write conv(6, 3)"),
        ("conv(3, 64)", IMAGE, "for 64 output channels write conv(64, 3)"),
        ('conv(8, 3, padding_mode="reflect")', IMAGE, 'pad(..., mode="reflect")'),
        ("nn.Upsample(4)", IMAGE, "a factor, not a size"),
        ("nn.Sigmiod()", IMAGE, "did you mean sigmoid?"),
        ("flatten(1)", IMAGE, "write flatten()"),
        ("upsample(size=16)", IMAGE, "resize(height, width)"),
        ("mean(2, 3)", IMAGE, "mean((2, 3))"),
        ("x.size(0)", IMAGE, "x.shape[0]"),
        ("np.var(x, 1)", IMAGE, "correction=0"),
        ("linear(B)", TOKENS, "leave the size out"),
        ("nn.TransformerEncoderLayer(16, 4)", TOKENS, "post_norm=True"),
        ("BatchNormalization()", IMAGE, "1 minus Keras's"),
        ("attention(x, x, x)", TOKENS, "cross_attention"),
        ("attention(2, tgt_mask=mask)", MASKED, "causal=True"),
        ("transformer_block(2, src_mask=mask)", MASKED, "the opposite of nn.MultiheadAttention's"),
        ("lstm(2, attn_mask=mask)", MASKED, "takes only mask="),
        ("o, (h, c) = lstm(8)", TOKENS, "return_state=True"),
        ("lstm(2, src_key_padding_mask=mask)", MASKED, "opposite"),
        ("lstm(2, zzz=mask)", MASKED, "takes mask, h0, c0, hidden"),
        ("cls_token(); transformer_block(2, mask=mask)", MASKED, "pad(mask, 1, 0, value=1)"),
        ("for _ in range(5): conv(8, 3)", IMAGE, "fewer layers or passes"),
        ("relu()", ("B", 0), "? in a flag"),
        ("configs/net.hndl", IMAGE, "resolve_file"),
    ],
)
def test_the_remedy_says(source, shape, text):
    (diagnostic,) = analyze(source, shape).diagnostics
    assert text in " ".join(diagnostic.remedies)


@pytest.mark.parametrize(
    "source",
    [
        "conv(3, 7)",
        "conv(3, kernel_size=6)",
        "conv(3, 8, stride=8)",
        "conv(4, 6)",
        "reshape(-1, 64)",
        "reshape(1, 192)",
    ],
)
def test_what_is_probably_meant_gets_no_warning(source):
    assert analyze(source, IMAGE).diagnostics == ()


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        (("B", 1, 8, 8, 3), "end with reshape(1, 8, 8, 3)"),
        (("B", 8, 8), "list all 4 axes"),
        (("B", "w"), "? in a flag"),
    ],
)
def test_an_output_shape_that_cannot_be_met(wanted, text):
    assert text in str(refusal("relu()", IMAGE, wanted))


def test_a_broken_operator_file_affects_only_its_own_calls(tmp_path, monkeypatch):
    (tmp_path / "unfinished.py").write_text("import no_such_package")
    monkeypatch.setattr(hndl.operators, "__path__", [*hndl.operators.__path__, str(tmp_path)])
    aliases = registry._builtin_aliases() | {"unfinished"}
    monkeypatch.setattr(registry, "_builtin_aliases", lambda: aliases)
    assert "did you mean relu?" in str(refusal("rleu()"))
    error = refusal("relu()\nunfinished()")
    assert (error.code, error.line) == ("E_REGISTRY", 2) and "no_such_package" in error.message


def test_the_layers_said_to_equal_softmin_do():
    (error,) = analyze("softmin()", TOKENS).diagnostics
    model, x = network(error.help.removeprefix("it equals ").replace(", then", ";"), TOKENS), torch.randn(2, 5, 16)
    torch.testing.assert_close(model(x), torch.nn.functional.softmin(x, -1))
