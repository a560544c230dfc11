"""What `lstm` and `gru` share: arguments, shapes, masks, and a reference that takes one step at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..operator import Advice, Arg, Example, NodeView
from ._token_axis import sequence_advice

SHAPE_TEXT = (
    "D_out is `hidden`, or twice that with `bidirectional`. "
    "A state is `[B, hidden]` for one layer and one direction, and otherwise `[B, layers * directions, hidden]`."
)
_STATE_PORTS = ("h0", "c0", "h", "c")
_SATURATING = 1e4
"""Added to a gate, this makes its sigmoid exactly 0 or 1. It fits in float16."""
ARGS = {
    "hidden": Arg(
        int, inferable=True, min=1, known_as=("hidden_size", "units"), help="Width of one direction's state."
    ),
    "layers": Arg(
        int, 1, min=1, max=128, positional=False, known_as=("num_layers",), help="How many layers are stacked."
    ),
    "bidirectional": Arg(bool, False, positional=False, help="Also read from the end, and join both results."),
    "dropout": Arg(float, 0.0, min=0, max=1, positional=False, help="Dropout between the layers, while training."),
    "return_state": Arg(bool, False, positional=False, help="Also return the final state."),
}


def examples(alias: str, states: Sequence[str]) -> list[Example]:
    results = ", ".join(states)
    passed = ", ".join(f"{state}0={state}" for state in states)
    return [
        Example(f'{alias}(16)\npool_tokens("last")\nlinear()', ("B", "T", 4), ("B", 2), "Classify by the final state."),
        Example(
            f"{alias}(layers=2, bidirectional=True, dropout=0.1, mask=mask)",
            {"x": ("B", "T", 4), "mask": ("B", "T")},
            ("B", "T", 12),
            "Each direction gets half of the width, and skips the padding.",
            input_dtype={"mask": "bool"},
        ),
        Example(
            f"encoded, {results} = {alias}(source, 8, layers=2, mask=mask, return_state=True)\n"
            f"{alias}(target, layers=2, {passed})",
            {"source": ("B", "S", 4), "mask": ("B", "S"), "target": ("B", "T", 6)},
            note="A decoder starts from the encoder's final state, which also gives it its width.",
            input_dtype={"mask": "bool"},
        ),
    ]


def _state(s: NodeView, port: str) -> None:
    layers = s.args["layers"]
    directions = 2 if s.args["bidirectional"] else 1
    cells = layers * directions
    rank = 2 if cells == 1 else 3
    if cells == 1:
        layout = "[B, hidden], for one layer and one direction"
    else:
        layout = f"[B, {cells}, hidden], a row for each layer and direction"
    message = f"{port} of {s.alias} must be {layout}, but it is {s.show(port)}"
    remedy = "states have the batch first, unlike PyTorch's; reshape one, or match layers and bidirectional to it"
    if s.rank(port) not in (None, rank):
        s.error("E_CONSTRAINT", message, help=remedy)
    s.rank(port, rank)
    if cells > 1:
        because = ["layers", "bidirectional"]
        s.require(s.axis(port, 1), "==", cells, message, because=[*because, (port, 1)], help=remedy)
        s.axis(port, 1, cells, because=because, rule=f"{layers} × {directions}")
    if s.args["hidden"] is None:
        s.arg("hidden", s.axis(port, -1), because=[(port, -1)])
    s.axis(port, -1, s.args["hidden"], because=["hidden"])


def relation(s: NodeView) -> None:
    for port in (*s.inputs, *s.outputs):
        if port in _STATE_PORTS:
            _state(s, port)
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


States = list[torch.Tensor]
"""`h`, and for an LSTM `c`, each `[layers * directions, B, hidden]` as PyTorch's kernels have them."""


