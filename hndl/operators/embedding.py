from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import STANDARD, Arg, Example, NodeView, operator


def _validate(args: Mapping[str, Any]) -> None:
    count = args["num_embeddings"]
    index = args["padding_idx"]
    if isinstance(index, int) and not -count <= index < count:
        raise ValueError(f"padding_idx={index} is not one of the {count} ids; they run from 0 to {count - 1}")


def _relation(s: NodeView) -> None:
    if s.rank("ids") is None and s.settled():
        s.rank("ids", 2)


def _reference(module: Embedding) -> Callable[..., torch.Tensor]:
    def run(ids: torch.Tensor) -> torch.Tensor:
        rows = [row.detach() if index == module.padding_idx else row for index, row in enumerate(module.weight)]
        return F.one_hot(ids, module.num_embeddings).to(module.weight) @ torch.stack(rows)

    return run


@operator(
    "embedding",
    summary="Look up a learned vector for each token id or label.",
    shape="ids[B, ...]:int64 -> out[B, ..., D]",
    relation=_relation,
    shape_text="`out` has the axes of `ids` and then `dim`: `[B, T]` gives `[B, T, dim]`, and `[B]` gives `[B, dim]`.",
    args={
        "num_embeddings": Arg(int, min=1, known_as=("input_dim", "vocab_size"), help="How many ids there are."),
        "dim": Arg(
            int, inferable=True, dim="D", min=1, known_as=("embedding_dim", "output_dim"), help="Width of each vector."
        ),
        "padding_idx": Arg(
            int,
            "none",
            words=("none",),
            positional=False,
            known_as=("pad_token_id", "padding_index"),
            help="An id whose vector starts at zero and gets no gradient; a negative one counts from the end.",
        ),
    },
    validate=_validate,
    examples=[
        Example("embedding(100, 16)", ("B", "T"), input_dtype="int64"),
        Example("embedding(100)\npool_tokens()", ("B", 12), ("B", 8), "The width is inferred.", input_dtype="int64"),
        Example("embedding(100, 16, padding_idx=0)", ("B", "T"), note="Id 0 is padding.", input_dtype="int64"),
        Example("embedding(10, 16)", ("B",), note="One class label an example.", input_dtype="int64"),
    ],
    category="sequence",
    capabilities=STANDARD,
    reference=_reference,
    known_as=("embed", "token_embedding"),
)
class Embedding(nn.Embedding):
    """`out[b, t] = weight[ids[b, t]]`, with `weight` of shape `[num_embeddings, dim]`, drawn from N(0, 1).

    Ids run from 0 to `num_embeddings - 1`. A head shares the table with `linear(tie={"weight": "<name>.weight"})`.

    The row `padding_idx` starts at zero, also after `init=`, and lookups give it no gradient. As in PyTorch, a head
    that shares the table still trains it, and a table that is loaded, or tied to another node's, keeps its values.
    """

    def __init__(self, num_embeddings: int, dim: int, *, padding_idx: int | str = "none") -> None:
        super().__init__(num_embeddings, dim, padding_idx if isinstance(padding_idx, int) else None)
        self.rows_starting_at_zero = {} if self.padding_idx is None else {"weight": self.padding_idx}

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        try:
            return F.embedding(ids, self.weight, self.padding_idx)
        except IndexError as error:  # PyTorch's message names neither the id nor the limit
            low = int(ids.min())
            high = int(ids.max())
            problem = f"embedding has ids 0 to {self.num_embeddings - 1}, but gets the id {low if low < 0 else high}"
            remedy = "pad with a valid id, such as 0" if low < 0 else f"make num_embeddings at least {high + 1}"
            error.args = (f"{error}: {problem}; {remedy}",)
            raise
