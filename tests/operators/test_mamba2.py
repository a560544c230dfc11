import pytest
import torch

from hndl import analyze, resolve
from tests.operators import sequence_checks as checks
from tests.operators.sequence_checks import TOKENS, built

SOURCE = "mamba2(heads=4, head_dim=8, d_state=5, {})"


@pytest.mark.parametrize("bias", [False, True])
def test_matches_transformers(bias, device):
    modeling = pytest.importorskip("transformers.models.mamba2.modeling_mamba2")
    if not hasattr(modeling, "Mamba2RMSNormGated"):
        pytest.skip("this release of transformers does not normalize each group by itself")
    config = modeling.Mamba2Config(
        hidden_size=16, num_heads=4, n_groups=4, head_dim=8, state_size=5, conv_kernel=3, chunk_size=8, use_bias=bias,
        use_conv_bias=not bias,
    )  # fmt: skip
    module = built(SOURCE.format(f"d_conv=3, chunk_size=4, bias={bias}, conv_bias={not bias}"), device=device)["n0"]
    checks.assert_matches(module, modeling.Mamba2Mixer(config, 0), dict, [torch.randn(2, 11, 16, device=device)])


@pytest.mark.parametrize("decay", ["weak", "strong", "mixed"])
@pytest.mark.parametrize(("chunk", "length"), [(1, 3), (4, 1), (4, 8), (5, 13), (64, 70)])
def test_chunks_match_the_recurrence(chunk, length, decay, device):
    model = built(SOURCE.format(f"chunk_size={chunk}"), device=device)
    with torch.no_grad():
        if decay != "weak":
            model["n0"].A_log.fill_(6.0)
            model["n0"].dt_bias.fill_(2.0 if decay == "strong" else -10.0)
        if decay == "mixed":  # some tokens wipe the state, and the others keep it
            model["n0"].in_proj.weight[-4:] *= 10
    checks.assert_matches_reference(model, [torch.randn(2, length, 16, device=device)], 1e-3)


def test_it_cannot_see_the_future(device):
    checks.assert_causal(SOURCE.format("chunk_size=4"), device)


def test_the_planned_cost_is_that_of_a_real_run():
    checks.assert_cost_is_real(SOURCE.format("chunk_size=4"))


def test_the_heads_fix_the_width():
    plan = resolve("linear()\nmamba2()", ("B", "T", 5))
    assert plan.output_shape == ("B", "T", 256) and plan.nodes[1].args["d_model"] == 256
    assert not plan.conditions and not plan.nodes[1].probed


def test_traces():
    checks.assert_traces(SOURCE.format("chunk_size=4"))


@pytest.mark.parametrize(
    ("width", "mended"),
    [
        (64, ["mamba2(heads=2)", "mamba2(head_dim=16)"]),
        (50, ["mamba2(heads=10, head_dim=10)", "mamba2(heads=5, head_dim=20)"]),
    ],
)
def test_heads_that_do_not_fit_come_with_edits(width, mended):
    (problem,) = analyze("mamba2()", ("B", "T", width)).diagnostics
    assert (
        problem.code == "E_CONSTRAINT" and f"512 in all, but expands [B, T, {width}] to 2 × {width}" in problem.message
    )
    assert [fix.apply("mamba2()") for fix in problem.fixes if fix.edits] == mended


def test_errors():
    checks.assert_refused("linear()\nmamba2(expand=3)", TOKENS, "E_CONSTRAINT", "not expand=3 times any width")
    checks.assert_refused("mamba2(256)", TOKENS, "E_CONSTRAINT", "d_model=256")
    checks.assert_refused("mamba2(headdim=4)", TOKENS, "E_ARGUMENT", "here it is called head_dim")
