"""The initial and final states of lstm and gru."""

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

from hndl import resolve
from tests.operators.sequence_checks import MASKS, assert_refused, assert_same_function, built

KINDS = {"lstm": (nn.LSTM, ["h", "c"]), "gru": (nn.GRU, ["h"])}
SEQUENCE = ("B", "T", 4)

each_kind = pytest.mark.parametrize("alias", KINDS)
each_stack = pytest.mark.parametrize(("layers", "both"), [(1, False), (3, False), (1, True), (2, True)])


def stateful(alias, layers, both, device, *, masked, returned=True):
    """A model that takes x, the states and perhaps a mask; PyTorch's layer on its parameters; and a state's sizes."""
    cls, states = KINDS[alias]
    cells = layers * (2 if both else 1)
    sizes = (3,) if cells == 1 else (cells, 3)
    shapes = {"x": SEQUENCE} | {f"{name}0": ("B", *sizes) for name in states} | ({"mask": ("B", "T")} if masked else {})
    ports = ", ".join(f"{name}={name}" for name in shapes if name != "x")
    results = ["y", *states] if returned else ["y"]
    source = f"{', '.join(results)} = {alias}(layers={layers}, bidirectional={both}, {ports}, return_state={returned})"
    dtypes = {"mask": "int64"} if masked else None
    model = built(source, shapes, device, output_shape=dict.fromkeys(results), input_dtype=dtypes)
    twin = cls(4, 3, layers, batch_first=True, bidirectional=both, device=device)

    def theirs(x, *given):
        start = [state.reshape(-1, cells, 3).transpose(0, 1).contiguous() for state in given]
        parameters = dict(model["n0"].named_parameters())
        out, final = torch.func.functional_call(twin, parameters, (x, tuple(start) if alias == "lstm" else start[0]))
        return out, *(state.transpose(0, 1).reshape(-1, *sizes) for state in (final if alias == "lstm" else [final]))

    return model, theirs, [sizes] * len(states)


def joined(results):
    if isinstance(results, torch.Tensor):
        return results.flatten(1)
    return torch.cat([part.flatten(1) for part in (results.values() if isinstance(results, dict) else results)], 1)


@each_kind
@each_stack
def test_states_match_pytorch(alias, layers, both, device):
    model, theirs, states = stateful(alias, layers, both, device, masked=False)
    inputs = [torch.randn(2, *sizes, device=device) for sizes in [(5, 4), *states]]
    assert_same_function(lambda *a: joined(model(*a)), lambda *a: joined(theirs(*a)), inputs, list(model.parameters()))


@each_kind
@each_stack
@pytest.mark.parametrize("returned", [True, False])
def test_masked_states_are_those_of_packed_sequences(alias, layers, both, returned, device):
    model, theirs, states = stateful(alias, layers, both, device, masked=True, returned=returned)
    mask = torch.tensor(MASKS[:-1], device=device)
    real = mask != 0

    def packed(x, *given):
        out, *final = theirs(rnn.pack_sequence([row[keep] for row, keep in zip(x, real)], enforce_sorted=False), *given)
        tokens = torch.cat(rnn.unpack_sequence(out))
        out = tokens.new_zeros(*real.shape, tokens.shape[1]).index_put((real,), tokens)
        return joined([out, *final] if returned else out)

    inputs = [torch.randn(len(mask), *sizes, device=device) for sizes in [(7, 4), *states]]
    inputs[0][~real] = torch.nan
    assert_same_function(lambda *a: joined(model(*a, mask)), packed, inputs, list(model.parameters()))


@each_kind
def test_a_long_row_of_padding_keeps_its_initial_state_exactly(alias, device):
    model, _, states = stateful(alias, 2, True, device, masked=True)
    given = [torch.randn(2, *sizes, device=device) for sizes in states]
    mask = torch.zeros(2, 500, dtype=torch.int64, device=device)
    out, *final = model(torch.randn(2, 500, 4, device=device), *given, mask).values()
    assert not out.any()
    torch.testing.assert_close(final, given, rtol=0, atol=0)


@each_kind
def test_states_survive_autocast(alias, device):
    model, _, states = stateful(alias, 2, False, device, masked=True)
    inputs = [torch.randn(5, *sizes, device=device) for sizes in [(7, 4), *states]]
    mask = torch.tensor(MASKS, device=device)
    with torch.autocast(torch.device(device).type):
        found = joined(model["n0"](inputs[0], mask, *(state.bfloat16() for state in inputs[1:])))
    torch.testing.assert_close(found.float(), joined(model(*inputs, mask)), rtol=0.03, atol=0.03)


def test_the_hidden_size_is_inferred_to_and_from_a_state():
    shapes = {"x": SEQUENCE, "z": ("B", 5)}
    assert resolve("gru(x, h0=z)", shapes).output_shape == ("B", "T", 5)
    plan = resolve("lstm(x, 6, layers=2, bidirectional=True, c0=reshape(linear(z)))", shapes)
    assert plan.nodes[0].args["out_features"] == 24
    plan = resolve("y, h = gru(layers=3, return_state=True)\nout = h", SEQUENCE, ("B", 3, 7))
    assert plan.nodes[0].args["hidden"] == 7


@pytest.mark.parametrize(
    ("source", "state", "code", "text"),
    [
        ("lstm(x, h0=z)", ("B", 1, 3), "E_CONSTRAINT", "must be [B, hidden]"),
        ("lstm(x, layers=2, c0=z)", ("B", 3), "E_CONSTRAINT", "must be [B, 2, hidden]"),
        ("gru(x, layers=2, bidirectional=True, h0=z)", ("B", 2, 3), "E_CONSTRAINT", "must be [B, 4, hidden]"),
        ("gru(x, 5, h0=z)", ("B", 3), "E_CONSTRAINT", "[B, 3]"),
        ("gru(x, h0=z)", ("B", "N"), "E_CONSTRAINT", "free axis N"),
        ("gru(x, 3, h0=z, c0=z)", ("B", 3), "E_ARGUMENT", "a gru has one state"),
        ("lstm(x, 3, h0=z, hx=z)", ("B", 3), "E_ARGUMENT", "h0= and c0="),
    ],
)
def test_refusals(source, state, code, text):
    assert_refused(source, {"x": SEQUENCE, "z": state}, code, text)
