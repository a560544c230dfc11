"""Devices, dtypes, seeds and the options on parameters."""

import pytest
import torch
from support.helpers import raised
from torch import nn

from hndl import resolve
from hndl.torch import build, copy_weights, network, parameter_counts

X = ("B", 4)
CNN = "conv(4, 3); batch_norm(); relu(); max_pool(2); flatten(); linear(3)"
IMAGE = ("B", 1, 8, 8)


def test_trains_exactly_as_the_same_network_written_by_hand(device):
    model = network(CNN, IMAGE, device=device, initialization_seed=5)
    torch.manual_seed(5)
    with device:
        twin = nn.Sequential(
            nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3)
        )
    x = torch.randn(6, 1, 8, 8, device=device)
    for net in (model, twin):
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            net(x).square().mean().backward()
            optimizer.step()
    assert list(model.state_dict()) == [f"nodes.n_n{key}" for key in twin.state_dict()]
    torch.testing.assert_close(list(model.state_dict().values()), list(twin.state_dict().values()))


@pytest.mark.parametrize("dtype", ["float32", "float16", torch.bfloat16])
def test_dtypes(dtype, device):
    expected = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    model = network(CNN, IMAGE, dtype=dtype, device=device, initialization_seed=0)
    assert model(torch.randn(2, 1, 8, 8, device=device, dtype=expected)).dtype == expected
    full = network(CNN, IMAGE, device=device, initialization_seed=0)
    assert torch.equal(model[0].weight, full[0].weight.to(expected))


def test_a_seed_repeats_the_weights_and_leaves_the_random_state_alone(device):
    def states():
        return [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_available() else [])]

    before = states()
    first, second, other = (network("linear(8)", X, device=device, initialization_seed=n)[0].weight for n in (1, 1, 2))
    assert all(map(torch.equal, before, states()))
    assert torch.equal(first, second) and not torch.equal(first, other)
    assert not torch.equal(*(network("linear(8)", X, device=device)[0].weight for _ in range(2)))
    assert raised(network, "relu()", X, initialization_seed=-1).code == "E_ARGUMENT"


def test_devices():
    with torch.device("meta"):
        assert network("linear(8)", X).device.type == network("relu()", X).device.type == "meta"
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    assert network("linear(8)", X, device="auto").device.type == best
    for absent in ("cuda:99", "gpu", "xla", 99):
        assert raised(network, "linear(8)", X, device=absent).code == "E_RUNTIME"


def test_modules_are_made_on_meta_and_then_on_the_device_itself(registry, device):
    made = []

    @registry.operator("op", summary="For tests.", shape="x[B, D] -> out[B, D]")
    class Op(nn.Identity):
        def __init__(self, *, D):
            super().__init__()
            self.weight = nn.Parameter(torch.empty(D))
            made.append(self.weight.device.type)

    network("op()", X, registry=registry, device=device)
    assert made == ["meta", device.type]
    assert raised(network, "linear(5); op()", X, registry=registry, limits={"max_state_bytes": 9}).code == "E_RESOURCE"
    assert made[2:] == ["meta"]


def test_a_model_built_in_inference_mode_can_train():
    with torch.inference_mode():
        model = network("linear(2)", X, dtype="bfloat16")
    model(torch.ones(1, 4, dtype=torch.bfloat16)).sum().backward()
    assert model[0].weight.grad is not None


