import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from hndl import HNDLWarning, resolve
from hndl.torch import build, network
from tests.operators.basic_support import assert_agree, check_refusal, padded_batch, repaired

SEQUENCE = ("B", "T", 4)
MASKED = {"x": SEQUENCE, "mask": ("B", "T")}
KINDS = {"lstm": nn.LSTM, "gru": nn.GRU}

each_kind = pytest.mark.parametrize("alias", KINDS)
each_stack = pytest.mark.parametrize(("layers", "both"), [(1, False), (3, False), (1, True), (2, True)])


def twin_of(layer, alias, device):
    """PyTorch's own layer, running on the same parameters."""
    twin = KINDS[alias](4, 3, layer.num_layers, batch_first=True, bidirectional=layer.bidirectional, device=device)
    twin.load_state_dict(layer.state_dict())
    return lambda x: torch.func.functional_call(twin, dict(layer.named_parameters()), x)[0]


@each_kind
@each_stack
def test_matches_pytorch(alias, layers, both, device):
    model = network(f"{alias}(3, layers={layers}, bidirectional={both})", SEQUENCE, device=device)
    assert model.plan.output_shape == ("B", "T", 6 if both else 3)
    assert_agree(model, twin_of(model[0], alias, device), torch.randn(2, 7, 4, device=device))


@each_kind
@each_stack
def test_padding_changes_nothing(alias, layers, both, device):
    source = f'{alias}(3, layers={layers}, bidirectional={both}, mask=mask, name="rnn")'
    model = network(source, MASKED, input_dtype={"mask": "bool"}, device=device)
    twin = twin_of(model["rnn"], alias, device)

    def unpadded(x, mask):
        real = torch.cat([twin(row[flags]) for row, flags in zip(x, mask) if flags.any()])
        return real.new_zeros(*mask.shape, real.shape[-1]).masked_scatter(mask[..., None], real)

    assert_agree(model, unpadded, *padded_batch(4, device))


@each_kind
@pytest.mark.parametrize("options", ["", ", mask=mask", ", mask=mask, bidirectional=True"])
def test_dropout_acts_between_layers_and_only_in_training(alias, options, device):
    shapes = MASKED if options else SEQUENCE
    model = network(f"{alias}(3, layers=2, dropout=1.0{options})", shapes, device=device)
    mask = [torch.ones(2, 5, device=device)] if options else []
    first, second = torch.randn(2, 2, 5, 4, device=device)
    # The second layer sees only zeros, and so gives the same for any input.
    assert torch.equal(model(first, *mask), model(second, *mask)) and model(first, *mask).all()
    model.eval()
    assert not torch.allclose(model(first, *mask), model(second, *mask))
    assert torch.equal(model(first, *mask), model(first, *mask))


@each_kind
def test_gradients_cross_a_frozen_layer(alias, device):
    model = network(f"linear(4); {alias}(3, trainable=False)", SEQUENCE, device=device)
    model(torch.randn(2, 5, 4, device=device)).sum().backward()
    assert model[0].weight.grad.any()


@pytest.mark.parametrize(("alias", "gates"), [("lstm", 4), ("gru", 3)])
def test_macs_equal_a_count_by_formula(alias, gates):
    plan = resolve(f"{alias}(3, layers=2, bidirectional=True, mask=mask)", MASKED)
    each_token = 2 * gates * 3 * ((4 + 3) + (6 + 3))
    assert plan.profile(B=2, T=100_000).macs == 2 * 100_000 * each_token


@each_kind
def test_the_meta_device_takes_no_steps(alias):
    class Counter(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.calls += 1
            return func(*args, **(kwargs or {}))

    model = build(resolve(f"{alias}(3, bidirectional=True)", SEQUENCE), "meta")
    with Counter() as counter:
        assert model(torch.empty(2, 500, 4, device="meta")).shape == (2, 500, 6)
    assert counter.calls < 100


@each_kind
def test_sizes_are_inferred(alias):
    assert resolve(f"{alias}()", SEQUENCE, ("B", "T", 10)).nodes[0].args["hidden"] == 10
    assert resolve(f"{alias}(bidirectional=True); pool_tokens()", SEQUENCE, ("B", 10)).nodes[0].args["hidden"] == 5
    check_refusal(f"{alias}(bidirectional=True)", SEQUENCE, "E_CONSTRAINT", "2 × hidden", output_shape=("B", "T", 7))


@each_kind
def test_mistakes(alias):
    check_refusal(f"{alias}(3, num_layers=2)", SEQUENCE, "E_ARGUMENT", "called layers")
    check_refusal(f"{alias}(3, layers=1000000)", SEQUENCE, "E_ARGUMENT", "at most 128")
    check_refusal(f"{alias}(3)", ("B", "T"), "E_CONSTRAINT", "embedding(", input_dtype="int64")
    assert repaired(f"{alias}(3)", ("B", "T")) == f"reshape(-1, 1)\n{alias}(3)"
    assert repaired(f"{alias}(3)", ("B", 4, "L")) == f"transpose(1, 2)\n{alias}(3)"
    with pytest.warns(HNDLWarning, match="with one layer it does nothing"):
        resolve(f"{alias}(3, dropout=0.5)", SEQUENCE)
