from __future__ import annotations

import torch
from torch import nn

from ..operator import STANDARD_WITH_MASK, operator
from ._recurrent import ARGS, SHAPE, SHAPE_TEXT, Recurrent, advice, examples, relation, stepwise


def _step(
    given: torch.Tensor, kept: torch.Tensor, h: torch.Tensor, c: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    i, f, g, o = (given + kept).chunk(4)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


@operator(
    "lstm",
    summary="Read a sequence with a long short-term memory.",
    shape=SHAPE,
    relation=relation,
    shape_text=SHAPE_TEXT,
    args=ARGS,
    examples=examples("lstm"),
    category="sequence",
    capabilities=STANDARD_WITH_MASK,
    advice=advice,
    reference=lambda module: stepwise(module, _step),
    hints={
        "LSTM": "here it is called lstm; the batch comes first, and it returns the whole sequence and no state",
        "LSTMCell": "there is no single step; lstm reads a whole sequence [B, T, D]",
        ",": 'lstm returns only the sequence of outputs, and pool_tokens("last") takes its end',
    },
)
class LSTM(Recurrent, nn.LSTM):  # type: ignore[misc]
    """PyTorch's `nn.LSTM` with the batch first and a zero initial state. It returns the last layer's `h` at each token.

    Each step cuts `weight_ih @ x + bias_ih + weight_hh @ h + bias_hh` into `i, f, g, o`, and sets
    `c = sigmoid(f) * c + sigmoid(i) * tanh(g)` and `h = sigmoid(o) * tanh(c)`.

    The parameters have PyTorch's names: `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0`, then `_l1` and so
    on, with `_reverse` added for the second direction. With `bidirectional`, the forward half of the features comes
    first. `dropout` acts between layers, in training only.

    With `mask`, where nonzero marks a real token, both directions skip the padding, and the output is zero there.
    `pool_tokens("last", mask=mask)` then gives the final state of the forward direction. The backward direction ends at
    the first token, so with `bidirectional`, split the features with `chunk(2, dim=2)` and pool each half at its end.

    As with PyTorch's own layer, `torch.compile` leaves it uncompiled, and `torch.export` needs a fixed length.
    """
