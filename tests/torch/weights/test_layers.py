"""Layers that keep the same values in different ways."""

import pytest
import torch
from support.modules import Calling
from support.weights import assert_same, both_ways, refusal, scrambled
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from hndl.torch import load_weights, network


def check(config, shapes, theirs, form, **options):
    model = network(config, shapes).eval()
    report = load_weights(model, form(scrambled(theirs)), **options)
    inputs = [torch.randn(2, *port.shape[1:]) for port in model.plan.inputs]
    assert_same(model(*inputs), theirs(*inputs))
    return report


def itself(module):
    return module


@both_ways
@pytest.mark.parametrize("context", [8, 6])
def test_cross_attention(context, form):
    attention = nn.MultiheadAttention(8, 2, kdim=context, vdim=context, batch_first=True)
    theirs = Calling(lambda self, x, c: self.attention(x, c, c)[0], attention=attention)
    check("cross_attention(x, 2, context=c)", {"x": ("B", 5, 8), "c": ("B", 3, context)}, theirs, form)


def attend(q, k, v):
    return (q @ k.mT / 8**0.5).softmax(-1) @ v


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x: self.d(attend(v=self.a(x), k=self.b(x), q=self.c(x))),
        lambda self, x: self.d((self.a(x).mT @ (self.b(x) @ self.c(x).mT / 8**0.5).softmax(-2)).mT),
        lambda self, x: self.d(torch.einsum("bij,bjd->bid", (self.c(x) @ self.a(x).mT / 8**0.5).softmax(2), self.b(x))),
    ],
)
def test_queries_keys_and_values_are_known_by_their_use(function):
    theirs = Calling(function, **{name: nn.Linear(8, 8) for name in "dcba"})
    check("attention(1)", ("B", 5, 8), theirs, itself)
    assert "fit equally" in refusal(network("attention(1)", ("B", 5, 8)), theirs.state_dict())


@both_ways
def test_the_model_is_fused_and_the_source_is_not(form):
    theirs = Calling(
        lambda self, x: attend(self.query(x), self.key(x), self.value(x)),
        **{name: nn.Linear(8, 8) for name in ("value", "key", "query")},
    )
    config = """k, v, q = chunk(linear(24, name="all"), 3, dim=2)
matmul(softmax(matmul(q, transpose(k, 1, 2)) / 8 ** 0.5, -1), v)"""
    report = check(config, ("B", 5, 8), theirs, form)
    assert report.loaded["all.weight"].source == "query.weight + key.weight + value.weight"


def test_a_gate_may_be_the_second_half():
    def gated(self, x):
        up, gate = self.first(x).chunk(2, -1)
        return self.second(up * F.silu(gate))

    theirs = Calling(gated, first=nn.Linear(4, 12, bias=False), second=nn.Linear(6, 4, bias=False))
    check("swiglu(6)", ("B", 5, 4), theirs, itself)
    refusal(network("swiglu(6)", ("B", 5, 4)), theirs.state_dict())


