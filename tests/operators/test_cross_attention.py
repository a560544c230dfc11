import pytest
import torch
from torch import nn

from hndl import resolve
from tests.operators import sequence_checks as checks
from tests.operators.sequence_checks import TOKENS, built

SHAPES = {"x": TOKENS, "text": ("B", "S", 10), "mask": ("B", "S")}


def test_matches_multihead_attention(device):
    module = built("cross_attention(x, text, 4, mask=mask)", SHAPES, device)["n0"]

    def translate(own):
        names = {f"{part}_proj.weight": f"{part}_proj_weight" for part in "qkv"} | {"o_proj": "out_proj"}
        return checks.renamed(own, names) | {"in_proj_bias": torch.cat([own[f"{part}_proj.bias"] for part in "qkv"])}

    checks.assert_matches(
        module,
        nn.MultiheadAttention(16, 4, kdim=10, vdim=10, batch_first=True),
        translate,
        [t.to(device) for t in (torch.randn(4, 3, 16), torch.randn(4, 7, 10), torch.tensor(checks.MASKS[:4]))],
        lambda twin, x, text, mask: twin(x, text, text, key_padding_mask=mask == 0)[0],
    )


@pytest.mark.parametrize("extra", ["", 'kv_heads=2, head_dim=3, qk_norm="rms_norm"', "logit_softcap=0.5"])
def test_padding_is_ignored_whatever_it_holds(extra, device):
    model = built(f"cross_attention(x, text, 4, mask=mask, {extra})", SHAPES, device)
    x, text, mask = (t.to(device) for t in (torch.randn(5, 3, 16), torch.randn(5, 7, 10), torch.tensor(checks.MASKS)))
    text[mask == 0] = torch.nan
    checks.assert_matches_reference(model, [x, text, mask])
    torch.testing.assert_close(model(x, text, mask.float())[-1], model["n0"].o_proj.bias.expand(3, 16))


def test_macs_and_backward_inference():
    plan = resolve("linear()\ncross_attention(2, context=text)", {"x": ("B", 3, 5), "text": ("B", 7, 10)}, ("B", 3, 16))
    assert plan.nodes[0].args["out_features"] == 16
    assert plan.profile()["n1"].macs == 2 * 3 * 16 * 16 + 2 * 7 * 10 * 16 + 2 * 3 * 7 * 16


def test_traces():
    checks.assert_traces("cross_attention(x, text, 2, mask=mask)", SHAPES)


def test_errors():
    shapes = {"x": ("B", 3, 16), "text": ("B", 7, 10)}
    checks.assert_refused("cross_attention(x, text, 5)", shapes, "E_CONSTRAINT", "16 features", "use 4 heads")
    checks.assert_refused("cross_attention(x, text, 4, mask=m)", shapes | {"m": ("B", 3)}, "E_CONSTRAINT", "[B, 7, 10]")