@pytest.mark.parametrize(
    ("written", "function", "keywords"),
    [
        ("xavier_uniform(gain=0.5)", nn.init.xavier_uniform_, {"gain": 0.5}),
        ("xavier_normal", nn.init.xavier_normal_, {}),
        ("kaiming_uniform(a=0.2)", nn.init.kaiming_uniform_, {"a": 0.2}),
        (
            'kaiming_normal(mode="fan_out", nonlinearity="relu")',
            nn.init.kaiming_normal_,
            {"mode": "fan_out", "nonlinearity": "relu"},
        ),
        ("truncated_normal(std=0.02)", nn.init.trunc_normal_, {"std": 0.02}),
        ("normal(1, 2)", nn.init.normal_, {"mean": 1, "std": 2}),
        ("uniform(a=-3, b=3)", nn.init.uniform_, {"a": -3, "b": 3}),
        ("orthogonal()", nn.init.orthogonal_, {}),
        ("0.25", nn.init.constant_, {"val": 0.25}),
    ],
)
def test_init(written, function, keywords, device):
    model = network(f'linear(8, init={{"weight": {written}}})', X, device=device, initialization_seed=3)
    torch.manual_seed(3)
    torch.testing.assert_close(model[0].weight, function(nn.Linear(4, 8, device=device).weight, **keywords))


def test_init_reaches_a_weight_under_spectral_norm():
    layer = network('linear(8, spectral_norm=True, init={"weight": orthogonal(gain=3)})', X)[0].eval()
    torch.testing.assert_close(torch.linalg.svdvals(layer.parametrizations.weight.original), torch.full((4,), 3.0))
    torch.testing.assert_close(torch.linalg.svdvals(layer.weight), torch.ones(4), atol=1e-3, rtol=0)


def test_trainable_by_the_longest_prefix():
    model = network('resblock(4, trainable={"conv1": False, "norm1": False, "norm1.bias": True})', ("B", 4, 5, 5))
    assert [name for name, p in model[0].named_parameters() if not p.requires_grad] == ["conv1.weight", "norm1.weight"]
    model = network("def f(h): linear(4); linear(4, trainable=True)\nf(trainable=False)", X)
    assert [layer.weight.requires_grad for layer in model] == [False, True]


def test_frozen_batch_norm_does_not_drift_until_it_is_thawed():
    model = network("batch_norm(trainable=False); batch_norm()", X)
    for net in (model, model.train(), model[:2].train()):
        net(torch.randn(8, 4) + 5)
    assert [int(layer.num_batches_tracked) for layer in model] == [0, 3]
    model.requires_grad_(True).train()
    assert model[0].training


def test_tied_weights_are_one_parameter(device):
    source = 'embedding(10, 4, name="embed"); linear(10, name="head", tie={"weight": "embed.weight"})'
    model = network(source, ("B", 3), input_dtype="int64", dtype="bfloat16", device=device)
    assert model["head"].weight is model["embed"].weight
    assert parameter_counts(model) == {"embed": 40, "head": 10}
    model = model.float()
    assert model["head"].weight is model["embed"].weight


def test_ties_chain_and_look_in_their_own_block_first():
    source = 'def pair(h):\n    linear(4, name="a"); linear(4, name="b", tie={"weight": "a.weight"})\npair(); pair()\n'
    model = network(source + 'linear(4, tie={"weight": "block.weight"})'.replace("block", "pair_1_b"), X)
    assert [[layer.weight is other.weight for other in model].index(True) for layer in model] == [0, 0, 2, 2, 2]


@pytest.mark.parametrize(
    ("options", "code", "text"),
    [
        ('init={"wieght": 0}', "E_INITIALIZATION", "did you mean weight"),
        ('init={"bias": xavier_uniform()}', "E_INITIALIZATION", "matrix"),
        ('init={"weight": 0}, tie={"weight": "a.weight"}', "E_INITIALIZATION", "owns"),
        ('trainable={"b": False}', "E_TRAINABILITY", "bias"),
        ('trainable=False, tie={"weight": "a.weight"}', "E_TRAINABILITY", "owns"),
        ('tie={"weight": "a.bias"}', "E_CONSTRAINT", "[4, 4]"),
        ('tie={"weight": "a.kernel"}', "E_BINDING", "no such parameter"),
        ('name="b", tie={"weight": "b.weight"}', "E_BINDING", "itself"),
    ],
)
def test_options_that_do_not_fit_the_parameters(options, code, text):
    error = raised(build, resolve(f'linear(4, name="a")\nlinear(4, {options})', X))
    assert (error.code, error.line) == (code, 2) and text in str(error)


