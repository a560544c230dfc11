import pytest
import torch

from hndl import resolve
from tests.operators import sequence_checks as checks
from tests.operators.sequence_checks import TOKENS, built, renamed

KINDS = pytest.mark.parametrize("kind", ["channel", "head"])
SOURCE = 'gated_delta_attention(2, decay_kind="{}", {})'


def test_matches_kimi_delta_attention(device):
    kimi = pytest.importorskip("transformers.models.kimi_linear.modeling_kimi_linear")
    config = kimi.KimiLinearConfig(hidden_size=16, linear_num_heads=2, linear_head_dim=6, rms_norm_eps=1e-6)
    names = {name: name for name in ("q_proj", "k_proj", "v_proj", "conv1d", "b_proj", "o_norm", "o_proj")}
    names |= {"a_down": "forget_gate.f_a_proj", "a_proj": "forget_gate.f_b_proj", "dt_bias": "forget_gate.dt_bias"}
    names |= {"g_down": "g_a_proj", "g_proj": "g_b_proj"}
    checks.assert_matches(
        built(SOURCE.format("channel", "head_dim=6, chunk_size=4"), device=device)["n0"],
        kimi.KimiLinearDeltaAttention(config, 0),
        lambda own: renamed(own, names) | {"forget_gate.A_log": own["A_log"].view(1, 1, 2, 1)},
        [torch.randn(2, 11, 16, device=device)],
    )


def test_matches_gated_deltanet(device):
    olmo = pytest.importorskip("transformers.models.olmo_hybrid.modeling_olmo_hybrid")
    config = olmo.OlmoHybridConfig(
        hidden_size=16, num_attention_heads=2, linear_key_head_dim=8, linear_value_head_dim=8,
        linear_allow_neg_eigval=False,
    )  # fmt: skip
    module, twin = (
        built(SOURCE.format("head", "chunk_size=4, eps=1e-5"), device=device)["n0"],
        olmo.OlmoHybridGatedDeltaNet(config, 0),
    )
    if hasattr(twin, "q_conv1d"):
        pytest.skip("this release of transformers has three convolutions where later ones have one")
    checks.assert_matches(module, twin, dict, [torch.randn(2, 11, 16, device=device)])


@KINDS
@pytest.mark.parametrize("decay", ["weak", "strong", "mixed"])
@pytest.mark.parametrize(("chunk", "length"), [(1, 3), (4, 1), (7, 17), (64, 70)])
def test_chunks_match_the_recurrence(kind, chunk, length, decay, device):
    model = built(SOURCE.format(kind, f"chunk_size={chunk}, gate_rank=3, bias=True"), device=device)
    with torch.no_grad():
        if decay != "weak":
            model["n0"].A_log.fill_(6.0)
            model["n0"].dt_bias.fill_(2.0 if decay == "strong" else -10.0)
        if decay == "mixed":  # some tokens wipe the state, and the others keep it
            model["n0"].a_proj.weight *= 10
    checks.assert_matches_reference(model, [torch.randn(2, length, 16, device=device)], 1e-3)


@KINDS
def test_one_token_repeated_without_decay(kind, device):
    """Equal keys, written at full strength, are the hardest case for the triangular solve."""
    model = built(SOURCE.format(kind, ""), device=device)
    with torch.no_grad():
        model["n0"].A_log.fill_(-20.0)
        model["n0"].b_proj.weight.fill_(1.0)
    checks.assert_matches_reference(model, [torch.ones(1, 70, 16, device=device)], 1e-3)


@KINDS
def test_it_cannot_see_the_future(kind, device):
    checks.assert_causal(SOURCE.format(kind, "chunk_size=4"), device)


@KINDS
def test_autocast_leaves_the_recurrence_in_float32(kind):
    model, x = built(SOURCE.format(kind, "chunk_size=4")), torch.randn(2, 11, 16)
    seen = []
    model["n0"].o_norm.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0].dtype))
    with torch.autocast("cpu"):
        assert model(x).isfinite().all()
    assert seen == [torch.float32]


@KINDS
def test_the_planned_cost_is_that_of_a_real_run(kind):
    checks.assert_cost_is_real(SOURCE.format(kind, "chunk_size=4"))


@KINDS
def test_traces(kind):
    checks.assert_traces(SOURCE.format(kind, "chunk_size=4"))


def test_backward_inference():
    plan = resolve("linear()\ngated_delta_attention(4)", ("B", "T", 5), ("B", "T", 24))
    assert plan.nodes[0].args["out_features"] == 24 and not plan.conditions


def test_errors():
    checks.assert_refused("gated_delta_attention(5)", TOKENS, "E_CONSTRAINT", "16 features", "use 4 heads")
    checks.assert_refused("gated_delta_attention(4, chunk_size=10**9)", TOKENS, "E_ARGUMENT", "at most 1024")
