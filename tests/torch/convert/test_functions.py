"""Each kind of operation converts to operators, and gives PyTorch's results and gradients."""

import pytest
import torch
from support.modules import Lambda, assert_same
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from hndl.torch import from_module

VECTOR = ("B", 8)
TOKENS = ("B", 6, 8)
IMAGE = ("B", 4, 8, 8)
VOLUME = ("B", 2, 5, 6, 7)


def with_parts(function):
    """The function may use any of these."""
    return Lambda(
        function,
        conv=nn.Conv2d(4, 4, 3, padding=1),
        linear=nn.Linear(8, 8),
        norm=nn.BatchNorm1d(8),
        embed=nn.Embedding(9, 8),
        grid=nn.Parameter(torch.randn(1, 4, 3, 3)),
        matrix=nn.Parameter(torch.randn(8, 5)),
        number=nn.Parameter(torch.randn(())),
        table=torch.randn(20, 8),
    )


def overwritten(x):
    y = x * 2
    y[:, 1:3, 2:] = x[:, :2, :6].tanh()
    y[:, :1] += 1
    y[:, :, :1].zero_()
    return y


def resized(x, **options):
    return F.interpolate(F.max_pool2d(x, 3), size=x.shape[-2:], mode="bilinear", **options)


def windows(x):
    b, c, h, w = x.shape
    tiles = x.view(b, c, h // 4, 4, w // 4, 4).permute(0, 2, 4, 3, 5, 1).reshape(-1, 16, c).softmax(1)
    return tiles.view(b, h // 4, w // 4, 4, 4, c).permute(0, 5, 1, 3, 2, 4).reshape(b, c, h, w)


def grouped_attention(x, groups):
    q = x.view(len(x), 6, 4, 2).transpose(1, 2)
    return F.scaled_dot_product_attention(q, q[:, :groups], q[:, -groups:], is_causal=True, enable_gqa=groups > 1)


FUNCTIONS = {
    "reflected arithmetic": (lambda m, x: (2 - x) / (1 + x**2) + 3 / x.exp() - torch.add(x, x, alpha=2), VECTOR),
    "comparisons": (lambda m, x: x * (x > 0.1) + (x <= 0) + torch.where(x >= 0.5, x, 2 * x) + (x < x.flip(1)), VECTOR),
    "masked fill": (lambda m, x, ids: x.masked_fill((ids == 1)[..., None], -2.0), TOKENS, "B,6:int64"),
    "norms": (lambda m, x: x / x.norm(dim=-1, keepdim=True) + torch.linalg.vector_norm(x, 1, dim=1)[:, None], VECTOR),
    "the norm of zeros": (lambda m, x: (x * 0).norm(dim=1) + x[:, 0], VECTOR),
    "statistics": (lambda m, x: x.std(1) + x.var(1, unbiased=False) + x.max(1).values + x.amin(1), TOKENS),
    "lerp": (lambda m, x: torch.lerp(x, m.linear(x), x.sigmoid()), VECTOR),
    "cosine": (lambda m, a, b: F.cosine_similarity(m.linear(a), m.linear(b)), VECTOR, VECTOR),
    "one hot": (lambda m, x, y: torch.cat([x, F.one_hot(y, 3).float()], 1), VECTOR, "B:int64"),
    "masked mean": (
        lambda m, ids, mask: (m.embed(ids) * mask.unsqueeze(-1)).sum(1) / mask.sum(1, keepdim=True).clamp(min=1),
        "B,T:int64",
        "B,T:int64",
    ),
    "a scalar parameter": (lambda m, x: m.linear(x) / m.number.exp(), VECTOR),
    "a bare matrix": (lambda m, x: x @ m.matrix, TOKENS),
    "einsum": (lambda m, x: torch.einsum("btd,de->bet", x, m.matrix), TOKENS),
    "a table cut to length": (lambda m, x: x + m.table[: x.size(1)], ("B", "T", 8)),
    "the sequence first": (lambda m, x: (x.transpose(0, 1) + m.table[: x.size(1), None]).mean(0), TOKENS),
    "a list of positions": (lambda m, x: x[:, [0, 3, 4, -1]] + x[..., torch.tensor([2])].sum(1, keepdim=True), TOKENS),
    "writes": (lambda m, x: overwritten(x), TOKENS),
    "detach": (lambda m, x: x * m.linear(x).detach() + x.data, VECTOR),
    "recomputation": (lambda m, x: checkpoint(m.linear, x, use_reentrant=False), VECTOR),
    "windows in the batch": (lambda m, x: windows(x), IMAGE),
    "frames in the batch": (lambda m, x: m.conv(x.flatten(0, 1)).mean((2, 3)).view(len(x), 3, -1), ("B", 3, 4, 8, 8)),
    "tokens in the batch": (lambda m, x: m.norm(x.view(-1, 8)).view(x.shape), TOKENS),
    "linear on four axes": (lambda m, x: m.linear(x), IMAGE),
    "one key head": (lambda m, x: grouped_attention(x, 1), TOKENS),
    "two key heads": (lambda m, x: grouped_attention(x, 2), TOKENS),
    "resizing": (lambda m, x: resized(x) + resized(x, align_corners=True), ("B", 4, "H", "W")),
    "halving": (lambda m, x: F.interpolate(x, scale_factor=0.5, mode="bilinear"), IMAGE),
    "area": (lambda m, x: F.interpolate(x, size=3, mode="area"), IMAGE),
    "resized positions": (lambda m, x: x + F.interpolate(m.grid, size=x.shape[2:], mode="bicubic"), IMAGE),
}
LAYERS = {
    "circular padding": (lambda: nn.Conv2d(4, 4, 3, padding=(1, 2), padding_mode="circular"), IMAGE),
    "reflection": (lambda: nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"), IMAGE),
    "same padding": (lambda: nn.Conv2d(4, 8, 3, padding="same", dilation=2, groups=4), IMAGE),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), IMAGE),
    "activations": (lambda: nn.Sequential(nn.LogSigmoid(), nn.Softsign(), nn.Tanhshrink(), nn.CELU(0.5)), VECTOR),
    "signals": (lambda: nn.Sequential(nn.Conv1d(6, 4, 3), nn.Dropout1d(0.4), nn.AvgPool1d(3, 2, 1)), TOKENS),
    "volumes": (lambda: nn.Sequential(nn.Conv3d(2, 4, 3), nn.InstanceNorm3d(4), nn.Dropout3d(0.4), nn.PReLU()), VOLUME),
    "shuffles": (lambda: nn.Sequential(nn.ChannelShuffle(2), nn.PixelShuffle(2)), IMAGE),
    "norms over several axes": (lambda: nn.Sequential(nn.LayerNorm((8, 8)), nn.GroupNorm(2, 4)), IMAGE),
    "an encoder layer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), ("B", "T", 8)),
    "a whole transformer": (lambda: nn.Transformer(8, 2, 2, 2, 16, 0.0, batch_first=True), TOKENS, ("B", 4, 8)),
}


def check(module, shapes):
    conversion = from_module(module, *shapes)
    assert conversion.reasons == {}
    for training in (False, True):
        assert_same(conversion.model, module, shapes, training=training)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function(name):
    torch.manual_seed(0)
    function, *shapes = FUNCTIONS[name]
    check(with_parts(function), shapes)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_of_pytorchs(name):
    torch.manual_seed(0)
    make, *shapes = LAYERS[name]
    check(make(), shapes)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_with_their_states(kind, batch_first):
    def forward(m, x):
        zeros = torch.zeros(4, len(x), 5)
        sequence, state = m.rnn(x if batch_first else x.transpose(0, 1), (zeros, zeros) if kind is nn.LSTM else zeros)
        hidden = state[0] if kind is nn.LSTM else state
        return sequence.mean(int(batch_first)), hidden[-1]

    check(Lambda(forward, rnn=kind(8, 5, 2, batch_first=batch_first, bidirectional=True)), [TOKENS])


def test_multi_head_attention_with_both_masks():
    def forward(m, x, context, padding):
        later = torch.ones(6, 6, dtype=torch.bool).triu(1)
        x = m.own(x, x, x, attn_mask=later, need_weights=False)[0]
        return m.cross(x, context, context, key_padding_mask=padding)[0]

    own = nn.MultiheadAttention(8, 2, batch_first=True)
    cross = nn.MultiheadAttention(8, 4, kdim=3, vdim=3, batch_first=True)
    check(Lambda(forward, own=own, cross=cross), [TOKENS, ("B", 4, 3), "B,4:bool"])
