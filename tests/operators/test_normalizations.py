import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hndl import HNDLWarning, analyze, resolve
from hndl.torch import network
from tests.operators.spatial_support import assert_same, noise, planned_shape, refusal, shaken

IMAGE = ("B", 6, 4, 5)


@pytest.mark.parametrize(
    "source, shape, make",
    [
        ("batch_norm()", (6,), lambda: nn.BatchNorm1d(6)),
        ("batch_norm(eps=0.1, momentum=0.3)", (6, 5), lambda: nn.BatchNorm1d(6, 0.1, 0.3)),
        ("batch_norm(affine=False)", (6, 4, 5), lambda: nn.BatchNorm2d(6, affine=False)),
        ("batch_norm(track_running_stats=False)", (6, 2, 3, 4), lambda: nn.BatchNorm3d(6, track_running_stats=False)),
        ("layer_norm()", (6,), lambda: nn.LayerNorm(6)),
        ("layer_norm(eps=0.1, bias=False)", (4, 6), lambda: nn.LayerNorm(6, 0.1, bias=False)),
        ("layer_norm(affine=False)", (3, 4, 6), lambda: nn.LayerNorm(6, elementwise_affine=False)),
        ("group_norm(2)", (6,), lambda: nn.GroupNorm(2, 6)),
        ("group_norm(3, eps=0.1)", (6, 4, 5), lambda: nn.GroupNorm(3, 6, 0.1)),
        ("group_norm(6, affine=False)", (6, 2, 3, 4), lambda: nn.GroupNorm(6, 6, affine=False)),
        ("instance_norm()", (6, 5), lambda: nn.InstanceNorm1d(6)),
        ("instance_norm(affine=True, eps=0.1)", (6, 4, 5), lambda: nn.InstanceNorm2d(6, 0.1, affine=True)),
        ("instance_norm()", (6, 2, 3, 4), lambda: nn.InstanceNorm3d(6)),
        ("rms_norm()", (4, 6), lambda: nn.RMSNorm(6, 1e-6)),
        ("rms_norm(eps=0.1, affine=False, zero_centered=True)", (6,), lambda: nn.RMSNorm(6, 0.1, False)),
    ],
)
def test_agrees_with_pytorch_in_training_and_then_in_evaluation(source, shape, make, device):
    model, theirs = shaken(source, ("B", *shape), device), make()
    torch.testing.assert_close(network(source, input_shape=("B", *shape))[0].state_dict(), theirs.state_dict())
    theirs.to(device, noise(1, device).dtype).load_state_dict(model[0].state_dict())
    for training in (True, True, False):
        assert_same(model.train(training), theirs.train(training), 2 * noise((3, *shape), device) + 1)
    torch.testing.assert_close(model[0].state_dict(), theirs.state_dict())


@pytest.mark.parametrize("alias, theirs", [("layer_norm", F.layer_norm), ("rms_norm", F.rms_norm)])
def test_the_last_axis_may_be_free_without_a_weight(alias, theirs):
    model = network(f"{alias}(affine=False, eps=0.1)", input_shape=("B", 3, "L"))
    for x in (torch.randn(2, 3, 5), torch.randn(2, 3, 8)):
        torch.testing.assert_close(model(x), theirs(x, x.shape[-1:], eps=0.1))


def test_zero_centered_rms_norm_scales_by_one_plus_its_weight(device):
    assert not network("rms_norm(zero_centered=True)", input_shape=("B", 6))[0].weight.any()
    model = shaken("rms_norm(zero_centered=True)", ("B", "T", 6), device)
    weight = model[0].weight
    x = noise((2, 3, 6), device)
    assert_same(model, lambda x: F.rms_norm(x, (6,), 1 + weight, 1e-6), x, parameters=([weight], [weight]))


@pytest.mark.parametrize("dim", [1, 2, -1])
def test_l2_norm_agrees_with_pytorch(dim, device):
    model = shaken(f"l2_norm({dim})", IMAGE, device)
    assert_same(model, lambda x: F.normalize(x, dim=dim, eps=1e-6), noise((2, *IMAGE[1:]), device))