def test_norms_on_fused_queries_and_keys():
    def normed(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        return self.out(attend(k=self.a(k), q=self.b(q), v=v))

    norms = {name: nn.RMSNorm(8, eps=1e-6) for name in "ab"}
    theirs = Calling(normed, qkv=nn.Linear(8, 24), out=nn.Linear(8, 8), **norms)
    check('attention(1, qk_norm="rms_norm", eps=1e-6)', ("B", 5, 8), theirs, itself)


@pytest.mark.parametrize(
    "product",
    [
        lambda x, w: x @ w,
        lambda x, w: x @ w.T,
        lambda x, w: x @ w.T.contiguous(),
        lambda x, w: F.linear(x, w.T.contiguous() * 2),
        lambda x, w: (w @ x.mT).mT,
        lambda x, w: torch.einsum("bti,oi->bto", x, w),
        lambda x, w: torch.einsum("io,bti->bto", w, x),
        lambda x, w: torch.bmm(x, w.expand(len(x), 4, 4)),
        lambda x, w: F.conv1d(x.mT, w[..., None]).mT,
        lambda x, w: F.conv1d(x.mT, w.T[..., None]).mT,
    ],
)
def test_a_bare_square_matrix_is_turned_as_it_is_used(product):
    theirs = Calling(lambda self, x: product(x, self.matrix), matrix=nn.Parameter(torch.empty(4, 4)))
    check("linear(4, bias=False)", ("B", 3, 4), theirs, itself)


def test_a_square_matrix_beside_transposed_ones_is_turned_with_a_note():
    state = {"fc1.weight": torch.randn(4, 8), "fc2.weight": torch.randn(8, 8)}
    state |= {"fc1.bias": torch.randn(8), "fc2.bias": torch.randn(8)}
    model = network("linear(8); linear(8)", ("B", 4))
    [note] = load_weights(model, state).notes
    assert note.startswith("fc2 is square, and was transposed")
    assert torch.equal(model[1].weight, state["fc2.weight"].T)


def test_a_square_matrix_far_from_transposed_ones_is_in_doubt():
    state = {"body.up.weight": torch.randn(4, 8), "body.up.bias": torch.randn(8)}
    state |= nn.ModuleDict({"summary": nn.Linear(8, 8)}).state_dict()
    assert "summary is square" in refusal(network("linear(8); linear(8)", ("B", 4)), state)


@both_ways
def test_a_pointwise_convolution_is_a_linear_layer(form):
    theirs = Calling(lambda self, x: self.mix(x[..., None, None]).flatten(1), mix=nn.Conv2d(4, 6, 1))
    assert check("linear(6)", ("B", 4), theirs, form).loaded["n0.weight"].changes == ("reshaped",)


@both_ways
def test_a_kernel_is_never_turned_to_fit(form):
    refusal(network("conv(4, (1, 3))", ("B", 4, 8, 8)), form(nn.Conv2d(4, 4, (3, 1))))


def test_an_embedding_is_not_a_linear_layer():
    theirs = Calling(lambda self, x: self.table(x.long()), table=nn.Embedding(6, 4))
    refusal(network("linear(6, bias=False)", ("B", 4)), theirs)


@both_ways
def test_a_recurrent_layer(form):
    recurrent = nn.LSTM(4, 4, 2, batch_first=True, bidirectional=True)
    theirs = Calling(lambda self, x: self.recurrent(x)[0], recurrent=recurrent)
    check("lstm(4, layers=2, bidirectional=True)", ("B", 3, 4), theirs, form)
    assert "no place for recurrent." in refusal(network("lstm(4, bidirectional=True)", ("B", 3, 4)), form(theirs))


def old_weight_norm(layer):
    with pytest.warns(FutureWarning):
        return nn.utils.weight_norm(layer)


def pruned(layer):
    return prune.random_unstructured(layer, "weight", 0.5)


@both_ways
@pytest.mark.parametrize(
    "parametrize",
    [parametrizations.weight_norm, parametrizations.spectral_norm, old_weight_norm, nn.utils.spectral_norm, pruned],
)
@pytest.mark.parametrize(("config", "cls"), [("conv(4, 3)", nn.Conv2d), ("deconv(4, 3)", nn.ConvTranspose2d)])
def test_a_parametrized_source_gives_the_weight_that_it_computes(parametrize, config, cls, form):
    theirs = parametrize(cls(4, 4, 3))
    x = torch.randn(2, 4, 5, 5)
    for _ in range(5):  # spectral norm's estimate settles
        theirs(x)
    model = network(config, ("B", 4, 5, 5))
    before = {name: tensor.clone() for name, tensor in theirs.state_dict().items()}
    load_weights(model, form(theirs))
    torch.testing.assert_close(dict(theirs.state_dict()), before, rtol=0, atol=0)
    assert_same(model(x), theirs.eval()(x))


def test_an_unknown_parametrization_needs_the_module():
    theirs = parametrizations.orthogonal(nn.Linear(4, 4))
    model = network("linear(4)", ("B", 4))
    assert "parametrized differently" in refusal(model, theirs.state_dict())
    load_weights(model, theirs)
    assert torch.equal(model[0].weight, theirs.weight)


def test_a_file_with_a_bare_parametrization_is_refused():
    theirs = nn.utils.parametrize.register_parametrization(nn.Linear(4, 4), "weight", nn.Softplus())
    assert "parametrized differently" in refusal(network("linear(4)", ("B", 4)), theirs.state_dict())


@both_ways
def test_spectral_norm_in_the_model(form):
    x = torch.randn(2, 4)
    model = network("linear(6, spectral_norm=True)", ("B", 4)).eval()
    theirs = parametrizations.spectral_norm(nn.Linear(4, 6)).eval()
    assert load_weights(model, form(theirs)).notes == ()
    assert_same(model(x), theirs(x))

    plain = nn.Linear(4, 6)
    with torch.no_grad():
        plain.weight[0] *= 30  # one large singular value, which the estimate finds in a few steps
    [note] = load_weights(model, form(plain)).notes
    assert "spectral norm" in note
    assert_same(model[0].weight, plain.weight / torch.linalg.matrix_norm(plain.weight, 2))
    assert not any(module.training for module in model.modules())


@both_ways
def test_equalized_layers(form):
    x = torch.randn(2, 32)
    model = network("linear(16, equalized=True)", ("B", 32))
    for theirs in (nn.Linear(32, 16), network("linear(16, equalized=True)", ("B", 32))):
        load_weights(model, form(theirs))
        assert_same(model(x), theirs(x))


def test_an_equalized_and_zero_centred_source():
    theirs = network("linear(8, equalized=True); rms_norm(zero_centered=True)", ("B", 4))
    check("linear(8); rms_norm()", ("B", 4), theirs, itself)


TIED = 'embedding(7, 4, name="table"); linear(7, bias={}, name="out", tie={{"weight": "table.weight"}})'


@both_ways
@pytest.mark.parametrize("bias", [True, False])
def test_ties(bias, form):
    ids = torch.tensor([[1, 2, 3]])
    theirs = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=bias))
    tied = network(TIED.format(bias), ("B", 3), input_dtype="int64")
    assert "the model ties" in refusal(tied, form(theirs))

    theirs[1].weight = theirs[0].weight
    untied = network(f"embedding(7, 4); linear(7, bias={bias})", ("B", 3), input_dtype="int64")
    for model in (tied, untied):
        assert load_weights(model, form(theirs)).unused == ()
        assert_same(model(ids), theirs(ids))


