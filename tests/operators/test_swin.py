"""shifted_window_attention and patch_merging, against torchvision's Swin Transformer."""

import random

import pytest
import torch
from torchvision.models import swin_transformer as swin

from hndl import HNDLWarning, resolve
from tests.operators.spatial_support import assert_same, call, noise, precision, refusal, shaken

FREE = ("B", "H", "W", 6)
SWIN = """
def block(h, heads, shift):
    h = add(h, shifted_window_attention(layer_norm(h), heads, 3, shift_size=shift))
    return add(h, feed_forward(layer_norm(h), 16 * heads))

conv(8, 4, stride=4); permute(2, 3, 1); layer_norm()
block(2, 0); block(2, 1); patch_merging()
block(4, 0); block(4, 1); layer_norm()
permute(3, 1, 2); global_avg_pool(); linear(5)
"""


def assert_same_layer(model, twin, x):
    """The parameters are matched by name."""
    ours = dict(model["n0"].named_parameters())
    twin = twin.to(x.device, x.dtype)
    assert twin.load_state_dict(ours, strict=False).missing_keys in ([], ["relative_position_index"])
    assert_same(model, twin, x, parameters=[list(ours.values()), [twin.get_parameter(name) for name in ours]])


@pytest.mark.parametrize("seed", range(30))
def test_attention_matches_torchvision_at_any_size(seed, device):
    rng = random.Random(seed)
    window = [rng.randint(1, 4), rng.randint(1, 4)]
    shift = [rng.randrange(size) for size in window]
    heads = rng.choice([1, 2, 3])
    bias = rng.random() < 0.7
    source = call("shifted_window_attention", heads=heads, window_size=window, shift_size=shift, qkv_bias=bias)
    model = shaken(source, FREE, device)
    twin = swin.ShiftedWindowAttention(6, window, shift, heads, qkv_bias=bias)
    for size in (window, [2 * side for side in window], [rng.randint(1, 9), rng.randint(1, 9)]):
        # Scores that are this far apart tell a penalty of 100 from an infinite one.
        assert_same_layer(model, twin, rng.choice([1, 10]) * noise((2, *size, 6), device))


def test_attention_dropout_acts_in_training_only():
    model = shaken("shifted_window_attention(2, 2, attention_dropout=0.5)", FREE, "cpu")
    x = noise((2, 4, 4, 6), "cpu")
    assert not torch.equal(model(x), model(x))
    assert torch.equal(model.eval()(x), model(x))


@pytest.mark.parametrize("size", [(1, 1), (4, 6), (5, 2), (3, 7)])
def test_patch_merging_matches_torchvision(size, device):
    assert_same_layer(shaken("patch_merging()", FREE, device), swin.PatchMerging(6), noise((2, *size, 6), device))


def test_a_config_says_torchvisions_whole_model(device):
    model = shaken(SWIN, ("B", 3, "H", "W"), device)
    twin = swin.SwinTransformer([4, 4], 8, [2, 2], [2, 4], [3, 3], stochastic_depth_prob=0, num_classes=5)
    twin.to(device, precision(device))
    with torch.no_grad():
        for theirs, ours in zip(twin.parameters(), model.parameters(), strict=True):
            theirs.copy_(ours)
    for size in ((24, 24), (29, 44)):
        assert_same(model, twin, noise((2, 3, *size), device))


def test_sizes_are_inferred_backwards():
    source = "conv(kernel_size=1)\npermute(2, 3, 1)\nshifted_window_attention(2, 3)\npatch_merging()"
    plan = resolve(source, ("B", 3, 5, 4), ("B", 3, 2, 16))
    assert plan.nodes[0].args["out_channels"] == 8
    assert resolve("patch_merging()", FREE).conditions == ()


@pytest.mark.parametrize(
    ("source", "shape", "code", "text"),
    [
        ("shifted_window_attention(4, 3)", FREE, "E_CONSTRAINT", "use 3 heads"),
        ("shifted_window_attention(2, 4, shift_size=4)", FREE, "E_ARGUMENT", "shift_size=2"),
        ("shifted_window_attention(2, 4)", ("B", 16, 6), "E_CONSTRAINT", "reshape(height, width, channels)"),
        ("patch_merging()", ("B", 2, 4, 4, 6), "E_CONSTRAINT", "[B, H, W, C]"),
    ],
)
def test_refusals(source, shape, code, text):
    error = refusal(source, shape)
    assert error.code == code and text in str(error)


@pytest.mark.parametrize("layer", ["shifted_window_attention(2, 4)", "patch_merging()"])
def test_an_image_with_its_channels_first_gets_a_warning(layer):
    with pytest.warns(HNDLWarning, match=r"permute\(2, 3, 1\)"):
        resolve(f"conv(8, 1)\n{layer}", ("B", 3, 8, 8))