def test_sums_of_squares_survive_half_precision(device):
    model = network("l2_norm(eps=1e-12)", input_shape=("B", 4), device=device).half()
    x = torch.tensor([[0.0] * 4, [60000.0] * 4], dtype=torch.float16, device=device)
    assert model(x).tolist() == [[0.0] * 4, [0.5] * 4]
    x = torch.full((1, 2, 64, 64), 2000.0, dtype=torch.float16, device=device)
    assert torch.equal(network("grn()", input_shape=("B", 2, 64, 64), device=device).half()(x), x)


def test_grn_agrees_with_timm(device):
    theirs = pytest.importorskip("timm.layers.grn").GlobalResponseNorm(6, channels_last=False)
    model, x = shaken("grn()", ("B", 6, "H", "W"), device), noise((2, *IMAGE[1:]), device)
    theirs.to(device, x.dtype).load_state_dict({"weight": model[0].gamma, "bias": model[0].beta})
    assert_same(model, theirs, x)


def test_normalize_agrees_with_torchvision_and_keeps_no_state(device):
    transforms = pytest.importorskip("torchvision.transforms")
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    model = shaken(f"normalize({mean}, {std})", ("B", 3, "H", "W"), device)
    assert_same(model, transforms.Normalize(mean, std), noise((2, 3, 3, 3), device))
    assert not model.state_dict()


@pytest.mark.parametrize("shape", [(2, 2), (2, 2, 2), (2, 2, 2, 2, 2)])
def test_normalize_works_on_axis_1_at_every_rank(shape):
    out = network("normalize((1, 3), 2)", input_shape=("B", *shape[1:]))(torch.ones(shape))
    assert (out[:, 0] == 0).all() and (out[:, 1] == -1).all()


def test_adaptive_norm_is_a_modulated_instance_norm(device):
    def theirs(x, params):
        pairs = zip(x, 1 + params[:, :6], params[:, 6:])
        return torch.cat([F.group_norm(image[None], 6, scale, shift) for image, scale, shift in pairs])

    model = shaken("adaptive_norm(x, style)", {"x": ("B", 6, "H", "W"), "style": ("B", 12)}, device)
    assert_same(model, theirs, noise((2, *IMAGE[1:]), device), noise((2, 12), device))


def test_adaln_zero_gates_a_branch_as_dit_does(device):
    source = "h, gate = adaln_zero(x, cond)\nadd(x, broadcast_mul(tanh(h), gate))"
    shapes, x, cond = {"x": ("B", "T", 6), "cond": ("B", 4)}, noise((3, 3, 6), device), noise((3, 4), device)
    fresh = network(source, input_shape=shapes, device=device)
    assert torch.equal(fresh(x.float(), cond.float()), x.float())
    assert fresh.plan.nodes[0].output_shapes == {"out": ("B", "T", 6), "gate": ("B", 1, 6)}

    model = shaken(source, shapes, device)

    def theirs(x, cond):
        shift, scale, gate = model["n0"].modulation(F.silu(cond))[:, None].chunk(3, -1)
        return x + gate * (F.layer_norm(x, (6,), eps=1e-6) * (1 + scale) + shift).tanh()

    assert_same(model, theirs, x, cond, parameters=[list(model.parameters())] * 2)
    assert resolve("adaln_zero(x, cond, gate=False)", shapes).profile().parameters == (4 + 1) * 2 * 6


@pytest.mark.parametrize(
    "source", ["batch_norm(num_features=6)", "group_norm(2, num_channels=6)", "normalize((1, 2, 3, 4, 5, 6), 1)"]
)
def test_the_channels_are_inferred_backwards(source):
    assert resolve(f"conv(kernel_size=1)\n{source}", ("B", 2, 4, 4)).nodes[0].args["out_channels"] == 6


def test_adaptive_norm_infers_either_of_its_inputs():
    plan = resolve("adaptive_norm(conv(x, kernel_size=1), style)", {"x": IMAGE, "style": ("B", 10)})
    assert plan.output_shape == ("B", 5, 4, 5)
    plan = resolve("adaptive_norm(x, linear(style))", {"x": IMAGE, "style": ("B", 10)})
    assert plan.nodes[0].args["out_features"] == 12