@both_ways
def test_shared_nodes(form):
    tower = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
    theirs = Calling(lambda self, a, b: self.left(a) - self.right(b), left=tower, right=tower)
    config = 'def tower(h):\n    linear(4); relu(); linear(4)\nsub(tower(a, name="one"), tower(b, share="one"))'
    report = check(config, {"a": ("B", 4), "b": ("B", 4)}, theirs, form)
    assert (len(report.loaded), report.unused) == (4, ())


@both_ways
def test_a_bias_on_one_side_only(form):
    assert "no place for bias" in refusal(network("linear(2, bias=False)", ("B", 4)), form(nn.Linear(4, 2)))
    assert "has no bias" in refusal(network("linear(2)", ("B", 4)), form(nn.Linear(4, 2, bias=False)))


def test_batch_norm_takes_its_statistics_and_needs_no_counter():
    theirs = scrambled(nn.BatchNorm1d(4))
    theirs.num_batches_tracked += 5
    model = network("batch_norm()", ("B", 4))
    load_weights(model, theirs)
    torch.testing.assert_close(model[0].state_dict(), theirs.state_dict(), rtol=0, atol=0)
    state = {name: tensor for name, tensor in theirs.state_dict().items() if "num_batches" not in name}
    assert load_weights(model, state).missing == {}
    refusal(model, nn.LayerNorm(4).state_dict())


@both_ways
def test_dtypes(form):
    theirs = nn.Linear(4, 2).bfloat16()
    model = network("linear(2)", ("B", 4), dtype="float16")
    assert load_weights(model, form(theirs)).loaded["n0.bias"].changes == ("from bfloat16",)
    assert torch.equal(model[0].weight, theirs.weight.half())
    nn.init.constant_(theirs.bias, 1e6)
    assert "too large for float16" in refusal(model, form(theirs))


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_quantized_weights_are_refused(dtype):
    state = {"fc.weight": torch.ones(2, 4).to(dtype), "fc.bias": torch.ones(2)}
    assert str(dtype).removeprefix("torch.") in refusal(network("linear(2)", ("B", 4)), state)
