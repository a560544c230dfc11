"""Receptive fields and strides, against the footprint of the gradient in the input."""

import pickle
import random

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F

from hndl import gallery, resolve
from hndl.torch import build, trace
from hndl.torch.describe import describe


def footprint(module, shape, axis, place, dim=None):
    """The first and last pixel on the input's `axis` that the output's units at one place along `dim` depend on."""
    torch.manual_seed(0)
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    y = module(x)
    if place is not None:
        y = y.select(dim or axis, place)
    (y * torch.rand_like(y)).sum().backward()
    touched = x.grad.movedim(axis, 0).flatten(1).ne(0).any(1).nonzero()
    return (int(touched.min()), int(touched.max())) if len(touched) else None


def measured(module, shape, axis):
    """The widest footprint among the output's middle places, or `None` if one touches the edge."""
    size = module(torch.zeros(shape, dtype=torch.float64)).shape[axis]
    spans = [footprint(module, shape, axis, place) for place in range(max(size // 2 - 6, 0), min(size // 2 + 6, size))]
    spans = list(filter(None, spans))
    if not spans or any(first == 0 or last == shape[axis] - 1 for first, last in spans):
        return None
    return max(last - first + 1 for first, last in spans)


def last_row(source, shape):
    plan = resolve(source, ("B", *shape[1:]))
    model = build(plan, "cpu", initialization_seed=0).double().eval()
    return plan.profile().rows[-1], model


def random_layer(rng, suffix):
    kernel = rng.randint(1, 4)
    stride = rng.randint(1, 2)
    dilation = rng.randint(1, 3)
    same = f"conv{suffix}(4, 3, padding={dilation}, dilation={dilation})"
    layers = [
        f"conv{suffix}(4, {kernel}, stride={stride}, padding={rng.randint(0, 2)}, dilation={dilation})",
        f"deconv{suffix}(4, kernel_size={kernel + 1}, stride={stride}, padding={rng.randint(0, 1)})",
        f"avg_pool{suffix}({kernel + 1}, stride={stride})",
        f"upsample{suffix}(2)",
        f'upsample{suffix}(2, mode="{"linear" if suffix else rng.choice(["bilinear", "bicubic"])}")',
        f"h = conv{suffix}(4, 1); {same}; tanh(); b = {same}; h + b",
        f"h = conv{suffix}(4, 1); b = {same}; concat(h, b)",
        "batch_norm()",
    ]
    if not suffix:
        layers += ["conv(8, 1); pixel_shuffle(2)", "conv(4, (1, 3), stride=(1, 2))"]
    return rng.choice(layers)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_network_has_the_field_of_its_gradient(seed):
    rng = random.Random(seed)
    suffix, shape = ("1d", (1, 2, 384)) if seed % 2 else ("", (1, 2, 24, 128))
    layers = [f"conv{suffix}(4, 3, padding=1)"]
    while len(layers) < 5:
        longer = [*layers, random_layer(rng, suffix)]
        try:
            output_shape = resolve("\n".join(longer), ("B", *shape[1:])).output_shape
        except ValueError:  # the map has become too small
            continue
        if shape[-1] // 5 <= output_shape[-1] <= 4 * shape[-1]:
            layers = longer
    row, model = last_row("\n".join(layers), shape)
    assert row.receptive_field[-1] == measured(model, shape, -1), layers

    middle = model.plan.output_shape[-1] // 2
    here, _ = footprint(model, shape, -1, middle - 8)
    further, _ = footprint(model, shape, -1, middle + 8)
    assert row.stride[-1] == (further - here) / 16, layers
    assert trace(model, shape).profile().rows[-1].sees == row.sees


@pytest.mark.parametrize(
    ("source", "shape", "stride"),
    [
        ("resblock(8, stride=2); resblock(8)", (1, 3, 64, 64), (2, 2)),
        ("conv(4, 3); pixel_unshuffle(2); conv(4, 3)", (1, 3, 50, 50), (2, 2)),
        ("conv(4, 3); pixel_unshuffle(2); conv(8, 1); pixel_shuffle(2)", (1, 3, 50, 50), (1, 1)),
        ("conv3d(2, (1, 3, 2), stride=(1, 2, 1)); avg_pool3d(2)", (1, 1, 32, 60, 32), (2, 4, 2)),
        ('conv(2, 3); resize(45, 45, mode="bilinear"); conv(2, 3)', (1, 1, 32, 32), (2 / 3, 2 / 3)),
        ("conv(2, 3); adaptive_avg_pool(20)", (1, 1, 52, 52), (2.5, 2.5)),
        ("deconv(2, kernel_size=3, stride=2, dilation=3); conv(2, 2)", (1, 1, 32, 32), (0.5, 0.5)),
        ("h = conv(2, 3); flip(h[:, :, ::2, 1::3], (2,)); conv(2, 3)", (1, 1, 64, 64), (2, 3)),
    ],
)
def test_layers_of_every_kind(source, shape, stride):
    row, model = last_row(source, shape)
    assert row.receptive_field == tuple(measured(model, shape, axis) for axis in range(2, len(shape)))
    assert row.stride == pytest.approx(stride)


@pytest.mark.parametrize(
    ("source", "stride"),
    [
        ("conv(4, 3, padding=1); global_avg_pool()", None),
        ("conv(4, 3); flatten(); linear(3)", None),
        ("conv(4, 3); group_norm(2)", (1, 1)),
        ("h = conv(4, 2, stride=2); g = adaptive_avg_pool(h, 1); h * sigmoid(conv(g, 4, 1))", (2, 2)),
        ("patch_embed(8, 4); transformer_block(2)", (4, 4)),
        ("conv(8, 2, stride=2); spatial_attention()", (2, 2)),
        ("patch_embed(8, 4); mamba2(heads=2, head_dim=8, d_state=4, chunk_size=4)", (4, 4)),
        ("patch_embed(8, 4); lstm(4)", (4, 4)),
    ],
)
def test_what_mixes_all_places_sees_the_whole_input(source, stride):
    shape = (1, 3, 16, 24)
    row, model = last_row(source, shape)
    assert (row.receptive_field, row.stride) == ((16, 24), stride)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.2, generator=torch.Generator().manual_seed(0))  # a gate may start at 0
    place = -1 if stride else None
    assert footprint(model, shape, 2, place, dim=1 if "patch" in source else 2) == (0, 15)
    assert trace(model, shape).profile().rows[-1].receptive_field == (16, 24)


def test_a_pool_over_a_crop_sees_only_that():
    row, model = last_row("h = conv(2, 3); global_avg_pool(h[:, :, 4:8, 2:12])", (1, 1, 32, 32))
    assert [footprint(model, (1, 1, 32, 32), axis, None) for axis in (2, 3)] == [(4, 9), (2, 13)]
    assert row.receptive_field == (6, 12)


class SpaceToDepth(nn.Module):
    """Channels last, with patches cut and put back by reshaping."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(12, 12)
        self.conv = nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, x):
        batch, height, width, _ = x.shape
        patches = x.view(batch, height // 2, 2, width // 2, 2, 3).transpose(2, 3).reshape(batch, -1, 12)
        y = self.mix(patches).view(batch, height // 2, width // 2, 2, 2, 3).transpose(2, 3).reshape(x.shape)
        return self.conv(y.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def test_the_spatial_axes_are_those_that_a_window_slides_along():
    module = SpaceToDepth().double()
    profile = trace(module, ("B", 40, 40, 3)).profile()
    assert profile["conv"].receptive_field == (measured(module, (1, 40, 40, 3), 1),) * 2 == (4, 4)
    assert (profile["mix"].receptive_field, profile["mix"].stride, profile["conv"].stride) == ((2, 2), (2, 2), (1, 1))

    text = resolve("embedding(50, 8); transpose(1, 2); conv1d(4, 5, stride=2)", ("B", 40), input_dtype="int64")
    assert (text.profile().rows[-1].receptive_field, text.profile().rows[-1].stride) == ((5,), (2,))


def test_resnet_18_has_its_published_field_however_it_is_written():
    with torch.device("meta"):
        module = torchvision.models.resnet18()
    trunk = nn.Sequential(*list(module.children())[:-2])
    rows = [
        trace(module, ("B", 3, 224, 224)).profile()["layer4.1.bn2"],
        trace(module.eval(), ("B", 3, 32, 32)).profile(B=4)["layer4.1.bn2"],
        resolve(gallery.source("resnet18")).profile(B=3).rows[-3],
        resolve("trunk()", ("B", 3, 224, 224), constants={"trunk": trunk}).profile().rows[0],
    ]
    assert [(row.receptive_field, row.stride) for row in rows] == [((435, 435), (32, 32))] * 4


def test_the_layers_inside_a_node_count_in_pixels_of_the_networks_input():
    inner = nn.Sequential(nn.Conv2d(3, 3, 3), nn.Conv2d(3, 3, 3, stride=2))
    _, node = describe(resolve("avg_pool(2); inner()", ("B", 3, 32, 32), constants={"inner": inner})).nodes
    assert (node.cost.receptive_field, node.cost.stride) == ((10, 10), (4, 4))
    assert [layer.cost.receptive_field for layer in node.inside.nodes] == [(6, 6), (10, 10)]


def test_an_axis_without_a_size_leaves_only_what_does_not_depend_on_it():
    plan = resolve("conv(4, 3, stride=2); global_avg_pool()", ("B", 3, "H", "W"))
    assert [row.receptive_field for row in plan.profile()] == [(3, 3), None]
    assert [row.receptive_field for row in plan.profile(H=9, W=11)] == [(3, 3), (9, 11)]


class Warp(nn.Module):
    def forward(self, x):
        return F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False)


class Overwrite(nn.Module):
    def forward(self, x):
        y = x.clone()
        y[:, :1] = F.avg_pool2d(x[:, :1], 5, 1, 2)
        return y


class StaleView(nn.Module):
    def forward(self, x):
        y = x.clone()
        view = y[:, :3, 1:]
        y += F.avg_pool2d(x, 5, 1, 2)
        return view


@pytest.mark.parametrize("layer", [Warp(), Overwrite(), StaleView()])
def test_what_cannot_be_followed_is_unknown(layer):
    plan = resolve("conv(3, 3); layer(); conv(3, 3)", ("B", 3, 16, 16), constants={"layer": layer})
    assert [row.receptive_field for row in plan.profile()] == [(3, 3), None, None]
    assert str(plan.profile()).splitlines()[-3].split()[-2:] == ["?", "?"]
    assert trace(nn.Sequential(layer, nn.Conv2d(3, 3, 3)), ("B", 3, 16, 16)).profile()["1"].receptive_field is None


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("linear(8); relu()", ("B", 4)),
        ("transformer_block(2)", ("B", 6, 8)),
        ("linear(64); reshape(4, 4, 4); deconv(3, kernel_size=2, stride=2)", ("B", 8)),
        ("deconv(3, kernel_size=4)", ("B", 8, 1, 1)),
    ],
)
def test_a_network_without_spatial_axes_has_no_fields(source, shape):
    plan = resolve(source, shape)
    assert {(row.receptive_field, row.stride) for row in plan.profile()} == {(None, None)}
    assert "Stride" not in f"{plan}{plan.profile()}{plan._repr_mimebundle_()}"


def test_attention_over_a_large_map_needs_no_array_of_its_scores():
    row = resolve("conv(8, 3, padding=1); spatial_attention()", ("B", 3, 512, 512)).profile().rows[-1]
    assert (row.receptive_field, row.stride) == ((512, 512), (1, 1))


def test_a_checkpoint_of_transformers(tmp_path):
    import transformers

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], layer_type="basic")
    module = transformers.ResNetModel(config).eval()
    module.save_pretrained(tmp_path)
    plan = resolve(f'pretrained(r"{tmp_path}", layer="encoder", native_size=False)', ("B", 3, 256, 256))
    trunk = module.double().requires_grad_(False)
    size = measured(lambda x: trunk(x).last_hidden_state, (1, 3, 256, 256), -1)
    for cost in (plan.profile().rows[0], describe(plan).nodes[0].cost):
        assert (cost.receptive_field, cost.stride) == ((size, size), (8, 8))


def test_the_tables_have_the_columns():
    plan = resolve("conv(4, (3, 5), stride=2); upsample(4); global_avg_pool()", ("B", 3, 33, 33))
    for table in (str(plan), str(plan.profile())):
        rows = {line.split()[0]: line.split() for line in table.splitlines() if line}
        assert rows["Name"][-3:] == ["Receptive", "field", "Stride"]
        assert (rows["n0"][-2:], rows["n1"][-2:], rows["n2"][-1]) == (["3×5", "2"], ["3×5", "0.5"], "all")
    assert "<td>3×5</td><td>0.5</td></tr>" in plan._repr_mimebundle_()["text/html"]
    assert pickle.loads(pickle.dumps(plan.profile())) == plan.profile()