class Recurrent(nn.RNNBase):
    """PyTorch's parameters and fused kernel, for a sequence and states that have the batch first."""

    return_state = False  # for modules that were pickled without it

    def __init__(
        self,
        hidden: int,
        layers: int,
        bidirectional: bool,
        dropout: float,
        *,
        return_state: bool = False,
        D: int,
        compute_dtype: torch.dtype,
    ) -> None:
        options: dict[str, Any] = {"batch_first": True, "dropout": dropout if layers > 1 else 0.0}
        super().__init__(input_size=D, hidden_size=hidden, num_layers=layers, bidirectional=bidirectional, **options)
        self.return_state = return_state
        if self.weight_ih_l0.dtype != compute_dtype:
            # Unlike the builder's cast, this keeps the weights in the one block that cuDNN wants.
            self.to(compute_dtype)

    def forward(
        self,
        x: torch.Tensor,
        mask: torch.Tensor | None = None,
        h0: torch.Tensor | None = None,
        c0: torch.Tensor | None = None,
    ) -> torch.Tensor | tuple[torch.Tensor, ...]:
        cells: list[Any] = self.all_weights
        given = (h0, c0) if self.mode == "LSTM" else (h0,)
        states = [self._start(x, state, len(cells)) for state in given]
        if isinstance(x, torch.Tensor) and x.is_meta:
            out = self._without_steps(x, cells)
        elif mask is None:
            weights = [weight for cell in cells for weight in cell]
            out, states = self._fused(x, states, weights, self.num_layers, self.bidirectional)
        else:
            out, states = self._masked(x, states, cells, padding=(mask == 0).unsqueeze(-1))
        if not self.return_state:
            return out
        if len(cells) == 1:
            return out, *(state[0] for state in states)
        return out, *(state.transpose(0, 1).contiguous() for state in states)

    def _start(self, x: torch.Tensor, state: torch.Tensor | None, cells: int) -> torch.Tensor:
        if state is None:
            return x.new_zeros((cells, x.shape[0], self.hidden_size))
        return state.unsqueeze(0) if cells == 1 else state.transpose(0, 1).contiguous()

    def _fused(
        self, x: torch.Tensor, states: States, weights: list[torch.Tensor], layers: int, both: bool
    ) -> tuple[torch.Tensor, States]:
        if isinstance(x, torch.Tensor) and x.is_cpu and torch.is_autocast_enabled("cpu"):
            # Autocast would pick oneDNN's half-precision kernel even on a processor that has none.
            with torch.autocast("cpu", enabled=False):
                return self._fused(x.to(weights[0].dtype), states, weights, layers, both)
        states = [state.to(x.dtype) for state in states]  # under autocast, they may come in another precision
        dropout = self.dropout if self.training else 0.0
        # cuDNN has no backward pass outside training, and gradients must still cross a frozen layer.
        train = self.training or torch.is_grad_enabled()
        has_biases = batch_first = True
        if self.mode == "LSTM":
            lstm = torch.lstm(x, states, weights, has_biases, layers, dropout, train, both, batch_first)
            return lstm[0], [lstm[1], lstm[2]]
        gru = torch.gru(x, states[0], weights, has_biases, layers, dropout, train, both, batch_first)
        return gru[0], [gru[1]]

    def _masked(
        self, x: torch.Tensor, states: States, cells: list[Any], padding: torch.Tensor
    ) -> tuple[torch.Tensor, States]:
        """`padding` is `[B, T, 1]`. The states that come back are right only with `return_state`."""
        # Moving the real tokens to the front hides the padding from them. Packing would do too, but it waits for the
        # lengths to reach the CPU and cannot be exported.
        seen = (~padding).cumsum(1)
        length = (~padding).sum(1, keepdim=True)
        behind = length + padding.cumsum(1) - 1  # the padding's places, after the real tokens
        orders = [torch.where(padding, behind, seen - 1)]
        x = x.masked_fill(padding, 0)
        if self.bidirectional:
            orders.append(torch.where(padding, behind, length - seen))
        elif not self.return_state:  # all the layers can run in one call
            weights = [weight for cell in cells for weight in cell]
            x, states = self._fused(_to_steps(x, orders[0]), states, weights, self.num_layers, False)
            return _from_steps(x, orders[0]).masked_fill(padding, 0), states

        finals = []
        for layer in range(self.num_layers):
            if layer:
                x = F.dropout(x, self.dropout, self.training)
            halves = []
            for index, order in enumerate(orders, layer * len(orders)):
                start = [state[index : index + 1] for state in states]
                steps, final = self._one_cell(_to_steps(x, order), start, cells[index], length)
                halves.append(_from_steps(steps, order))
                finals.append(final)
            x = torch.cat(halves, -1)
        return x.masked_fill(padding, 0), [torch.cat(parts) for parts in zip(*finals)]

    def _one_cell(
        self, x: torch.Tensor, start: States, weights: list[torch.Tensor], length: torch.Tensor
    ) -> tuple[torch.Tensor, States]:
        """Run one layer in one direction, over rows whose first `length` tokens are real."""
        if self.return_state and self.mode == "LSTM":
            # The kernel gives c only at the very end. One more feature, which is 1 at the padding, shuts the input
            # gate and opens the forget gate there, and so carries the last real c to the end.
            is_padding = torch.arange(x.shape[1], device=x.device)[:, None] >= length
            x = torch.cat([x, is_padding.to(x.dtype)], -1)
            gate = weights[0].new_ones((self.hidden_size, 1))
            column = torch.cat([push * gate for push in (-_SATURATING, _SATURATING, 0.0, 0.0)])
            weights = [torch.cat([weights[0], column], 1), *weights[1:]]
        steps, final = self._fused(x, start, _one_block(weights), 1, False)
        if self.return_state:
            history = torch.cat([start[0].transpose(0, 1).to(steps.dtype), steps], 1)
            final[0] = _from_steps(history, length).transpose(0, 1)
        return steps, final

    def _without_steps(self, x: torch.Tensor, cells: list[Any]) -> torch.Tensor:
        """On the meta device, which has no values: the same products and shape, without a loop over the tokens."""
        state = x.new_empty((*x.shape[:2], self.hidden_size))
        directions = 2 if self.bidirectional else 1
        for first in range(0, len(cells), directions):
            layer = cells[first : first + directions]
            gates = [F.linear(x, w_ih, b_ih) + F.linear(state, w_hh, b_hh) for w_ih, w_hh, b_ih, b_hh in layer]
            x = torch.cat([gate[..., : self.hidden_size] for gate in gates], -1)
        return x.cumsum(1)  # so that its receptive field takes in the other tokens


