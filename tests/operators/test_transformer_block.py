import pytest
import torch
from torch import nn

from hndl import resolve
from hndl.torch import network
from tests.operators import sequence_checks as checks
from tests.operators.sequence_checks import MASKED, TOKENS, built, renamed

LLAMA = """transformer_block(
    4, kv_heads=2, causal=True, rope=True, norm="rms_norm", ffn_kind="swiglu", hidden=24, bias=False
)"""


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("post_norm", [False, True])
def test_matches_transformer_encoder_layer(post_norm, bias, device):
    source = f'transformer_block(4, mlp_ratio=1.5, activation="relu", post_norm={post_norm}, bias={bias})'
    names = {"norm": "norm", "ffn.up": "linear1", "ffn.down": "linear2"}
    checks.assert_matches(
        built(source, device=device)["n0"],
        nn.TransformerEncoderLayer(16, 4, 24, batch_first=True, norm_first=not post_norm, bias=bias),
        lambda own: renamed(own, names) | checks.packed(own, "attn.", "self_attn."),
        [torch.randn(2, 7, 16, device=device)],
    )


def test_matches_torchvisions_vision_transformer(device):
    vision = pytest.importorskip("torchvision.models")
    source = """
patch_embed(16, 4); cls_token(); pos_embed(10)
for _ in range(2):
    transformer_block(4, hidden=24, eps=1e-6, name="block")
layer_norm(eps=1e-6, name="norm"); pool_tokens("first"); linear(5, name="head")
"""

    def translate(own):
        own = renamed(own, {"nodes.n_": ""})
        names = {"n0.proj": "conv_proj", "n1.token": "class_token", "norm": "encoder.ln", "head": "heads.head"}
        weights = renamed(own, names) | {"encoder.pos_embedding": own["n2.weight"][None]}
        for n in range(2):
            ours, theirs = f"block{n}.", f"encoder.layers.encoder_layer_{n}."
            parts = {"norm": "ln_", "ffn.up": "mlp.0", "ffn.down": "mlp.3"}
            weights |= renamed(own, {ours + old: theirs + new for old, new in parts.items()})
            weights |= checks.packed(own, f"{ours}attn.", f"{theirs}self_attention.")
        return weights

    twin = vision.VisionTransformer(12, 4, num_layers=2, num_heads=4, hidden_dim=16, mlp_dim=24, num_classes=5)
    model = built(source, ("B", 3, 12, 12), device)
    checks.assert_matches(model, twin, translate, [torch.randn(2, 3, 12, 12, device=device)])


@pytest.mark.parametrize("spelled_out", [False, True])
def test_matches_llamas_decoder_layer(spelled_out, device):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    config = llama.LlamaConfig(
        hidden_size=16, num_attention_heads=4, num_key_value_heads=2, intermediate_size=24, rms_norm_eps=1e-5,
        attn_implementation="eager",
    )  # fmt: skip
    parts = """
rms_norm(eps=1e-5, name="norm1")
h = add(x, attention(4, kv_heads=2, causal=True, rope=True, bias=False, name="attn"))
add(h, swiglu(rms_norm(h, eps=1e-5, name="norm2"), 24, name="ffn"))
"""
    names = {"norm1": "input_layernorm", "attn": "self_attn", "norm2": "post_attention_layernorm"}
    names |= {f"ffn.{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")}
    x = torch.randn(2, 9, 16, device=device)
    angles = llama.LlamaRotaryEmbedding(config).to(device)(x, torch.arange(9, device=device)[None])
    checks.assert_matches(
        built(parts if spelled_out else LLAMA, device=device),
        llama.LlamaDecoderLayer(config, 0),
        lambda own: renamed(renamed(own, {"nodes.n_" if spelled_out else "nodes.n_n0.": ""}), names),
        [x],
        lambda twin, x: twin(x, checks.hidden_scores(9, device), position_embeddings=angles),
    )


def test_layer_scale_matches_timm(device):
    timm = pytest.importorskip("timm.models.vision_transformer")

    def translate(own):
        names = {
            "norm": "norm",
            "ffn.up": "mlp.fc1",
            "ffn.down": "mlp.fc2",
            "gamma1": "ls1.gamma",
            "gamma2": "ls2.gamma",
        }
        return renamed(own | checks.packed(own, "attn."), names | {"in_proj_": "attn.qkv.", "out_proj": "attn.proj"})

    module = built("transformer_block(4, layer_scale=True)", device=device)["n0"]
    twin = timm.Block(16, 4, qkv_bias=True, init_values=1e-5, norm_layer=nn.LayerNorm)
    checks.assert_matches(module, twin, translate, [torch.randn(2, 7, 16, device=device)])


def test_starting_values():
    options = 'norm="rms_norm", qk_norm="rms_norm", layer_scale=True, layer_scale_init=0.5'
    sources = (f"transformer_block(2, {options}, zero_centered={flag})" for flag in (True, False))
    centered, usual = (network(source, TOKENS, initialization_seed=0) for source in sources)
    x = torch.randn(2, 5, 16)
    assert not centered["n0"].norm1.weight.any() and not centered["n0"].attn.k_norm.weight.any()
    assert torch.equal(centered["n0"].gamma2, torch.full((16,), 0.5))
    torch.testing.assert_close(centered(x), usual(x))


@pytest.mark.parametrize(
    "options",
    ["", "post_norm=True", 'causal=True, rope=True, kv_heads=2, window_size=2, logit_softcap=1, norm="rms_norm"'],
)
def test_padding_is_ignored(options, device):
    checks.assert_padding_is_ignored(f"transformer_block(4, mask=mask, {options})", device)


def test_a_causal_block_cannot_see_the_future(device):
    checks.assert_causal(LLAMA, device)


def test_dropout_acts_in_training_only(device):
    model, x = built("transformer_block(2, dropout=0.5)", device=device), torch.randn(4, 9, 16, device=device)
    assert torch.equal(model(x), model(x))
    untouched = (model.train()(x) == x).float().mean()
    assert 0.15 < untouched < 0.35  # both branches dropped


def test_macs_and_backward_inference():
    plan = resolve("linear()\ntransformer_block(4)", ("B", "T", 3), ("B", "T", 64))
    assert plan.profile(T=16)["n1"].macs == 294_912 + 2 * 16 * 64 * 256
    assert built("transformer_block(4, mlp_ratio=0.29)", ("B", 2, 100))["n0"].ffn.up.out_features == 29


def test_traces():
    checks.assert_traces("transformer_block(2, mask=mask)", MASKED)


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        ("5", "E_CONSTRAINT", "use 4 heads of 4 features"),
        ("16, rope=True", "E_CONSTRAINT", "need an even number"),
        ("4, mlp_ratio=0.01", "E_CONSTRAINT", "an MLP with no features"),
        ("4, mlp_ratio=2, hidden=8", "E_ARGUMENT", "remove mlp_ratio or hidden"),
        ("4, layer_scale_init=0.1", "E_ARGUMENT", "add layer_scale=True"),
        ("4, zero_centered=True", "E_ARGUMENT", 'add norm="rms_norm"'),
        ("4, rope_theta=100", "E_ARGUMENT", "add rope=True"),
        ('4, ffn_kind="swiglu", activation="relu"', "E_ARGUMENT", "always gates with silu"),
        ("nhead=4", "E_ARGUMENT", "here it is called heads"),
    ],
)
def test_errors(arguments, code, text):
    checks.assert_refused(f"transformer_block({arguments})", TOKENS, code, text)
