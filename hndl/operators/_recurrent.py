"""What `lstm` and `gru` share: arguments, shapes, masks, and a reference that takes one step at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import Advice, Arg, Example, NodeView
from ._sequence_references import row_by_row
from ._token_axis import sequence_advice

SHAPE = "x[B, T, D], mask?[B, T]:any -> out[B, T, D_out]"
SHAPE_TEXT = "D_out is `hidden`, or twice that with `bidirectional`."
ARGS = {
    "hidden": Arg(
        int, inferable=True, min=1, known_as=("hidden_size", "units"), help="Width of one direction's state."
    ),
    "layers": Arg(
        int, 1, min=1, max=128, positional=False, known_as=("num_layers",), help="How many layers are stacked."
    ),
    "bidirectional": Arg(bool, False, positional=False, help="Also read from the end, and join both results."),
    "dropout": Arg(float, 0.0, min=0, max=1, positional=False, help="Dropout between the layers, while training."),
}


def examples(alias: str) -> list[Example]:
    return [
        Example(f'{alias}(16)\npool_tokens("last")\nlinear()', ("B", "T", 4), ("B", 2), "Classify by the final state."),
        Example(
            f"{alias}(layers=2, bidirectional=True, dropout=0.1, mask=mask)",
            {"x": ("B", "T", 4), "mask": ("B", "T")},
            ("B", "T", 12),
            "Each direction gets half of the width, and skips the padding.",
            input_dtype={"mask": "bool"},
        ),
    ]


def relation(s: NodeView) -> None:
    hidden = s.args["hidden"]
    width = s.axis("out", 2)
    directions = 2 if s.args["bidirectional"] else 1
    if hidden is not None:
        s.axis("out", 2, directions * hidden, because=["hidden"], rule=f"2 × {hidden}" if directions == 2 else "")
    elif width is not None:
        message = f"a bidirectional {s.alias} gives 2 × hidden features, so it cannot give {s.show('out')}"
        remedy = "write hidden, and add linear() to reach this width"
        s.require(width, "%", directions, message, because=[("out", 2)], help=remedy)
        s.arg("hidden", width // directions, because=[("out", 2)], rule=f"{width} / 2" if directions == 2 else "")
    if s.args["dropout"] and s.args["layers"] == 1:
        advice = Advice(f"write dropout({s.args['dropout']}) after it instead")
        s.warn("E_ARGUMENT", f"dropout of {s.alias} acts between layers, so with one layer it does nothing", advice)


def advice(s: NodeView) -> Iterator[Advice]:
    yield from sequence_advice(s)
    if s.failed and s.rank("x") == 3 and not isinstance(s.axis("x", 2), int | None):
        yield Advice("put the features last with transpose(1, 2)", insert="transpose(1, 2)")


class Recurrent(nn.RNNBase):
    """PyTorch's parameters and fused kernel, for a batch-first sequence that starts from a zero state."""

    def __init__(
        self, hidden: int, layers: int, bidirectional: bool, dropout: float, *, D: int, compute_dtype: torch.dtype
    ) -> None:
        options: dict[str, Any] = {"batch_first": True, "dropout": dropout if layers > 1 else 0.0}
        super().__init__(input_size=D, hidden_size=hidden, num_layers=layers, bidirectional=bidirectional, **options)
        if self.weight_ih_l0.dtype != compute_dtype:
            # Unlike the builder's cast, this keeps the weights in the one block that cuDNN wants.
            self.to(compute_dtype)

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        cells: list[Any] = self.all_weights
        if isinstance(x, torch.Tensor) and x.is_meta:
            return self._without_steps(x, cells)
        if mask is None:
            return self._fused(x, [weight for cell in cells for weight in cell], self.num_layers, self.bidirectional)
        # Moving the real tokens to the front hides the padding from them. Packing would do too, but it waits for the
        # lengths to reach the CPU and cannot be exported.
        padding = (mask == 0).unsqueeze(-1)
        seen = (~padding).cumsum(1)
        length = (~padding).sum(1, keepdim=True)
        behind = length + padding.cumsum(1) - 1  # the padding's places, after the real tokens
        forwards = torch.where(padding, behind, seen - 1)
        x = x.masked_fill(padding, 0)
        if not self.bidirectional:
            x = self._in_order(x, forwards, [weight for cell in cells for weight in cell], self.num_layers)
            return x.masked_fill(padding, 0)
        backwards = torch.where(padding, behind, length - seen)
        for layer in range(self.num_layers):
            if layer:
                x = F.dropout(x, self.dropout, self.training)
            pair = zip((forwards, backwards), cells[2 * layer : 2 * layer + 2])
            x = torch.cat([self._in_order(x, order, _one_block(cell), 1) for order, cell in pair], -1)
        return x.masked_fill(padding, 0)

    def _fused(self, x: torch.Tensor, weights: list[torch.Tensor], layers: int, both: bool) -> torch.Tensor:
        if isinstance(x, torch.Tensor) and x.is_cpu and torch.is_autocast_enabled("cpu"):
            # Autocast would pick oneDNN's half-precision kernel even on a processor that has none.
            with torch.autocast("cpu", enabled=False):
                return self._fused(x.to(weights[0].dtype), weights, layers, both)
        zeros = x.new_zeros((layers * (2 if both else 1), x.shape[0], self.hidden_size))
        dropout = self.dropout if self.training else 0.0
        # cuDNN has no backward pass outside training, and gradients must still cross a frozen layer.
        train = self.training or torch.is_grad_enabled()
        has_biases = batch_first = True
        if self.mode == "LSTM":
            return torch.lstm(x, (zeros, zeros), weights, has_biases, layers, dropout, train, both, batch_first)[0]
        return torch.gru(x, zeros, weights, has_biases, layers, dropout, train, both, batch_first)[0]

    def _in_order(
        self, x: torch.Tensor, places: torch.Tensor, weights: list[torch.Tensor], layers: int
    ) -> torch.Tensor:
        """Run one direction with token `t` moved to step `places[t]`, and move the results back."""
        ordered = torch.zeros_like(x).scatter(1, places.expand_as(x), x)
        return self._fused(ordered, weights, layers, False).gather(1, places.expand(-1, -1, self.hidden_size))

    def _without_steps(self, x: torch.Tensor, cells: list[Any]) -> torch.Tensor:
        """On the meta device, which has no values: the same products and shape, without a loop over the tokens."""
        state = x.new_empty((*x.shape[:2], self.hidden_size))
        directions = 2 if self.bidirectional else 1
        for first in range(0, len(cells), directions):
            layer = cells[first : first + directions]
            gates = [F.linear(x, w_ih, b_ih) + F.linear(state, w_hh, b_hh) for w_ih, w_hh, b_ih, b_hh in layer]
            x = torch.cat([gate[..., : self.hidden_size] for gate in gates], -1)
        return x


