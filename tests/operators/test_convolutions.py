import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hndl import Registry, analyze, resolve
from hndl.torch import network
from tests.operators.spatial_support import (
    assert_inferred_backwards,
    assert_same,
    call,
    noise,
    planned_shape,
    refusal,
    shaken,
)

IMAGE = ("B", 3, 32, 32)
FAMILY = {
    "conv": (nn.Conv2d, 2),
    "conv1d": (nn.Conv1d, 1),
    "conv3d": (nn.Conv3d, 3),
    "deconv": (nn.ConvTranspose2d, 2),
    "deconv1d": (nn.ConvTranspose1d, 1),
}


def random_case(rng, alias):
    count = FAMILY[alias][1]

    def pick(*choices):
        return rng.choice(choices) if count == 1 or rng.random() < 0.3 else tuple(rng.choices(choices, k=count))

    args = {
        "out_channels": rng.choice([2, 4, 4, 6]),
        "kernel_size": pick(1, 2, 3, 4),
        "stride": pick(1, 1, 2, 3),
        "padding": pick(0, 0, 1, 3),
        "dilation": pick(1, 1, 2),
        "groups": rng.choice([1, 1, 2, 2, 4]),
        "bias": rng.random() < 0.7,
    }
    if alias.startswith("deconv"):
        args["output_padding"] = pick(0, 0, 0, 1, 2)
    elif rng.random() < 0.3:
        args |= {"padding": rng.choice(["same", "same", "valid"]), "stride": rng.choice([1, 1, 1, 2])}
    return args, (2, 4, *(rng.randint(1, 7) for _ in range(count)))


@pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore::hndl.HNDLWarning")
@pytest.mark.parametrize("alias", FAMILY)
def test_random_arguments_agree_with_pytorch(alias, device):
    """The same calls are refused, and the others have the same shapes, outputs and gradients."""
    rng, accepted = random.Random(alias), 0
    for _ in range(50):
        args, shape = random_case(rng, alias)
        source, x = call(alias, **args), noise(shape, device)
        try:
            theirs = FAMILY[alias][0](4, **args, dtype=x.dtype)
            expected = tuple(theirs(x.cpu()).shape)
        except (ValueError, RuntimeError):
            expected = None
        expected = expected if expected and all(expected) else None
        assert planned_shape(source, shape, ()) == expected, (source, shape)
        assert planned_shape(source, shape, range(2, len(shape))) == expected, (source, shape)
        if expected:
            accepted += 1
            model = shaken(source, ("B", *shape[1:]), device)
            theirs.to(device).load_state_dict(model[0].state_dict())
            assert_same(model, theirs, x)
            torch.testing.assert_close(Registry.builtins()[alias].reference(model[0])(x), theirs(x))
            assert_inferred_backwards(source, shape, expected)
    assert 10 <= accepted < 50


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("alias", ["conv1d", "deconv1d"])
@pytest.mark.parametrize("kernel, stride, dilation", [(3, 1, 1), (4, 2, 1), (3, 2, 3), (2, 5, 1), (1, 3, 2)])
def test_causal_outputs_never_see_ahead(alias, kernel, stride, dilation, channels_last, device):
    args = {"kernel_size": kernel, "stride": stride, "dilation": dilation, "channels_last": channels_last}
    source, time = call(alias, out_channels=3, causal=True, **args), 1 if channels_last else 2
    model = shaken(source, ("B", "T", 2) if channels_last else ("B", 2, "T"), device)
    x = noise((2, 2, 7), device)
    weight, bias = model[0].weight, model[0].bias
    if alias == "conv1d":
        expected = F.conv1d(F.pad(x, (dilation * (kernel - 1), 0)), weight, bias, stride, 0, dilation)
    else:
        longer = F.conv_transpose1d(F.pad(x, (0, 1)), weight, bias, stride, dilation=dilation)
        expected = longer[..., : 7 * stride]
    given = x.movedim(2, time)
    torch.testing.assert_close(model(given).movedim(time, 2), expected)
    assert planned_shape(source, given.shape, [time]) == expected.movedim(2, time).shape
    for length in range(1, 7):
        start = model(given.narrow(time, 0, length)).movedim(time, 2)
        torch.testing.assert_close(start, expected[..., : start.shape[2]])


@pytest.mark.parametrize("alias", FAMILY)
def test_spectral_norm_gives_a_largest_singular_value_of_one(alias, device):
    shape = (2, 3, *[5] * FAMILY[alias][1])
    model = network(f"{alias}(4, 3, spectral_norm=True)", input_shape=("B", *shape[1:]), device=device)
    for _ in range(100):
        model(torch.randn(shape, device=device))
    weight = model[0].weight.transpose(0, 1) if alias.startswith("deconv") else model[0].weight
    assert torch.linalg.matrix_norm(weight.flatten(1).cpu(), 2).item() == pytest.approx(1, abs=0.02)
    assert model.plan.profile().parameters == weight.numel() + 4


@pytest.mark.parametrize(
    "source, output_shape, channels",
    [
        ('conv(kernel_size=3, groups="depthwise")', None, 3),
        ('conv(kernel_size=3, groups="depthwise")', ("B", 6, 30, 30), 6),
        ('deconv(policy="up2", groups="depthwise")', None, 3),
        ('conv(9, 3, groups="depthwise")', None, 9),
    ],
)
def test_depthwise_has_a_group_for_each_input_channel(source, output_shape, channels):
    layer = network(source, input_shape=IMAGE, output_shape=output_shape)[0]
    assert (layer.groups, layer.out_channels) == (3, channels)


