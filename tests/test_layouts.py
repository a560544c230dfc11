"""An axis that is read as something else gets one warning, and ordinary networks get none."""

import pytest

from hndl import analyze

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
