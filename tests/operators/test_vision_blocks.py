"""resblock, patch_embed and spatial_attention."""

import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hndl import analyze, resolve
from hndl.torch import network
from tests.operators.spatial_support import assert_same, noise, planned_shape, precision, refusal, shaken

IMAGE = ("B", 3, 32, 32)
RESNET = """
conv(64, 7, stride=2, padding=3, bias=False); batch_norm(); relu()
max_pool(3, stride=2, padding=1)
for width, step, depth in {stages}:
    resblock(width, stride=step, kind={kind!r})
    for _ in range(depth - 1):
        resblock(width, kind={kind!r})
global_avg_pool()
linear()
"""


def copy_in_order(source, target):
    target.load_state_dict(dict(zip(target.state_dict(), source.state_dict().values(), strict=True)))


@pytest.mark.parametrize(
    "name, kind, width, depths",
    [("resnet18", "basic", 64, (2, 2, 2, 2)), ("resnet50", "bottleneck", 256, (3, 4, 6, 3))],
)
def test_resnets_agree_with_torchvision(name, kind, width, depths, device):
    with torch.device("meta"):
        theirs = getattr(pytest.importorskip("torchvision.models"), name)()
    stages = tuple((width * 2**index, 2 if index else 1, depth) for index, depth in enumerate(depths))
    source = RESNET.format(stages=stages, kind=kind)
    model = network(source, ("B", 3, "H", "W"), ("B", 1000), device=device)
    copy_in_order(model, theirs.to_empty(device=device))
    x = torch.randn(2, 3, 37, 40, device=device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False, deterministic=True):
        assert_same(model, theirs, x)
    with torch.no_grad():
        torch.testing.assert_close(model.eval()(x), theirs.eval()(x))


@pytest.mark.parametrize("activation, theirs", [("relu", nn.ReLU), ("silu", nn.SiLU), ("gelu", nn.GELU)])
@pytest.mark.parametrize("kind", ["basic", "bottleneck"])
def test_resblock_with_group_norm_agrees_with_torchvision(kind, activation, theirs, device):
    resnet = pytest.importorskip("torchvision.models.resnet")
    cls, planes = (resnet.BasicBlock, 16) if kind == "basic" else (resnet.Bottleneck, 4)
    shortcut = nn.Sequential(nn.Conv2d(6, 16, 1, 3, bias=False), nn.GroupNorm(2, 16))
    block = cls(6, planes, 3, shortcut, norm_layer=lambda channels: nn.GroupNorm(2, channels))
    block.relu = theirs()
    source = f'resblock(16, stride=3, norm="group_norm", groups=2, kind={kind!r}, activation={activation!r})'
    model, x = shaken(source, ("B", 6, "H", "W"), device), noise((2, 6, 7, 9), device)
    copy_in_order(model, block.to(device, precision(device)))
    assert_same(model, block, x)
    assert planned_shape(source, x.shape, (2, 3)) == block(x).shape


@pytest.mark.parametrize(
    "source, names",
    [
        ("resblock(3)", "conv1.weight norm1.weight norm1.bias conv2.weight norm2.weight norm2.bias"),
        (
            'resblock(4, kind="bottleneck", norm="none")',
            "conv1.weight conv1.bias conv2.weight conv2.bias conv3.weight conv3.bias shortcut.0.weight shortcut.0.bias",
        ),
        ("patch_embed(4, 8)", "proj.weight proj.bias"),
        ("spatial_attention(3)", "gamma f_proj.weight g_proj.weight h_proj.weight"),
    ],
)
def test_parameter_names(source, names):
    assert [name for name, _ in network(source, IMAGE)[0].named_parameters()] == names.split()


def test_a_resblock_argument_that_does_nothing_is_pointed_out():
    for more, text in (("groups=4", "never grouped"), ("bottleneck_ratio=2", "does nothing in a basic block")):
        analysis = analyze(f"resblock(16, {more})", IMAGE)
        assert analysis.plan and text in analysis.diagnostics[0].message
        assert not analyze(f'resblock(32, {more}, norm="group_norm", kind="bottleneck")', IMAGE).diagnostics
    assert not analyze("resblock(16, groups=1, bottleneck_ratio=1)", IMAGE).diagnostics  # as torchvision's BasicBlock