def _one_block(weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies that lie end to end in memory. cuDNN would make them itself, and warn."""
    parts = torch.cat([weight.flatten() for weight in weights]).split([weight.numel() for weight in weights])
    return [parts[index].view_as(weight) for index, weight in enumerate(weights)]


Step = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


def stepwise(module: Recurrent, step: Step) -> Callable[..., torch.Tensor]:
    """A reference for eval mode. `step(given, kept, h, c)` gets the input's and the state's part of the gates."""

    def direction(row: torch.Tensor, name: str) -> torch.Tensor:
        w_ih, w_hh, b_ih, b_hh = (
            getattr(module, f"{kind}_{name}") for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        h = c = row.new_zeros(module.hidden_size)
        states = []
        for token in row:
            h, c = step(w_ih @ token + b_ih, w_hh @ h + b_hh, h, c)
            states.append(h)
        return torch.stack(states)

    def run(row: torch.Tensor) -> torch.Tensor:
        for layer in range(module.num_layers):
            backwards = [direction(row.flip(0), f"l{layer}_reverse").flip(0)] if module.bidirectional else []
            row = torch.cat([direction(row, f"l{layer}"), *backwards], -1)
        return row

    width = module.hidden_size * (2 if module.bidirectional else 1)
    return lambda x, mask=None: row_by_row(run, x, mask, x.new_zeros(*x.shape[:2], width))
