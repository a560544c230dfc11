import pytest
import torch

from hndl import resolve
from hndl.torch import network
from tests.operators import sequence_checks as checks

HEADS = ("B", 2, "T", 32)


@pytest.mark.parametrize("length", [20, 150])
@pytest.mark.parametrize(
    ("scaling", "original"), [("none", 64), ("linear", 64), ("ntk", 64), ("yarn", 64), ("yarn", 8192), ("llama3", 64)]
)
def test_scalings_match_transformers(scaling, original, length, device):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    settings = {"rope_type": {"none": "default", "ntk": "dynamic"}.get(scaling, scaling), "rope_theta": 500.0}
    source = f'rope(theta=500, rope_scaling="{scaling}"'
    if scaling != "none":
        settings["factor"], source = 4.0, f"{source}, rope_scale=4"
    if scaling not in ("none", "linear"):
        source += f", rope_original_length={original}"
    if scaling in ("yarn", "llama3"):
        settings["original_max_position_embeddings"] = original
    if scaling == "llama3":
        settings |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    longest = original if scaling == "ntk" else 4 * original
    config = llama.LlamaConfig(head_dim=32, max_position_embeddings=longest, rope_parameters=settings)
    x = torch.randn(1, 2, length, 32, device=device)
    angles = llama.LlamaRotaryEmbedding(config).to(device)(x, torch.arange(length, device=device)[None])
    model = network(f"{source})", HEADS, device=device)
    checks.assert_same_function(model, lambda x: llama.apply_rotary_pos_emb(x, x, *angles)[0], [x], [])


def test_a_grid_matches_qwen2_vl(device):
    qwen = pytest.importorskip("transformers.models.qwen2_vl.modeling_qwen2_vl")
    if not hasattr(qwen, "Qwen2VLVisionRotaryEmbedding"):
        pytest.skip("this release of transformers has no module for the grid's angles")
    embedding = qwen.Qwen2VLVisionRotaryEmbedding(qwen.Qwen2VLVisionConfig(embed_dim=32, num_heads=2)).to(device)
    x = torch.randn(1, 12, 32, device=device)
    angles = embedding(x, torch.cartesian_prod(torch.arange(3), torch.arange(4)).to(device))

    def theirs(x):
        return qwen.apply_rotary_pos_emb_vision(x.view(12, 2, 16), x.view(12, 2, 16), *angles)[0].reshape(x.shape)

    checks.assert_same_function(network("rope(2, spatial_shape=(3, 4))", ("B", 12, 32), device=device), theirs, [x], [])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("converted", [False, True])
def test_angles_keep_their_precision_in_half(dtype, converted, device):
    model = network("rope()", HEADS, device=device, dtype="float32" if converted else dtype).to(dtype)
    x = torch.randn(1, 2, 5000, 32, device=device).to(dtype)
    exact = network("rope()", HEADS, device=device)(x.float())
    assert torch.equal(model["n0"](x), exact.to(dtype))


def test_sizes():
    assert resolve("rope(4)", ("B", "T", "D")).conditions == ("D % 8 == 0",)
    plan = resolve("linear()\nreshape(-1, 6, 4)\nrope(3)", ("B", 5))
    assert plan.output_shape == ("B", 3, 6, 4)


def test_traces():
    checks.assert_traces('rope(2, rope_scaling="yarn", rope_scale=2)')


@pytest.mark.parametrize(
    ("source", "shape", "code", "text"),
    [
        ("rope()", ("B", 8), "E_CONSTRAINT", "rope needs a sequence"),
        ("rope()", ("B", 5, 7), "E_CONSTRAINT", "rope has 7 features, but rotary positions need an even number"),
        ("rope(4)", ("B", 5, 12), "E_CONSTRAINT", "use 3 heads of 4 features"),
        ("rope()", ("B", 2, 5, 7), "E_CONSTRAINT", "heads of 7 features"),
        ("rope(3)", ("B", 2, 5, 8), "E_CONSTRAINT", "read as [B, heads, T, d], has 2"),
        ("rope(spatial_shape=2)", ("B", 4, 6), "E_CONSTRAINT", "a multiple of 4"),
        ("rope(spatial_shape=2)", ("B", 2, 5, 8), "E_CONSTRAINT", "2 × 2 = 4 tokens"),
        ('rope(rope_scaling="yarn")', ("B", 5, 8), "E_ARGUMENT", "set rope_scale"),
        ("rope(rope_original_length=512)", ("B", 5, 8), "E_ARGUMENT", "rope_original_length has no effect"),
        ("rope(rope_theta=500)", ("B", 5, 8), "E_ARGUMENT", "here it is called theta"),
    ],
)
def test_errors(source, shape, code, text):
    checks.assert_refused(source, shape, code, text)