@pytest.mark.parametrize(
    "source, expected",
    [
        ('conv(4, policy="same3")', ("B", 4, "H", "W")),
        ('conv(4, 4, padding="same", dilation=3)', ("B", 4, "H", "W")),
        ('conv(4, policy="down2")', ("B", 4, "H//2", "W//2")),
        ('deconv(4, policy="up2")', ("B", 4, "2*H", "2*W")),
    ],
)
def test_free_sizes_need_no_probing(source, expected):
    plan = resolve(source, ("B", 3, "H", "W"))
    assert plan.output_shape == expected and not plan.nodes[0].probed


def test_channels_are_inferred_in_either_layout():
    plan = resolve("linear()\nconv1d(kernel_size=1, in_channels=5, channels_last=True)", ("B", "T", 2), ("B", "T", 7))
    assert (plan.nodes[0].args["out_features"], plan.nodes[1].args["out_channels"]) == (5, 7)


@pytest.mark.parametrize(
    "source, shape, code, words",
    [
        ("conv(8, 3, groups=2)", IMAGE, "E_CONSTRAINT", ["groups=2", "3 input channels", "groups=1"]),
        ("conv(8, 3, groups=3)", IMAGE, "E_CONSTRAINT", ["groups=3", "8 output channels"]),
        ('conv(8, 3, groups="depthwise")', IMAGE, "E_CONSTRAINT", ["a multiple of 3"]),
        ('conv(8, 5, stride=2, padding="same")', IMAGE, "E_ARGUMENT", ["write padding=2"]),
        ("deconv(8, 3, stride=2, output_padding=2)", IMAGE, "E_ARGUMENT", ["output_padding", "at most 1"]),
        ("deconv(8, 1, padding=3)", ("B", 3, 2, 2), "E_CONSTRAINT", ["cuts 3 from each side", "only 2"]),
        ("conv1d(8, 3, causal=True, padding=1)", ("B", 3, 9), "E_ARGUMENT", ["padding", "causal"]),
        ('deconv1d(8, policy="up2", causal=True)', ("B", 3, 9), "E_ARGUMENT", ["padding", "causal"]),
        ('conv(8, policy="same3", stride=2)', IMAGE, "E_POLICY_CONFLICT", ["stride"]),
        ("conv(8, 3)", ("B", 28, 28), "E_CONSTRAINT", ["use conv1d", "reshape(1, 28, 28)"]),
        ("conv(8, 3)", ("B", 1, 4, 9, 9), "E_CONSTRAINT", ["use conv3d"]),
        ("conv1d(8, 3)", IMAGE, "E_CONSTRAINT", ["3 axes", "use conv"]),
        ("conv1d(8, 3)", ("B", "T", 16), "E_CONSTRAINT", ["free axis T", "channels_last=True"]),
        ("conv(8, 5)", ("B", 32, 32, 3), "E_CONSTRAINT", ["permute(3, 1, 2)"]),
        ("Conv2DTranspose(8, 3)", IMAGE, "E_OPERATOR", ["called deconv"]),
        ("conv(filters=8, kernel_size=3, strides=2)", IMAGE, "E_ARGUMENT", ["called out_channels", "called stride"]),
    ],
)
def test_refusals(source, shape, code, words):
    error = refusal(source, shape)
    assert error.code == code and all(word in str(error) for word in words), error


def test_a_kernel_that_does_not_fit_is_traced():
    assert str(refusal("max_pool(16)\nconv(8, 5)", IMAGE)).splitlines()[:6] == [
        "E_CONSTRAINT: conv has a window of 5, but the height of [B, 3, 2, 2] is only 2",
        "  2 | conv(8, 5)",
        "    | ^^^^^^^^^^",
        "  note: the height goes 32 (input x) → 2 (max_pool, line 1)",
        "  help: shrink less before this, with fewer layers or passes or with padding, or start from a larger input",
        "  help: give conv padding=2",
    ]


@pytest.mark.parametrize(
    "source, mended",
    [
        ("add(x, conv(3, 3))", "add(x, conv(3, 3, padding=1))"),
        ("add(x, conv(3, 2))", 'add(x, conv(3, 2, padding="same"))'),
        ("conv(8, 5)\nadd(x, conv(3, 3))", "conv(8, 5, padding=2)\nadd(x, conv(3, 3, padding=1))"),
        (
            "max_pool(2)\nadd(x, deconv(3, 3, stride=2, padding=1))",
            "max_pool(2)\nadd(x, deconv(3, 3, stride=2, padding=1, output_padding=1))",
        ),
        ("max_pool(2)\nadd(x, deconv(3, 4, stride=2))", "max_pool(2)\nadd(x, deconv(3, 4, stride=2, padding=1))"),
    ],
)
def test_a_broken_join_is_mended_at_the_convolution(source, mended):
    (problem,) = analyze(source, input_shape=IMAGE).diagnostics
    assert problem.fixes[0].apply(source) == mended


def test_repr_shows_what_pytorch_would_leave_out():
    layer = network("conv1d(4, 3, causal=True, channels_last=True)", input_shape=("B", "T", 2))[0]
    assert repr(layer).endswith("margins=(2, 0), channels_last=True)")
