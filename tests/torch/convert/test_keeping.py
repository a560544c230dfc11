"""What is kept in PyTorch and why, what is refused, and that the module stays as it was."""

import copy
import random

import pytest
import torch
from support.modules import Lambda, SmallResNet, Spectrum, assert_same
from torch import nn

from hndl import HNDLError
from hndl.torch import from_module, network

VECTOR = ("B", 8)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return -gradient


def counted(m, x):
    m.calls += 1
    return x * m.calls


def with_backward_hook():
    layer = nn.Linear(8, 8)
    layer.register_full_backward_hook(lambda module, inputs, outputs: (2 * inputs[0],))
    return layer


def with_tensor_hook(x):
    if x.requires_grad:
        x.register_hook(torch.neg)
    return x


def clamped_unseen(how):
    def forward(m, x):
        h = x * 2
        if how == "no_grad":
            with torch.no_grad():
                h.clamp_(-1, 1)
        elif how == "assignment":
            h.data = h.data.clamp(-1e3, 1e3)
        else:
            (h.data if how == "data" else h.detach())[:, :4].clamp_(-1e3, 1e3)
        return h

    return lambda: Lambda(forward)


def with_parameter_hook():
    layer = nn.Linear(8, 8)
    layer.weight.register_hook(torch.zeros_like)
    return layer


UNSAYABLE = {
    "has a hook on a parameter's gradient": with_parameter_hook,
    "changes a tensor in place without autograd seeing it": clamped_unseen("no_grad"),
    "changes a tensor in place without autograd": clamped_unseen("assignment"),
    "changes a tensor in place without": clamped_unseen("data"),
    "changes a tensor in place": clamped_unseen("detach"),
    "calls fft_rfft": lambda: Lambda(lambda m, x: Spectrum()(x).repeat(1, 2)[:, :8]),
    "lets Python decide on a tensor's values": lambda: Lambda(lambda m, x: x if x.sum() > 1e9 else -x),
    "lets Python decide on a random draw": lambda: Lambda(lambda m, x: x if torch.rand(()) < 2 else -x),
    "draws random numbers outside PyTorch": lambda: Lambda(lambda m, x: x if random.random() < 2 else -x),
    "runs clamp only in eval mode": lambda: Lambda(lambda m, x: x + 1 if m.training else (x + 1).clamp(-1e9, 1e9)),
    "gives another result in eval mode": lambda: Lambda(lambda m, x: x * (2 if m.training else 3)),
    "along the batch": lambda: Lambda(lambda m, x: x - x.mean(0)),
    "does other things at another batch size": lambda: Lambda(lambda m, x: x * (1 / len(x))),
    "has its own backward pass": lambda: Lambda(lambda m, x: Reversed.apply(x)),
    "puts a hook on a tensor's gradient": lambda: Lambda(lambda m, x: with_tensor_hook(x * 2)),
    "has a backward hook": with_backward_hook,
    "changes calls as it runs": lambda: Lambda(counted, calls=torch.zeros(())),
    "calculates the weight of its linear": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)),
}


@pytest.mark.parametrize("reason", UNSAYABLE)
def test_the_smallest_module_is_kept_with_its_reason(reason):
    part = UNSAYABLE[reason]()
    block = Lambda(lambda m, x: x + m.odd(m.linear(x)), linear=nn.Linear(8, 8), odd=part)
    module = nn.Sequential(nn.Linear(8, 8), block, nn.Tanh())
    conversion = from_module(module, VECTOR)
    [(name, kept)] = conversion.kept.items()
    assert kept is part
    assert reason in conversion.reasons[name]
    assert f"# Kept in PyTorch: {name}, since" in conversion.source

    rebuilt = network(conversion.source, constants=conversion.kept, device="cpu")
    rebuilt.load_state_dict(conversion.model.state_dict())
    for training in (False, True):
        assert_same(copy.deepcopy(rebuilt), copy.deepcopy(module), [VECTOR], training=training)


def test_a_kept_module_under_no_grad_passes_no_gradient():
    def forward(m, x):
        with torch.no_grad():
            frozen = m.odd(x)
        return x * frozen

    module = Lambda(forward, odd=Lambda(lambda m, x: Reversed.apply(x)))
    conversion = from_module(module, VECTOR)
    assert list(conversion.kept) == ["odd"]
    assert_same(conversion.model, module, [VECTOR])


def test_an_encoder_whose_fast_path_zeroes_the_padding_is_kept():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    module = Lambda(lambda m, x, padding: m.encoder(x, src_key_padding_mask=padding), encoder=encoder)
    conversion = from_module(module, ("B", 6, 8), "B,6:bool")
    assert conversion.kept == {"encoder": encoder}


def test_several_results_are_named_in_order_or_by_their_keys():
    pair = from_module(Lambda(lambda m, x: (x.relu(), [x.tanh()])), VECTOR).model
    named = from_module(Lambda(lambda m, x: {"logits": x.relu(), "hidden": x.tanh()}), VECTOR).model
    x = torch.randn(2, 8)
    torch.testing.assert_close(dict(pair(x)), {"out0": x.relu(), "out1": x.tanh()})
    torch.testing.assert_close(dict(named(x)), {"logits": x.relu(), "hidden": x.tanh()})


def test_results_that_only_training_gives_are_left_out_and_said():
    def forward(m, x):
        return (m.auxiliary(x), m.head(x)) if m.training else m.head(x)

    module = Lambda(forward, head=nn.Linear(8, 2), auxiliary=nn.Linear(8, 2))
    conversion = from_module(module, VECTOR)
    assert "# Left out: 1 result that the module gives only in training." in conversion.source
    assert (conversion.kept, conversion.unused) == ({}, ("auxiliary.weight", "auxiliary.bias"))
    x = torch.randn(4, 8)
    torch.testing.assert_close(conversion.model(x), module(x)[1])


