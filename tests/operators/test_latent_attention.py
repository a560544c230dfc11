import pytest
import torch

from hndl import resolve
from tests.operators import sequence_checks as checks
from tests.operators.sequence_checks import TOKENS, built, renamed


@pytest.mark.parametrize(("q_rank", "bias", "yarn"), [(0, False, False), (10, True, False), (10, False, True)])
def test_matches_deepseek(q_rank, bias, yarn, device):
    deepseek = pytest.importorskip("transformers.models.deepseek_v3.modeling_deepseek_v3")
    sizes = {"kv_lora_rank": 7, "qk_nope_head_dim": 5, "qk_rope_head_dim": 8, "v_head_dim": 6}
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024} if yarn else {}
    config = deepseek.DeepseekV3Config(
        hidden_size=16, num_attention_heads=2, num_key_value_heads=2, q_lora_rank=q_rank or None, attention_bias=bias,
        rope_interleave=False, rope_parameters={"rope_type": "default", "rope_theta": 10000.0} | rope,
        attn_implementation="eager", **sizes,
    )  # fmt: skip
    options = ", ".join(f"{name}={size}" for name, size in sizes.items())
    options += ', rope_scaling="yarn", rope_scale=4, rope_original_length=1024' * yarn

    def translate(own):
        names = {"q_down": "q_a_proj", "q_norm": "q_a_layernorm", "q_up": "q_b_proj" if q_rank else "q_proj"}
        weights = renamed(own, names | {"kv_norm": "kv_a_layernorm", "o_proj": "o_proj"})
        for kind in ("weight", "bias")[: 1 + bias]:
            weights[f"kv_a_proj_with_mqa.{kind}"] = torch.cat([own[f"kv_down.{kind}"], own[f"k_rope_proj.{kind}"]])
        by_head = [own[f"{part}_up.weight"].unflatten(0, (2, -1)) for part in "kv"]
        return weights | {"kv_b_proj.weight": torch.cat(by_head, 1).flatten(0, 1)}

    x = torch.randn(2, 9, 16, device=device)
    angles = deepseek.DeepseekV3RotaryEmbedding(config).to(device)(x, torch.arange(9, device=device)[None])
    checks.assert_matches(
        built(f"latent_attention(2, q_lora_rank={q_rank}, bias={bias}, {options})", device=device)["n0"],
        deepseek.DeepseekV3Attention(config, 0),
        translate,
        [x],
        lambda twin, x: twin(x, angles, checks.hidden_scores(9, device))[0],
    )


def test_a_grid_and_a_softmax_scale(device):
    source = "latent_attention(2, 6, qk_rope_head_dim=8, spatial_shape=(2, 3), causal=False, softmax_scale=0.9)"
    checks.assert_matches_reference(built(source, ("B", 6, 16), device), [torch.randn(2, 6, 16, device=device)])


def test_it_cannot_see_the_future(device):
    checks.assert_causal("latent_attention(2, 6, qk_rope_head_dim=4)", device)


def test_default_sizes_and_backward_inference():
    profile = resolve("linear()\nlatent_attention(2, 6)", ("B", 5, 3), ("B", 5, 16)).profile()["n1"]
    weights = 2 * 16 * 16 + 3 * 16 * 6
    assert (profile.parameters, profile.macs) == (weights + 6, 5 * weights + 2 * 5 * 5 * 16)


def test_traces():
    checks.assert_traces("latent_attention(2, 6, qk_rope_head_dim=4)")


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        ("5, 8", "E_CONSTRAINT", "unless qk_nope_head_dim is set"),
        ("4, 8, qk_rope_head_dim=3", "E_ARGUMENT", "write qk_rope_head_dim=4"),
        ("4, 8, rope_theta=100", "E_ARGUMENT", "add qk_rope_head_dim"),
        ("4, 8, spatial_shape=2", "E_ARGUMENT", "spatial_shape has no effect"),
    ],
)
def test_errors(arguments, code, text):
    checks.assert_refused(f"latent_attention({arguments})", TOKENS, code, text)
