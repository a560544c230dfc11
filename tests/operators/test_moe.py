import pytest
import torch
from support.helpers import need_torch
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from hndl import analyze, resolve
from tests.operators import sequence_checks as checks
from tests.operators.sequence_checks import TOKENS, built


def stacked(own):
    """Our router and gated experts as transformers stores them."""
    gate, up, down = (torch.stack([own[f"experts.{n}.{p}.weight"] for n in range(5)]) for p in ("gate", "up", "down"))
    return {
        "gate.weight": own["router.weight"],
        "experts.gate_up_proj": torch.cat([gate, up], 1),
        "experts.down_proj": down,
    }


@pytest.mark.parametrize("top_k", [2, 5])
def test_matches_mixtral(top_k, device):
    mixtral = pytest.importorskip("transformers.models.mixtral.modeling_mixtral")
    config = mixtral.MixtralConfig(
        hidden_size=16, intermediate_size=12, num_local_experts=5, num_experts_per_tok=top_k,
        experts_implementation="eager",
    )  # fmt: skip
    module = built(f'moe(5, 12, {top_k}, expert_kind="swiglu", bias=False)', device=device)["n0"]
    checks.assert_matches(
        module, mixtral.MixtralSparseMoeBlock(config), stacked, [torch.randn(2, 9, 16, device=device)]
    )


def test_sigmoid_scores_match_deepseek(device):
    deepseek = pytest.importorskip("transformers.models.deepseek_v3.modeling_deepseek_v3")
    config = deepseek.DeepseekV3Config(
        hidden_size=16, moe_intermediate_size=12, n_routed_experts=5, num_experts_per_tok=3, n_group=1, topk_group=1,
        routed_scaling_factor=2.5, experts_implementation="eager",
    )  # fmt: skip
    twin = deepseek.DeepseekV3MoE(config)
    twin.shared_experts = torch.nn.Identity()
    source = 'moe(5, 12, 3, expert_kind="swiglu", bias=False, scoring="sigmoid", routed_scaling_factor=2.5)'
    x = torch.randn(2, 9, 16, device=device)
    checks.assert_matches(built(source, device=device)["n0"], twin, stacked, [x], lambda twin, x: twin(x) - x)


def test_scores_that_all_round_to_zero_still_blend(device):
    model = built('moe(3, 4, scoring="sigmoid")', ("B", 16), device)
    with torch.no_grad():
        model["n0"].router.weight.copy_(torch.tensor([-20.0, -20.0, -30.0])[:, None])
    x, (first, second, _) = torch.ones(1, 16, device=device), model["n0"].experts
    torch.testing.assert_close(model(x), (first(x) + second(x)) / 2)


def test_an_idle_expert_gets_a_zero_gradient(device):
    model = built("moe(6, 4)", ("B", 16), device)
    model(torch.randn(1, 16, device=device)).sum().backward()
    assert sum(bool(expert.down.bias.grad.any()) for expert in model["n0"].experts) == 2


@pytest.mark.parametrize(("kind", "layers"), [("mlp", 2), ("swiglu", 3)])
def test_a_token_costs_top_k_experts(kind, layers):
    model, macs = built(f'moe(8, 12, 3, expert_kind="{kind}")'), 10 * (16 * 8 + 3 * layers * 16 * 12)
    with FlopCounterMode(display=False) as counter:
        model(torch.randn(1, 10, 16))
    assert model.plan.profile(T=10).macs == macs == counter.get_total_flops() // 2


def test_a_graph_traced_from_fake_tensors_routes_real_ones():
    module, x = built("moe(4, 12)")["n0"], torch.randn(2, 9, 16)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        graph = torch.fx.experimental.proxy_tensor.make_fx(module)(mode.from_tensor(x))
    torch.testing.assert_close(graph(x), module(x))


def test_traces():
    need_torch("2.10", "compiling sizes that depend on values")
    checks.assert_traces("moe(3, 8)")


def test_backward_inference():
    assert resolve("linear()\nmoe(4, 8)", ("B", 3), ("B", 16)).nodes[0].args["out_features"] == 16


def test_a_router_that_cannot_learn_is_pointed_out():
    analysis = analyze("moe(4, 8, 1)", TOKENS)
    (warning,) = analysis.diagnostics
    assert analysis.plan and "cannot learn with top_k=1" in warning.message
    assert warning.fixes[0].apply("moe(4, 8, 1)") == "moe(4, 8, 2)"
    assert not analyze("moe(1, 8, 1)", TOKENS).diagnostics


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("2, 8, 3", "top_k is 3, but a token has only 2 to choose from"),
        ("10**9, 8", "at most 2048"),
        ('4, 8, expert_kind="swiglu", activation="relu"', "always gates with silu"),
        ("4, 8, num_experts_per_tok=2", "here it is called top_k"),
    ],
)
def test_errors(arguments, text):
    checks.assert_refused(f"moe({arguments})", TOKENS, "E_ARGUMENT", text)
