import random

import pytest
import torch
from torch import nn

from hndl import HNDLError, analyze, resolve
from tests.operators import sequence_checks as checks
from tests.operators.sequence_checks import MASKED, TOKENS, built


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("bias", [False, True])
def test_matches_multihead_attention(causal, bias, device):
    module = built(f"attention(4, causal={causal}, bias={bias})", device=device)["n0"]
    hidden = checks.hidden_scores(7, device)[0, 0] if causal else None
    checks.assert_matches(
        module,
        nn.MultiheadAttention(16, 4, bias=bias, batch_first=True),
        checks.packed,
        [torch.randn(2, 7, 16, device=device)],
        lambda twin, x: twin(x, x, x, attn_mask=hidden)[0],
    )


@pytest.mark.parametrize(
    ("family", "arguments", "settings"),
    [
        ("Gemma2", "logit_softcap=0.5, window_size=3", {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 6}),
        ("Mistral", "window_size=3", {}),
        ("Qwen3", 'qk_norm="rms_norm"', {}),
    ],
)
def test_matches_transformers(family, arguments, settings, device):
    modeling = pytest.importorskip(f"transformers.models.{family.lower()}.modeling_{family.lower()}")
    config = getattr(modeling, f"{family}Config")(
        hidden_size=16, num_attention_heads=4, num_key_value_heads=2, head_dim=6, attn_implementation="eager",
        rope_parameters={"rope_type": "default", "rope_theta": 50.0}, **settings,
    )  # fmt: skip
    source = f"attention(4, kv_heads=2, head_dim=6, causal=True, rope=True, rope_theta=50, bias=False, {arguments})"
    x = torch.randn(2, 9, 16, device=device)
    angles = getattr(modeling, f"{family}RotaryEmbedding")(config).to(device)(x, torch.arange(9, device=device)[None])
    hidden = checks.hidden_scores(9, device, 3 if "window" in arguments else None)
    twin = getattr(modeling, f"{family}Attention")(config, 0)
    checks.assert_matches(built(source, device=device)["n0"], twin, dict, [x], lambda f, x: f(x, angles, hidden)[0])


def test_relative_position_bias_matches_swin(device):
    swin = pytest.importorskip("timm.models.swin_transformer")
    module = built("attention(2, relative_position_bias=True, spatial_shape=(2, 3))", ("B", 6, 16), device)["n0"]

    def translate(own):
        names = {"in_proj_": "qkv.", "out_proj": "proj", "relative": "relative"}
        return checks.renamed(own | checks.packed(own), names)

    twin = swin.WindowAttention(16, 2, window_size=(2, 3))
    checks.assert_matches(module, twin, translate, [torch.randn(2, 6, 16, device=device)])


def random_options(seed):
    choose = random.Random(seed).choice
    scalings = [
        f'rope=True, rope_scaling="{s}", rope_scale=3, rope_original_length=4' for s in ("ntk", "yarn", "llama3")
    ]
    parts = [
        f"causal={choose([False, True])}, kv_heads={choose([0, 1, 2])}, head_dim={choose([0, 2, 6])}",
        f"window_size={choose([0, 0, 1, 3])}, logit_softcap={choose([0, 0, 0.5])}",
        f'qk_norm="{choose(["none", "rms_norm", "l2_norm"])}", equalized={choose([False, True])}',
        choose(["rope=False", "rope=True", *scalings]),
    ]
    return ", ".join(parts)


@pytest.mark.parametrize("seed", range(24))
def test_any_options_match_the_reference_and_ignore_padding(seed, device):
    model = built(f"attention(4, {random_options(seed)})", device=device)
    checks.assert_matches_reference(model, [torch.randn(1, 6, 16, device=device)], 1e-3)
    checks.assert_padding_is_ignored(f"attention(4, {random_options(seed)}, mask=mask)", device)


@pytest.mark.parametrize("causal", [False, True])
def test_a_mask_alone_ignores_padding(causal, device):
    checks.assert_padding_is_ignored(f"attention(4, causal={causal}, mask=mask)", device)


@pytest.mark.parametrize("extra", ["causal=True", "logit_softcap=0.5", "window_size=2", "rope=True"])
def test_position_bias_combines_with_other_options(extra, device):
    model = built(f"attention(2, relative_position_bias=True, spatial_shape=(3, 2), {extra})", ("B", 6, 16), device)
    checks.assert_matches_reference(model, [torch.randn(2, 6, 16, device=device)])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("extra", ["causal=True", "logit_softcap=5", 'qk_norm="l2_norm", bias=False'])
def test_an_empty_row_is_finite_in_half_precision(dtype, extra, device):
    model = built(f"attention(2, {extra}, mask=mask)", MASKED, device, dtype=dtype, input_dtype={"mask": "bool"})
    x = torch.randn(5, 7, 16, device=device, dtype=getattr(torch, dtype), requires_grad=True)
    out = model(x, torch.tensor(checks.MASKS, device=device).bool())
    out.sum().backward()
    assert all(t.isfinite().all() for t in (out, x.grad, *(p.grad for p in model.parameters())))


@pytest.mark.parametrize("extra", ["", "rope=True, kv_heads=2", "logit_softcap=2", "window_size=20"])
def test_causal_attention_cannot_see_the_future(extra, device):
    checks.assert_causal(f"attention(4, causal=True, {extra})", device)


@pytest.mark.parametrize("cap", [0, 5])
def test_dropout_acts_in_training_only(cap, device):
    model, x = (
        built(f"attention(2, dropout=0.5, logit_softcap={cap})", device=device),
        torch.randn(2, 5, 16, device=device),
    )
    assert torch.equal(model(x), model(x))
    assert not torch.equal(model.train()(x), model(x))


