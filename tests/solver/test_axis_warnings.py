"""An axis that is read as something else gets one warning, and ordinary networks get none."""

import pytest
import torch

from hndl import analyze
from hndl.torch import network

TEXT = {"input_shape": ("B", 20), "input_dtype": "int64"}
IMAGE = {"input_shape": ("B", 3, 16, 16)}
WORDS = "embedding(99, 16); "


@pytest.mark.parametrize(
    ("source", "contract", "culprit"),
    [
        (WORDS + "conv1d(8, 3); batch_norm()", TEXT, "conv1d"),
        (WORDS + "deconv1d(8, 3)", TEXT, "deconv1d"),
        (WORDS + "linear(32); relu(); batch_norm()", TEXT, "batch_norm"),
        (WORDS + "dropout(); max_pool1d(2)", TEXT, "max_pool1d"),
        (WORDS + "h = cls_token(); add(h, linear(16)); group_norm(1)", TEXT, "group_norm"),
        (WORDS + "transpose(1, 2); relu(); transpose(1, 2); batch_norm()", TEXT, "batch_norm"),
        ("lstm(8); batch_norm()", {"input_shape": ("B", 10, 8)}, "batch_norm"),
        ("patch_embed(8, 4); instance_norm()", IMAGE, "instance_norm"),
        ("conv(8, 3); relu(); layer_norm(); feed_forward(4)", IMAGE, "layer_norm"),
        ("conv(8, 3); batch_norm(); rms_norm()", IMAGE, "rms_norm"),
    ],
)
def test_a_misread_axis(source, contract, culprit):
    analysis = analyze(source, **contract)
    [warning] = analysis.diagnostics
    assert warning.severity == "warning" and warning.message.startswith(culprit) and warning.fixes
    for fix in warning.fixes:
        assert not any(d.message.startswith(culprit) for d in analyze(fix.apply(source), **contract).diagnostics)


@pytest.mark.parametrize(
    ("source", "contract"),
    [
        (WORDS + "transpose(1, 2); conv1d(8, 3); batch_norm(); max_pool1d(2)", TEXT),
        (WORDS + "permute(2, 1); batch_norm()", TEXT),
        (WORDS + "conv1d(8, 3, channels_last=True); layer_norm()", TEXT),
        (WORDS + "conv1d(20, 1, channels_last=False); batch_norm()", TEXT),
        (WORDS + "batch_norm(num_features=20)", TEXT),
        (WORDS + "pool_tokens(); batch_norm()", TEXT),
        ("linear(8); batch_norm(); conv1d(4, 3)", {"input_shape": ("B", 6, 40)}),
        ("conv(8, 3); layer_norm(axis=1)", IMAGE),
        ("conv(8, 3); layer_norm(axis=-1)", IMAGE),
        ("conv(8, 3); permute(2, 3, 1); layer_norm(); feed_forward(4)", IMAGE),
    ],
)
def test_an_axis_that_is_meant(source, contract):
    assert analyze(source, **contract).diagnostics == ()


TOKENS = {"x": ("B", "T", 4), "mask": ("B", "T")}


def direction_warnings(source):
    analysis = analyze(source, TOKENS, input_dtype={"mask": "bool"})
    assert analysis.plan, analysis.errors
    return [diagnostic for diagnostic in analysis.diagnostics if "bidirectional" in diagnostic.message]


@pytest.mark.parametrize("between", ["", "dropout(0.1); layer_norm(); linear(7); relu(); "])
@pytest.mark.parametrize(("end", "half"), [("last", "backward"), ("first", "forward")])
@pytest.mark.parametrize("layer", ["lstm", "gru"])
def test_one_end_of_a_bidirectional_layer(layer, end, half, between):
    (warning,) = direction_warnings(f'{layer}(x, 5, bidirectional=True, mask=mask)\n{between}pool_tokens("{end}")')
    assert (warning.line, warning.fixes) == (2, ()) and f"the {half} half" in warning.message


@pytest.mark.parametrize(
    "rest", ['pool_tokens("mean")', 'attention(2); pool_tokens("last")', 'gru(3); pool_tokens("last")']
)
def test_what_reads_all_tokens_may_follow_a_bidirectional_layer(rest):
    assert direction_warnings(f"lstm(x, 5, bidirectional=True, mask=mask); {rest}") == []


def test_the_remedy_gives_pytorchs_final_states():
    layer = "lstm(x, 5, bidirectional=True, mask=mask)\n"
    (warning,) = direction_warnings(layer + 'pool_tokens("last", mask=mask)')
    model = network(layer + warning.help.split("with: ")[1].split("; or")[0], TOKENS, input_dtype={"mask": "bool"})
    x, lengths = torch.randn(2, 6, 4), torch.tensor([6, 3])
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True)
    _, (final, _) = torch.nn.LSTM.forward(model["n0"], packed)
    torch.testing.assert_close(model(x, torch.arange(6) < lengths[:, None]), torch.cat([*final], dim=1))