def test_resblock_is_inferred_backwards():
    plan = resolve("linear()\nreshape(4)\nresblock()", ("B", 2), ("B", 8, 5, 7))
    assert plan.nodes[0].args["out_features"] == 4 * 5 * 7 and plan.nodes[2].args["out_channels"] == 8


def test_patch_embed_maps_each_patch_in_reading_order(device):
    model = shaken("patch_embed(5, (2, 3))", ("B", 3, "H", "W"), device)
    proj = model[0].proj

    def theirs(x):
        return F.linear(F.unfold(x, (2, 3), stride=(2, 3)).mT, proj.weight.flatten(1), proj.bias)

    assert_same(model, theirs, noise((2, 3, 4, 9), device), parameters=[list(model.parameters())] * 2)
    for free in ((), (2,), (2, 3)):
        assert planned_shape("patch_embed(5, (2, 3))", (2, 3, 4, 9), free) == (2, 6, 5)
        assert planned_shape("patch_embed(5, (2, 3))", (2, 3, 5, 9), free) is None


def test_patch_embed_infers_a_side_only_when_one_size_fits():
    plan = resolve("linear()\nreshape(3, 8)\npatch_embed(patch_size=4)", ("B", 2), ("B", 6, 5))
    assert plan.nodes[-1].input_shapes["x"] == ("B", 3, 8, 12) and plan.nodes[-1].args["dim"] == 5
    source = "linear()\nreshape(3)\npatch_embed(5, 4)"
    assert resolve(source, ("B", 2), ("B", 1, 5)).nodes[-1].input_shapes["x"] == ("B", 3, 4, 4)
    assert refusal(source, ("B", 2), ("B", 4, 5)).code == "E_AMBIGUOUS"
    assert "7 tokens" in str(refusal("linear()\nreshape(3, 8)\npatch_embed(5, 4)", ("B", 2), ("B", 7, 5)))


def test_spatial_attention_follows_the_paper(device):
    x = noise((2, 8, 3, 5), device)
    assert torch.equal(network("spatial_attention(4)", ("B", 8, 3, 5), device=device)(x.float()), x.float())
    model = shaken("spatial_attention(4)", ("B", 8, "H", "W"), device)
    layer = model[0]

    def theirs(x):
        f, g, h = (proj(x).flatten(2) for proj in (layer.f_proj, layer.g_proj, layer.h_proj))
        beta = torch.einsum("bci,bcj->bji", f, g).softmax(2)
        return layer.gamma * torch.einsum("bji,bci->bcj", beta, h).reshape(x.shape) + x

    assert_same(model, theirs, x, parameters=[list(model.parameters())] * 2)
    assert model.plan.profile(H=3, W=5).macs == 15 * 8 * (2 + 2 + 8) + 15 * 15 * (2 + 8)


@pytest.mark.parametrize(
    "source, pattern",
    [
        ("patch_embed(8, 5)", r"height 32 .* patches of 5.*\[B, 3, 30, 30\]"),
        ("spatial_attention()", r"reduction=8, which does not divide its 3 channels.*reduction=3"),
        ('resblock(12, norm="group_norm")', r"groups=8, which does not divide its 12 output channels.*groups=6"),
        ('resblock(16, norm="group_norm", kind="bottleneck")', r"the 4 channels of its bottleneck.*groups=4"),
        ('resblock(10, kind="bottleneck")', r"bottleneck_ratio=4, which does not divide .*bottleneck_ratio=2"),
        ('resblock(8, stride=32, norm="group_norm")', r"always gives zero.*fewer groups"),
    ],
)
def test_refusals(source, pattern):
    error = refusal(source, IMAGE)
    assert error.code == "E_CONSTRAINT" and re.search(pattern, str(error), re.DOTALL), error
