"""The convolutions, pools, resamplers and normalizations under PyTorch's tracers and conversions."""

import copy

import pytest
import torch
from support.helpers import need_torch

from tests.operators.spatial_support import shaken

NETWORKS = {
    "image": (
        """
normalize((0.1, 0.2, 0.3), 0.5)
top = conv(8, 2, padding="same"); batch_norm(); group_norm(2); instance_norm(affine=True); grn()
resblock(8); max_pool(3, stride=1, padding=1); avg_pool(3, stride=1, padding=1)
adaptive_norm(spatial_attention(2), linear(global_avg_pool(top)))
deconv(8, policy="up2"); pixel_shuffle(2); upsample(mode="bilinear"); h = resize(like=top)
grid_sample(h, coordinate_grid(4, 4)); adaptive_avg_pool(2); tokens = patch_embed(6, 1)
h, gate = adaln_zero(tokens, global_avg_pool(top)); broadcast_mul(h, gate)
""",
        ("B", 3, "H", "W"),
        [(2, 3, 6, 7), (3, 3, 9, 5)],
    ),
    "signal": (
        """
conv1d(6, 3, causal=True); deconv1d(4, 4, stride=2, causal=True); max_pool1d(2); avg_pool1d(3, stride=1, padding=1)
skip = upsample1d(2); upsample1d(mode="linear"); resize1d(like=skip)
layer_norm(affine=False); rms_norm(affine=False); transpose(1, 2)
conv1d(5, 3, padding="same", channels_last=True); layer_norm(); rms_norm(); rms_norm(zero_centered=True); l2_norm()
""",
        ("B", 3, "L"),
        [(2, 3, 6), (3, 3, 11)],
    ),
    "volume": (
        """
conv3d(2, 2, padding="same", spectral_norm=True); deconv3d(2, policy="up2"); max_pool3d(2); upsample3d(); avg_pool3d(2)
resize3d(like=x); adaptive_avg_pool3d(3); adaptive_max_pool3d(2)
""",
        ("B", 1, 3, 4, "W"),
        [(2, 1, 3, 4, 5), (3, 1, 3, 4, 6)],
    ),
}


@pytest.fixture(params=NETWORKS)
def case(request, device):
    source, shape, sizes = NETWORKS[request.param]
    return shaken(source, shape, device).float().eval(), [torch.randn(size, device=device) for size in sizes]


def test_compiles_whole(case):
    model, (x, _) = case
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), model(x))


def test_exports_with_free_sizes(case):
    need_torch("2.6", "Dim.DYNAMIC")
    model, (x, other) = case
    free = {axis: torch.export.Dim.DYNAMIC for axis in range(x.ndim) if x.shape[axis] != other.shape[axis]}
    program = torch.export.export(model, (x,), dynamic_shapes=(free,))
    torch.testing.assert_close(program.module()(other), model(other))


def test_traces_symbolically(case):
    need_torch("2.6", "torch.fx on promote_types")
    model, inputs = case
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(inputs[0]), model(inputs[0]))


def test_follows_half_and_to(case):
    model, (x, _) = case
    torch.testing.assert_close(copy.deepcopy(model).half()(x.half()), model(x).half(), rtol=0.05, atol=0.05)
    assert copy.deepcopy(model).to("meta")(x.to("meta")).shape == model(x).shape
