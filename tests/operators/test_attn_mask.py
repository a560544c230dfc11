"""The `attn_mask` port of attention, cross_attention and transformer_block."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hndl import resolve
from tests.operators.sequence_checks import (
    MASKS,
    TOKENS,
    assert_matches,
    assert_matches_reference,
    assert_refused,
    assert_same_function,
    built,
    packed,
    renamed,
)

each_kind = pytest.mark.parametrize("kind", ["bool", "float32"])
each_layout = pytest.mark.parametrize("heads", [(), (1,), (4,)])


def pairs(kind, *shape, device="cpu"):
    """A random attn_mask that hides some keys from each query, but never the first."""
    allowed = torch.rand(shape, device=device) < 0.6
    allowed[..., 0] = True
    return allowed if kind == "bool" else torch.randn(shape, device=device).masked_fill(~allowed, -torch.inf)


def for_multihead(attn_mask):
    """As nn.MultiheadAttention takes it: the heads in the batch, and True where a query may not look."""
    each_head = attn_mask.unsqueeze(1).flatten(1, -3).expand(-1, 4, -1, -1).flatten(0, 1)
    return ~each_head if attn_mask.dtype == torch.bool else each_head


@each_kind
@each_layout
def test_attention_matches_multihead_attention(kind, heads, device):
    shapes = {"x": TOKENS, "m": ("B", *heads, "T", "T")}
    layer = built("attention(4, attn_mask=m)", shapes, device, input_dtype={"m": kind})["n0"]
    twin = nn.MultiheadAttention(16, 4, batch_first=True).to(device)

    def theirs(x, m):
        weights = packed(dict(layer.named_parameters()))
        return torch.func.functional_call(twin, weights, (x, x, x), {"attn_mask": for_multihead(m)})[0]

    # As many examples as heads, so that taking one for the other would not fail on a shape.
    inputs = [torch.randn(4, 5, 16, device=device), pairs(kind, 4, *heads, 5, 5, device=device)]
    assert_same_function(lambda x, m: layer(x, None, m), theirs, inputs, list(layer.parameters()))


@each_kind
@each_layout
def test_cross_attention_matches_multihead_attention(kind, heads, device):
    shapes = {"x": TOKENS, "c": ("B", "S", 16), "m": ("B", *heads, "T", "S")}
    model = built("cross_attention(x, c, 4, attn_mask=m)", shapes, device, input_dtype={"m": kind})
    inputs = [torch.randn(4, n, 16, device=device) for n in (5, 3)] + [pairs(kind, 4, *heads, 5, 3, device=device)]
    assert_matches(
        model,
        nn.MultiheadAttention(16, 4, batch_first=True),
        lambda own: packed(own, "nodes.n_n0."),
        inputs,
        lambda twin, x, c, m: twin(x, c, c, attn_mask=for_multihead(m))[0],
    )


@each_kind
def test_the_block_matches_pytorchs_encoder_layer(kind, device):
    source = 'transformer_block(4, hidden=24, activation="relu", attn_mask=m)'
    model = built(source, {"x": TOKENS, "m": ("B", 4, "T", "T")}, device, input_dtype={"m": kind})
    names = {"norm": "norm", "ffn.up": "linear1", "ffn.down": "linear2"}
    names = {f"nodes.n_n0.{ours}": theirs for ours, theirs in names.items()}
    assert_matches(
        model,
        nn.TransformerEncoderLayer(16, 4, 24, batch_first=True, norm_first=True),
        lambda own: packed(own, "nodes.n_n0.attn.", "self_attn.") | renamed(own, names),
        [torch.randn(2, 5, 16, device=device), pairs(kind, 2, 4, 5, 5, device=device)],
        lambda twin, x, m: twin(x, src_mask=for_multihead(m)),
    )


@each_kind
@pytest.mark.parametrize(
    "call",
    [
        "attention(4",
        "attention(4, causal=True, kv_heads=2, rope=True",
        "attention(4, window_size=2, logit_softcap=1.5",
        "transformer_block(4, causal=True, post_norm=True",
        "cross_attention(x, x, 4",
        "cross_attention(x, x, 4, logit_softcap=1.5",
    ],
)
def test_it_combines_with_the_other_masks_and_may_hide_everything(call, kind, device):
    shapes = {"x": TOKENS, "mask": ("B", "T"), "m": ("B", 4, "T", "T")}
    model = built(f"{call}, mask=mask, attn_mask=m)", shapes, device, input_dtype={"mask": "int64", "m": kind})
    mask = torch.tensor(MASKS, device=device)
    attn_mask = pairs(kind, len(mask), 4, 7, 7, device=device)
    attn_mask[:, 1:, 3] = False if kind == "bool" else -torch.inf
    is_cross = call.startswith("cross")
    if kind != "bool":  # what it says of padding must not matter
        attn_mask = attn_mask.masked_fill((mask == 0)[:, None, None, :], torch.nan)
        if not is_cross:
            attn_mask = attn_mask.masked_fill((mask == 0)[:, None, :, None], torch.nan)
    x = torch.randn(len(mask), 7, 16, device=device)
    assert_matches_reference(model, [x, x, mask, attn_mask] if is_cross else [x, mask, attn_mask])


def test_it_adds_to_the_relative_position_bias(device):
    source = "attention(4, relative_position_bias=True, spatial_shape=(2, 3), attn_mask=m)"
    layer = built(source, {"x": ("B", 6, 16), "m": ("B", 6, 6)}, device)["n0"]

    def theirs(x, m):
        out = F.scaled_dot_product_attention(*layer.project(x, x), layer.position_bias() + m[:, None])
        return layer.o_proj(out.transpose(1, 2).flatten(2))

    inputs = [torch.randn(2, 6, 16, device=device), pairs("float32", 2, 6, 6, device=device)]
    assert_same_function(lambda x, m: layer(x, None, m), theirs, inputs, list(layer.parameters()))


def test_a_row_that_half_precision_rounds_to_minus_infinity_reads_nothing(device):
    shapes = {"x": TOKENS, "m": ("B", "T", "T")}
    model = built("attention(4, attn_mask=m)", shapes, device, dtype="float16", input_dtype={"m": "float32"})
    out = model(torch.randn(2, 3, 16, device=device).half(), torch.full((2, 3, 3), -1e9, device=device))
    torch.testing.assert_close(out, model["n0"].o_proj.bias.expand_as(out))


def test_lengths_are_inferred_through_it():
    source = "m = reshape(linear(z), 4, 5, 5)\nattention(reshape(linear(z), -1, 16), 4, attn_mask=m)"
    plan = resolve(source, {"z": ("B", 3)})
    assert plan.output_shape == ("B", 5, 16)
    assert [node.args["out_features"] for node in plan.nodes if node.op == "linear"] == [100, 80]


@pytest.mark.parametrize("call", ["attention(4", "transformer_block(4", "cross_attention(x, x, 4"])
@pytest.mark.parametrize(
    ("shape", "dtype", "code", "text"),
    [
        (("B", 5), "bool", "E_CONSTRAINT", "a padding mask [B, T] goes in mask="),
        (("B", 2, 5, 5), "bool", "E_CONSTRAINT", "is for 2 heads"),
        (("B", 1, 4, 5, 5), "bool", "E_CONSTRAINT", "[B, 4, queries, keys]"),
        (("B", 5, 6), "bool", "E_CONSTRAINT", "[B, 5, 6]"),
        (("B", 5, 5), "int64", "E_DTYPE", 'cast("bool")'),
    ],
)
def test_refusals(call, shape, dtype, code, text):
    shapes = {"x": ("B", 5, 16), "m": shape}
    assert_refused(f"{call}, attn_mask=m)", shapes, code, text, input_dtype={"m": dtype})


def test_a_matrix_passed_as_the_padding_mask_is_sent_to_attn_mask():
    assert_refused("attention(4, mask=m)", {"x": TOKENS, "m": ("B", "T", "T")}, "E_CONSTRAINT", "goes in attn_mask=")