@pytest.mark.parametrize(
    ("flags", "biased"), [("", "qkvo"), ("qkv_bias=False", "o"), ("out_bias=False", "qkv"), ("bias=False", "")]
)
def test_a_bias_needs_both_its_flags(flags, biased):
    names = dict(built(f"attention(2, {flags})")["n0"].named_parameters())
    assert "".join(name[0] for name in names if name.endswith("bias")) == biased


@pytest.mark.parametrize("extra", ["", "causal=True, rope=True", "logit_softcap=5"])
def test_macs(extra):
    assert resolve(f"attention(4, {extra})", ("B", 16, 64)).profile().macs == 294_912


def test_sizes_are_inferred_backwards_and_the_length_stays_free():
    plan = resolve("linear()\nattention(4, rope=True, window_size=4)", ("B", "T", 5), ("B", "T", 24))
    assert plan.nodes[0].args["out_features"] == 24
    assert not plan.conditions and not plan.nodes[1].probed
    plan = resolve("linear()\nreshape(-1, 8)\nattention(2, rope=True, spatial_shape=(2, 3))", ("B", 5))
    assert plan.nodes[0].args["out_features"] == 48


def test_traces():
    options = 'causal=True, rope=True, rope_scaling="ntk", rope_original_length=4, kv_heads=1, window_size=3'
    checks.assert_traces(f"attention(2, {options}, mask=mask)", MASKED)


def test_heads_that_do_not_divide():
    with pytest.raises(HNDLError) as caught:
        resolve("linear(64)\nattention(5)", TOKENS)
    assert str(caught.value) == (
        "E_CONSTRAINT: attention cannot split the 64 features of [B, T, 64] into 5 equal heads\n"
        "  2 | attention(5)\n"
        "    |           ^\n"
        "  note: 64 is out_features of linear (line 1)\n"
        "  help: heads must divide the width, unless head_dim is set\n"
        "  help: use 4 heads of 16 features\n"
        "  help: use 8 heads of 8 features"
    )


@pytest.mark.parametrize(
    ("source", "mended"),
    [
        ("attention(4, rope=True)", ["attention(3, rope=True)", "attention(5, rope=True)"]),
        ("attention(8, kv_heads=2)", ["attention(6, kv_heads=2)", "attention(10, kv_heads=2)"]),
        ("attention(6, kv_heads=4)", ["attention(6, kv_heads=3)", "attention(6, kv_heads=6)"]),
        ("attention(100000)", ["attention(60)"]),
        ("linear()\nattention(7)", ["linear()\nattention(6)", "linear()\nattention(10)"]),
    ],
)
def test_the_nearest_counts_are_offered_as_edits(source, mended):
    (problem,) = analyze(source, ("B", "T", 60), ("B", "T", 60)).diagnostics
    assert [fix.apply(source) for fix in problem.fixes if fix.edits] == mended


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("kv_heads=3", "cannot share 3 key and value heads equally among 4 query heads"),
        ("rope=True, head_dim=5", "write head_dim=6"),
        ("rope=True, head_dim=6, spatial_shape=3", "a multiple of 4"),
        ("rope_theta=500", "add rope=True"),
        ('rope_scaling="ntk"', "add rope=True"),
        ("rope=True, rope_scale=2", "rope_scale has no effect"),
        ("relative_position_bias=True", "add spatial_shape"),
        ("spatial_shape=3", "spatial_shape has no effect"),
        ("rope=True, spatial_shape=(0, 3)", "holds no tokens"),
        ("dropout=1", "below 1"),
        ("num_key_value_heads=2", "here it is called kv_heads"),
    ],
)
def test_bad_arguments(arguments, text):
    checks.assert_refused(f"attention(4, {arguments})", ("B", 9, 16), "E_ARGUMENT", text)


@pytest.mark.parametrize(
    ("source", "shape", "code", "text"),
    [
        ("attention(4, rope=True)", ("B", 9, 12), "E_CONSTRAINT", "heads of 3 features (12 / 4)"),
        ("attention(4, rope=True, spatial_shape=4)", ("B", 17, 16), "E_CONSTRAINT", "4 × 4 = 16 tokens"),
        ("attention(4)", ("B", 3, 8, 8), "E_CONSTRAINT", "patch_embed"),
        ("attention(4)", ("B", "T", "D"), "E_CONSTRAINT", "free axis D"),
        ("attention(4, mask=m)", {"x": ("B", 9, 8), "m": ("B", 8)}, "E_CONSTRAINT", "[B, 8]"),
        ("attention(2, rope=True, spatial_shape=3, mask=m)", {"x": ("B", 9, 8), "m": ("B", 9)}, "E_ARGUMENT", "a mask"),
        ("MultiheadAttention(16, 4)", TOKENS, "E_OPERATOR", "here it is called attention"),
    ],
)
def test_bad_networks(source, shape, code, text):
    checks.assert_refused(source, shape, code, text)


@pytest.mark.parametrize("source", ["attention(2)", "cross_attention(x, x, 2)"])
def test_a_transposed_input_keeps_no_copy_for_each_projection(source):
    """The pixels of an image arrive like this."""
    module = built(source)["n0"]
    queries = [torch.randn(2, 7, 16)] if source.startswith("cross") else []

    def kept_for_backward(tokens):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor), lambda _: None):
            module(*queries, tokens)
        return len({tensor.untyped_storage().data_ptr() for tensor in kept})

    tokens = torch.randn(2, 16, 7).transpose(1, 2)
    assert kept_for_backward(tokens) == kept_for_backward(tokens.contiguous())
