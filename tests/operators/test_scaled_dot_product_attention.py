"""`scaled_dot_product_attention`, against the formula."""

import pytest
import torch

from hndl import HNDLError, resolve
from hndl.torch import network

SHAPES = {"q": ("B", 2, "T", 4), "k": ("B", 2, "T", 4), "v": ("B", 2, "T", 3), "bias": ("B", 1, "T", "T")}


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("scale", [0.0, 0.3])
def test_a_mask_a_scale_and_causality_together(causal, scale):
    model = network(f"scaled_dot_product_attention(q, k, v, attn_mask=bias, causal={causal}, scale={scale})", SHAPES)
    q, k, v, bias = (torch.randn(3, shape[1], 5, 5 if shape[3] == "T" else shape[3]) for shape in SHAPES.values())
    scores = q @ k.mT * (scale or 0.5) + bias
    if causal:
        scores = scores.masked_fill(torch.ones(5, 5).triu(1).bool(), -torch.inf)
    torch.testing.assert_close(model(q, k, v, bias), scores.softmax(-1) @ v)


def test_keys_of_another_width_are_refused():
    with pytest.raises(HNDLError, match=r"\[B, 5, 6\]"):
        resolve("scaled_dot_product_attention(q, k, k)", {"q": ("B", 5, 4), "k": ("B", 5, 6)})
