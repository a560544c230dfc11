from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, operator


@operator(
    "embedding",
    summary="Look up a learned vector for each token id.",
    shape="ids[B, T]:int64 -> out[B, T, D]",
    args={
        "num_embeddings": Arg(int, min=1, known_as=("input_dim", "vocab_size"), help="How many ids there are."),
        "dim": Arg(
            int, inferable=True, dim="D", min=1, known_as=("embedding_dim", "output_dim"), help="Width of each vector."
        ),
    },
    examples=[
        Example("embedding(100, 16)", ("B", "T"), input_dtype="int64"),
        Example("embedding(100)\npool_tokens()", ("B", 12), ("B", 8), "The width is inferred.", input_dtype="int64"),
    ],
    category="sequence",
    capabilities=STANDARD,
    reference=lambda module: lambda ids: F.one_hot(ids, module.num_embeddings).to(module.weight) @ module.weight,
    known_as=("embed", "token_embedding"),
)
class Embedding(nn.Embedding):
    """`out[b, t] = weight[ids[b, t]]`, with `weight` of shape `[num_embeddings, dim]`, drawn from N(0, 1).

    Ids run from 0 to `num_embeddings - 1`. A head shares the table with `linear(tie={"weight": "<name>.weight"})`.
    """

    def __init__(self, num_embeddings: int, dim: int) -> None:
        super().__init__(num_embeddings, dim)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        try:
            return F.embedding(ids, self.weight)
        except IndexError as error:  # PyTorch's message names neither the id nor the limit
            low = int(ids.min())
            high = int(ids.max())
            problem = f"embedding has ids 0 to {self.num_embeddings - 1}, but gets the id {low if low < 0 else high}"
            remedy = "pad with a valid id, such as 0" if low < 0 else f"make num_embeddings at least {high + 1}"
            error.args = (f"{error}: {problem}; {remedy}",)
            raise