def test_unused_parameters_are_left_out_and_listed():
    conversion = from_module(Lambda(lambda m, x: m.used(x), used=nn.Linear(8, 2), spare=nn.Linear(8, 2)), VECTOR)
    assert conversion.unused == ("spare.weight", "spare.bias")
    assert "spare.weight and spare.bias" in conversion.source


def test_the_text_says_what_it_cannot_hold():
    module = Lambda(lambda m, x: m.norm(sum(m.step(row) for row in x.unbind(1))), step=nn.Linear(8, 8))
    module.norm = nn.BatchNorm1d(8).requires_grad_(False)
    module.step.bias.requires_grad_(False)
    source = from_module(module.double(), ("B", 4, 8)).source
    assert "# This is written out for each of the 4 positions on axis 1 of x." in source
    assert "# Frozen in the module, but not by this text: step.bias, norm.weight and norm.bias." in source
    assert "# The module is float64" in source


def test_a_layer_that_runs_twice_stays_one_layer():
    module = Lambda(lambda m, a, b: m.tower(a) - m.tower(b), tower=nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4)))
    model = from_module(module, VECTOR, VECTOR).model
    assert len(list(model.parameters())) == 4
    assert_same(model, module, [VECTOR, VECTOR], training=True)
    assert_same(model, module, [VECTOR, VECTOR])


def test_modes_and_frozen_weights_carry_over():
    module = SmallResNet(depth=1).eval()
    module.stem.requires_grad_(False)
    model = from_module(module, ("B", 3, 9, 9)).model
    assert not any(part.training for part in model.modules())
    assert [each.requires_grad for each in model.parameters()] == [each.requires_grad for each in module.parameters()]
    assert not {each.data_ptr() for each in model.parameters()} & {each.data_ptr() for each in module.parameters()}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_the_dtype_carries_over(dtype):
    module = nn.Sequential(nn.Linear(8, 4), nn.GELU(), nn.Linear(4, 2)).to(dtype)
    x = torch.randn(3, 8, dtype=dtype)
    torch.testing.assert_close(from_module(module, x).model(x), module(x), rtol=0, atol=0)


def test_a_compiled_module_converts_as_the_plain_one():
    module = SmallResNet(depth=1)
    shape = ("B", 3, 9, 9)
    assert from_module(torch.compile(module, backend="eager"), shape).source == from_module(module, shape).source


class Indirect(nn.Module):
    """Its attributes lead back to itself, and not to a copy."""

    def __init__(self):
        super().__init__()
        self.first = nn.BatchNorm1d(8)
        self.second = nn.BatchNorm1d(8)
        self.closure = lambda x: self.first(x)
        self.forward = self.run

    def run(self, x):
        return self.second(self.closure(x))


@pytest.mark.parametrize("shape", [VECTOR, ("B", 7)])
def test_the_module_and_the_random_state_stay_as_they_were(shape):
    module = Indirect()
    module.second.eval()
    state = copy.deepcopy(module.state_dict())
    random_state = torch.get_rng_state()
    if shape == VECTOR:
        assert from_module(module, shape).kept == {}
    else:
        with pytest.raises(HNDLError):
            from_module(module, shape)
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert [part.training for part in module.modules()] == [True, True, False]
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in module.modules())
    assert torch.equal(torch.get_rng_state(), random_state)


def on_meta():
    with torch.device("meta"):
        return nn.Linear(8, 2)


@pytest.mark.parametrize(
    "make, shape, code, said",
    [
        (lambda: nn.Linear, VECTOR, "E_ARGUMENT", "class"),
        (lambda: nn.Linear(8, 2).state_dict(), VECTOR, "E_ARGUMENT", "module"),
        (lambda: nn.Linear(6, 2), VECTOR, "E_CONSTRAINT", "takes 6 features, but gets 8"),
        (lambda: Lambda(lambda m, x: x if m.training else x @ x), VECTOR, "E_CONVERSION", "fails in eval mode"),
        (lambda: nn.Linear(8, 2), (5, "B", 8), "E_CONVERSION", "each has the batch first"),
        (on_meta, VECTOR, "E_CONVERSION", "meta device"),
        (lambda: nn.LazyLinear(2), VECTOR, "E_CONVERSION", "run it once"),
        (lambda: Lambda(lambda m, x: x.sum()), VECTOR, "E_CONVERSION", "batch"),
        (lambda: Lambda(lambda m, x: None), VECTOR, "E_CONVERSION", "returns no tensor"),
        (lambda: nn.Sequential(nn.Linear(8, 2), nn.Linear(2, 2).half()), VECTOR, "E_CONVERSION", "mixes"),
    ],
)
def test_a_refusal_has_a_code_and_a_remedy(make, shape, code, said):
    with pytest.raises(HNDLError) as raised:
        from_module(make(), shape)
    assert raised.value.code == code
    assert said in str(raised.value)
    assert raised.value.diagnostics[0].help


def test_names_from_the_module_stay_text():
    module = nn.Sequential()
    for name in ('a")\nimport os #', "for", "relu", "größe", "n1"):
        module.add_module(name, nn.Sequential(nn.Linear(8, 8), Lambda(lambda m, x: x - x.mean(0))))
    assert_same(from_module(module, VECTOR).model, module, [VECTOR])