def _to_steps(x: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """Move token `t` to step `places[t]`."""
    return torch.zeros_like(x).scatter(1, places.expand_as(x), x)


def _from_steps(x: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """Take token `t` from step `places[t]`."""
    return x.gather(1, places.expand(-1, -1, x.shape[2]))


def _one_block(weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies that lie end to end in memory. cuDNN would make them itself, and warn."""
    parts = torch.cat([weight.flatten() for weight in weights]).split([weight.numel() for weight in weights])
    return [parts[index].view_as(weight) for index, weight in enumerate(weights)]


Step = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


def stepwise(module: Recurrent, step: Step) -> Callable[..., Any]:
    """A reference for eval mode. `step(given, kept, h, c)` gets the input's and the state's part of the gates."""
    suffixes = ("", "_reverse") if module.bidirectional else ("",)

    def direction(
        x: torch.Tensor, real: torch.Tensor, h: torch.Tensor, c: torch.Tensor, name: str
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        w_ih, w_hh, b_ih, b_hh = (
            getattr(module, f"{kind}_{name}") for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        outputs = {}
        for t in sorted(range(x.shape[1]), reverse=name.endswith("reverse")):
            token = x[:, t].where(real[:, t], 0)
            next_h, next_c = step(token @ w_ih.T + b_ih, h @ w_hh.T + b_hh, h, c)
            h = next_h.where(real[:, t], h)
            c = next_c.where(real[:, t], c)
            outputs[t] = h.where(real[:, t], 0)
        return torch.stack([outputs[t] for t in sorted(outputs)], 1), h, c

    def run(
        x: torch.Tensor,
        mask: torch.Tensor | None = None,
        h0: torch.Tensor | None = None,
        c0: torch.Tensor | None = None,
    ) -> Any:
        real = (x.new_ones(x.shape[:2]) if mask is None else mask)[..., None] != 0
        zeros = x.new_zeros(len(x), module.num_layers * len(suffixes), module.hidden_size)
        hs, cs = (list((zeros if state is None else state.reshape(zeros.shape)).unbind(1)) for state in (h0, c0))
        for layer in range(module.num_layers):
            halves = []
            for cell, suffix in enumerate(suffixes, layer * len(suffixes)):
                half, hs[cell], cs[cell] = direction(x, real, hs[cell], cs[cell], f"l{layer}{suffix}")
                halves.append(half)
            x = torch.cat(halves, -1)
        finals = [torch.stack(rows, 1).squeeze(1) for rows in ((hs, cs) if module.mode == "LSTM" else (hs,))]
        return (x, *finals) if module.return_state else x

    return run