@pytest.mark.parametrize("source", ["instance_norm()", "group_norm(6)"])
def test_statistics_of_one_value_are_refused_at_free_sizes_too(source):
    for free in ((), (2, 3)):
        assert planned_shape(source, (1, 6, 1, 1), free) is None
        assert planned_shape(source, (1, 6, 1, 2), free) == (1, 6, 1, 2)


@pytest.mark.parametrize(
    "source, shape, code, words",
    [
        ("group_norm(4)", IMAGE, "E_CONSTRAINT", ["6 channels", "4 groups", "num_groups=3"]),
        ("instance_norm()", ("B", 6), "E_CONSTRAINT", ["always gives zero", "layer_norm()"]),
        ("batch_norm()", ("B", "T", 6), "E_CONSTRAINT", ["free axis T", "layer_norm()"]),
        ("batch_norm(momentum=2)", IMAGE, "E_ARGUMENT", ["at most 1"]),
        ("BatchNormalization()", IMAGE, "E_OPERATOR", ["called batch_norm"]),
        ("layer_norm(axis=2)", ("B", 3, "H", 4), "E_CONSTRAINT", ["free axis H"]),
        ("layer_norm(axis=0)", IMAGE, "E_CONSTRAINT", ["batch axis"]),
        ("layer_norm(axis=4)", IMAGE, "E_CONSTRAINT", ["only 4 axes"]),
        ("layer_norm()", ("B", 3, "H", "W"), "E_CONSTRAINT", ["free axis W", "last axis"]),
        ("rms_norm(epsilon=0.1)", IMAGE, "E_ARGUMENT", ["called eps"]),
        ("grn()", ("B", "C", 4, 4), "E_CONSTRAINT", ["free axis C"]),
        ("l2_norm(0)", IMAGE, "E_CONSTRAINT", ["batch axis"]),
        ("l2_norm(4)", IMAGE, "E_CONSTRAINT", ["only 4 axes"]),
        ("normalize((1, 2), (1, 2, 3))", IMAGE, "E_ARGUMENT", ["2 and 3 values"]),
        ("normalize((), ())", IMAGE, "E_ARGUMENT", ["0 and 0 values"]),
        ("normalize(0.5, 1e-60)", IMAGE, "E_DTYPE", ["1e-60", "float32 cannot hold"]),
        ("normalize(0.5, 0)", IMAGE, "E_ARGUMENT", ["above 0"]),
        ("normalize((1, 2, 3), 1)", ("B", 32, 32, 3), "E_CONSTRAINT", ["3 values", "permute(3, 1, 2)"]),
        ("adaln_zero(x, x, gate=False)", ("B", 4, 6), "E_CONSTRAINT", ["pool_tokens()"]),
    ],
)
def test_refusals(source, shape, code, words):
    error = refusal(source, shape)
    assert error.code == code and all(word in str(error) for word in words), error


@pytest.mark.parametrize(
    "source, sizes, effect",
    [
        ("softmax()", ("N",), "always gives 1"),
        ("softmax(1)", ("N", 4, 4), "always gives 1"),
        ("layer_norm()", (6, 1, "N"), "makes it zero.*add flatten"),
        ("layer_norm(axis=1)", ("N", 5), "makes it zero"),
        ("hopfield(4)", ("N",), "makes it zero"),
        ("transformer_block(1, post_norm=True)", (5, "N"), "makes it zero"),
        ("adaln_zero(x, constant(x, 2), gate=False)", (5, "N"), "makes it zero"),
        ("rms_norm()", (5, "N"), "only its sign"),
        ("l2_norm()", ("N",), "only its sign"),
    ],
)
def test_weighing_one_value_against_itself_warns(source, sizes, effect):
    one, two = ([count if size == "N" else size for size in sizes] for count in (1, 2))
    with pytest.warns(HNDLWarning, match=f"(?s)has one value.*{effect}"):
        model = network(source, ("B", *one))
    x = 1 + torch.rand(3, *one)
    torch.testing.assert_close(model(x), model(5 * x), rtol=0, atol=1e-3)
    assert not analyze(source, ("B", *two)).diagnostics