def test_copy_weights_follows_the_layers_not_their_ids():
    old = network("linear(4); relu(); linear(4); batch_norm(); linear(2)", X)
    new = network("dropout(); linear(4); relu(); linear(4); linear(3)", X)
    kept, fresh, dropped = copy_weights(new, old)
    assert torch.equal(new[1].weight, old[0].weight) and torch.equal(new[3].weight, old[2].weight)
    assert len(kept) == 4 and fresh == {"n4.weight": "was [2, 4], is [3, 4]", "n4.bias": "was [2], is [3]"}
    assert "n3.running_mean" in dropped


@pytest.mark.parametrize(
    ("call", "change", "fresh"),
    [
        ("linear(4, {})", "equalized=True", ["weight"]),
        ("feed_forward(4, {})", "equalized=True", ["up.weight", "down.weight"]),
        ('attention(2, qk_norm="rms_norm", {})', "equalized=True", [f"{p}_proj.weight" for p in "qkvo"]),
        ("rms_norm({})", "zero_centered=True", ["weight"]),
        ('transformer_block(2, norm="rms_norm", {})', "zero_centered=True", ["norm1.weight", "norm2.weight"]),
        ("fourier_features(4, {})", "scale=2.0", ["frequencies"]),
    ],
)
def test_copy_weights_leaves_out_what_would_mean_something_else(call, change, fresh):
    old, new = (network(call.format(text), ("B", 3, 4)) for text in ("", change))
    built = {name: tensor.clone() for name, tensor in new[0].state_dict().items()}
    report = copy_weights(new, old)
    assert list(report.fresh) == [f"n0.{name}" for name in fresh]
    assert all(why.startswith(change.partition("=")[0]) for why in report.fresh.values())
    for name, tensor in new[0].state_dict().items():
        assert torch.equal(tensor, built[name] if name in fresh else old[0].state_dict()[name])


def test_copy_weights_reports_a_weight_that_a_new_tie_replaces():
    source = 'linear(4, name="a", {}); linear(4, name="b", tie={{"bias": "a.bias"}})'
    old, new = network(source.format(""), X), network(source.format('tie={"weight": "b.weight"}'), X)
    assert copy_weights(new, old).dropped == ("a.weight",)
    assert torch.equal(new["a"].weight, old["b"].weight)
    assert copy_weights(new, new).dropped == ()


@pytest.mark.parametrize(("before", "after"), [(2, 3), (1, 4), (3, 1)])
def test_the_norm_after_a_loop_keeps_its_weights_when_the_loop_changes(before, after):
    source = "for _ in range({}):\n    layer_norm(); linear(4)\nlayer_norm(); linear(2)"
    old, new = network(source.format(before), X), network(source.format(after), X)
    for parameter in old.parameters():
        nn.init.normal_(parameter)
    copy_weights(new, old)
    for index in (*range(2 * min(before, after)), -2, -1):
        assert torch.equal(new[index].weight, old[index].weight)
    assert len(old.plan.diff(new.plan)) == 2 * abs(after - before)


def test_dropout_stops_while_its_block_is_frozen():
    source = (
        "def f(h): dropout(0.5); linear(4); dropout(0.5)\nf(trainable=False); relu(); f(trainable=False); dropout()"
    )
    model = network(source, X)
    assert [model[i].training for i in (0, 2, 4, 6, 7)] == [False, False, False, False, True]
    model[5].requires_grad_(True)
    model.train()
    assert [model[i].training for i in (0, 2, 4, 6, 7)] == [False, False, True, True, True]
    x = torch.randn(50, 4)
    assert torch.equal(network("dropout(0.5, trainable=False)", X).train()[:1].train()(x), x)
