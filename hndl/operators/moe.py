from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch._subclasses import FakeTensor
from torch.nn import functional as F

from ..operator import STANDARD, Advice, Arg, Example, NodeView, operator
from . import _sequence_references as plain
from ._normalization import widened
from ._token_layers import ACTIVATION, HIDDEN, MLP, check_gated_activation


def _validate(args: Mapping[str, Any]) -> None:
    if args["top_k"] > args["experts"]:
        raise ValueError(
            f"top_k is {args['top_k']}, but a token has only {args['experts']} to choose from; "
            f"write top_k={args['experts']}, or add experts"
        )
    if args["expert_kind"] == "swiglu":
        check_gated_activation(args["activation"], "expert_kind")


def _relation(s: NodeView) -> None:
    if s.args["top_k"] == 1 and s.args["experts"] > 1:
        message = "the router of moe cannot learn with top_k=1: renormalized, the one chosen score is always 1"
        s.warn("E_ARGUMENT", message, Advice("use top_k=2", arguments={"top_k": 2}, likely=True))


def _reference(module: MixtureOfExperts) -> Callable[..., torch.Tensor]:
    def token(x: torch.Tensor) -> torch.Tensor:
        logits = module.router.weight @ x
        scores = logits.softmax(0) if module.scoring == "softmax" else logits.sigmoid()
        best = scores.argsort(descending=True)[: module.top_k].tolist()
        total = torch.stack([scores[n] * plain.mlp(module.experts[n], x) for n in best]).sum(0)
        return module.routed_scaling_factor * total / scores[best].sum()

    return lambda x: torch.stack([token(row) for row in x.flatten(0, -2)]).view(x.shape)


@operator(
    "moe",
    summary="Send each token to a few of many feed-forward experts, and blend their outputs.",
    shape="x[B, ..., D] -> out[B, ..., D]",
    relation=_relation,
    shape_text="The shape is kept.",
    args={
        "experts": Arg(
            int,
            min=1,
            max=2048,
            known_as=("num_experts", "num_local_experts", "n_routed_experts", "n_experts"),
            help="The number of experts.",
        ),
        "hidden": replace(HIDDEN, known_as=("moe_intermediate_size", *HIDDEN.known_as), help="Each expert's width."),
        "top_k": Arg(int, 2, min=1, known_as=("num_experts_per_tok", "k"), help="How many experts each token uses."),
        "activation": ACTIVATION,
        "expert_kind": Arg(str, "mlp", choices=("mlp", "swiglu"), positional=False, help="Plain MLPs, or gated ones."),
        "bias": Arg(bool, True, positional=False, known_as=("use_bias",), help="Give the experts' layers biases."),
        "scoring": Arg(
            str,
            "softmax",
            choices=("softmax", "sigmoid"),
            positional=False,
            known_as=("scoring_func",),
            help="What turns the router's outputs into scores.",
        ),
        "routed_scaling_factor": Arg(
            float, 1.0, min=0, max=1e4, exclusive_min=True, positional=False, help="What the blend's weights sum to."
        ),
    },
    examples=[
        Example("add(x, moe(x, 4, 32))", ("B", "T", 16), note="Two of four experts for each token."),
        Example('moe(8, 12, 3, expert_kind="swiglu", scoring="sigmoid", routed_scaling_factor=2.5)', ("B", 16)),
    ],
    category="sequence",
    capabilities=STANDARD,
    validate=_validate,
    reference=_reference,
    known_as=("MixtureOfExperts", "SparseMoeBlock", "MoELayer"),
)
class MixtureOfExperts(nn.Module):
    """`out = routed_scaling_factor * sum(s[n] * experts[n](x)) / sum(s[n])`, over the `top_k` highest scores `s`.

    The scores are the softmax or the sigmoid of `router(x)`, which has no bias, for each vector along the last axis.
    An expert has `experts.N.up` and `experts.N.down`, and with `expert_kind="swiglu"` also `experts.N.gate`.

    An expert runs on only the tokens that chose it, and one that none chose gets a gradient of zero. No token is
    dropped, there is no balancing loss, and training and evaluation are alike. With `top_k=1` the weight is constant,
    so the router gets no gradient, and a warning says so.
    """

    def __init__(
        self,
        experts: int,
        hidden: int,
        top_k: int,
        activation: str,
        expert_kind: str,
        bias: bool,
        scoring: str,
        routed_scaling_factor: float,
        *,
        D: int,
    ) -> None:
        super().__init__()
        self.top_k = top_k
        self.scoring = scoring
        self.routed_scaling_factor = routed_scaling_factor
        gated = expert_kind == "swiglu"
        self.router = nn.Linear(D, experts, bias=False)
        self.experts = nn.ModuleList(
            MLP(D, hidden, "silu" if gated else activation, bias, gated=gated) for _ in range(experts)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = x.flatten(0, -2)
        logits, chosen = widened(self.router(tokens)).topk(self.top_k, -1)
        # A softmax of the logarithms renormalizes, even when all the chosen scores would round to zero.
        weights = (logits if self.scoring == "softmax" else F.logsigmoid(logits)).softmax(-1)
        weights = weights * self.routed_scaling_factor
        out = torch.zeros_like(tokens, dtype=weights.dtype)
        if not torch.compiler.is_compiling() and (x.is_meta or isinstance(chosen, FakeTensor)):
            # No values to route by. A fake run may be traced, so it weighs every expert; a meta run is for its cost.
            for n, expert in enumerate(self.experts[: self.top_k] if x.is_meta else self.experts):
                out = out + (weights * (chosen == n)).sum(-1, keepdim=True) * expert(tokens)
        else:
            for n, expert in enumerate(self.experts):
                rows, places = (chosen == n).nonzero().unbind(1)
                out.index_add_(0, rows, weights[rows, places].unsqueeze(1) * expert(tokens[rows]))
        return out.to(x.dtype).reshape_as(x)
