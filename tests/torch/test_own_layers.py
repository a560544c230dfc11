"""The user's modules, classes, functions, plans and models as layers."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
import torchvision
from support.helpers import raised, refusal
from torch import nn
from torch.nn import functional as F

from hndl import HNDLWarning, ResolvedPlan, analyze, ops, resolve, resolve_callable
from hndl.editor.requests import EditorRequest, annotate, complete
from hndl.torch import build, load, network, save


class Gated(nn.Module):
    def __init__(self, width, gain=1.0):
        super().__init__()
        self.fc = nn.Linear(width, width)
        self.norm = nn.BatchNorm1d(width)
        self.gain = gain

    def forward(self, x, other=None, *, power=1):
        gate = self.norm(self.fc(x)).sigmoid() ** power
        return self.gain * gate * (x if other is None else other)


def shifted(x, by=1):
    return x.roll(by, -1)


def test_an_instance_is_used_and_left_as_it_was(device):
    gated = Gated(4).to(device).eval()
    gated.fc.bias.requires_grad_(False)
    before = copy.deepcopy(gated.state_dict())
    random_state = torch.get_rng_state()
    plan = resolve('gated(name="g"); gated(x, other=tanh(), power=2)', ("B", 4), constants={"gated": gated})
    assert torch.equal(random_state, torch.get_rng_state())
    model = build(plan)
    assert model["g"] is gated and model.device == gated.fc.weight.device
    assert not gated.training and not gated.fc.bias.requires_grad
    torch.testing.assert_close(gated.state_dict(), before)

    x = torch.randn(3, 4, device=device)
    torch.testing.assert_close(model(x), gated(x, other=gated(x).tanh(), power=2))
    profile = plan.profile()
    assert (profile.parameters, profile.trainable_parameters, profile.macs) == (28, 24, 32)
    assert "gated" in repr(model) and "power=2" in repr(model)
    assert model.train() and gated.training


def test_a_class_is_constructed_at_each_call_with_the_plain_values():
    source = 'h = Gated(x.shape[1], name="a")\nGated(h, x, 4, gain=3.0, name="b"); Gated(share="a")'
    assert refusal(source.replace('(share="a")', '(8, share="a")'), constants={"Gated": Gated}).code == "E_ARGUMENT"
    model = network(source, ("B", 4), constants={"Gated": Gated}).eval()
    x = torch.randn(3, 4)
    assert model["a"] is not model["b"] and model["b"].gain == 3
    torch.testing.assert_close(model(x), model["a"](model["b"](model["a"](x), x)))


def test_functions_and_pytorchs_own():
    constants = {"shifted": shifted, "celu": F.celu, "erf": torch.erf, "Bilinear": nn.Bilinear}
    model = network(
        "def twice(h, f): f(f())\ntwice(f=erf); shifted(2); Bilinear(celu(alpha=0.5), x, 4, 4, 3)",
        ("B", 4),
        constants=constants,
    )
    x = torch.randn(3, 4)
    torch.testing.assert_close(model(x), model["n4"](F.celu(x.erf().erf().roll(2, -1), alpha=0.5), x))


def test_a_real_trunk_with_free_sizes_has_shapes_and_costs():
    resnet = torchvision.models.resnet18()
    trunk = nn.Sequential(*list(resnet.children())[:-2])
    model = network("trunk(); global_avg_pool(); linear()", ("B", 3, "H", "W"), ("B", 1000), constants={"trunk": trunk})
    assert model.plan.nodes[0].output_shapes["out"] == ("B", 512, "n0_H", "n0_W")
    profile = model.plan.profile(H=224, W=224)
    weights = torchvision.models.ResNet18_Weights.DEFAULT.meta
    assert (profile.parameters, round(profile.macs / 1e9, 3)) == (weights["num_params"], weights["_ops"])
    assert model(torch.randn(2, 3, 40, 64)).shape == (2, 1000)


def test_several_results():
    lstm = nn.LSTM(4, 6, batch_first=True)
    constants = {"rnn": lstm, "both": lambda x: {"low": x.amin(1), "note": "text", "high": x.amax(1)}}
    model = network(
        'out, _ = rnn()\nends = both(out)\nout = ends["high"] - ends["low"]', ("B", "T", 4), constants=constants
    )
    x = torch.randn(3, 5, 4)
    torch.testing.assert_close(model(x), lstm(x)[0].amax(1) - lstm(x)[0].amin(1))


def test_code_that_needs_values_is_run_on_a_copy():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            return x[:, :2] if x.abs().sum().item() > 0 else x[:, 2:]

    counting = Counting()
    assert resolve("counting()", ("B", 4), constants={"counting": counting}).output_shape == ("B", 2)
    assert counting.calls == 0


def test_a_function_that_hides_parameters_warns_and_they_stay_as_they_were():
    gated = Gated(4)
    with pytest.warns(HNDLWarning, match="parameters that the model will not hold"):
        resolve("f()", ("B", 4), constants={"f": lambda x: gated(x)})
    assert gated.norm.num_batches_tracked == 0


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("linear(5); gated()", "E_CONSTRAINT", ["cannot take [B, 5]", "its fc", "in_features=4", "self.fc(x)"]),
        ("a, b = gated(linear(5))\nout = a + b", "E_CONSTRAINT", ["cannot take [B, 5]"]),
        ("gated(powr=2)", "E_ARGUMENT", ["powr"]),
        ("Gated()", "E_ARGUMENT", ["cannot be constructed", "width"]),
        ("gated", "E_NAME", ["call it: gated()"]),
        ("total()", "E_CONSTRAINT", ["batch"]),
        ("gated([x, 1])", "E_BINDING", ["mixed with other values"]),
        ("half()", "E_DTYPE", ["half.to(torch.float32)"]),
    ],
)
def test_mistakes(source, code, words):
    known = {"gated": Gated(4), "Gated": Gated, "total": lambda x: x.sum(0), "half": Gated(4).half()}
    [error] = analyze(source, ("B", 4), constants={name: code for name, code in known.items() if name in source}).errors
    assert error.code == code and [word for word in words if word not in str(error)] == []


def test_loading_says_which_name_to_supply_and_leaves_the_supplied_module_alone(tmp_path):
    constants = {"gated": Gated(4), "Gated": Gated, "shifted": shifted}
    model = network("gated(); Gated(4); shifted()", ("B", 4), constants=constants).eval()
    save(model, tmp_path / "model.safetensors")
    error = raised(load, tmp_path / "model.safetensors")
    assert all(f'constants={{"{name}": ...}}' in str(error) for name in constants)
    assert "gated" in str(raised(ResolvedPlan.from_json, model.plan.to_json()))

    fresh = Gated(4)
    before = copy.deepcopy(fresh.state_dict())
    loaded = load(tmp_path / "model.safetensors", constants=constants | {"gated": fresh})
    x = torch.randn(3, 4)
    torch.testing.assert_close(loaded(x), model(x))
    torch.testing.assert_close(fresh.state_dict(), before)
    with pytest.warns(HNDLWarning, match="your shifted has been redefined"):
        load(tmp_path / "model.safetensors", constants=constants | {"shifted": lambda x: -x})

    plan = pickle.loads(pickle.dumps(model.plan))
    assert "constants=" in str(raised(build, plan)) and build(plan, constants=constants)["n0"] is constants["gated"]


def test_no_cache_keeps_the_module_alive():
    gated = Gated(4)
    repr(network("linear(4); gated()", ("B", 4), constants={"gated": gated}).plan.profile())
    alive = weakref.ref(gated.fc.weight)
    del gated
    gc.collect()
    assert alive() is None


INNER = 'linear(6, name="fc"); batch_norm(name="norm"); out = linear(); extra = tanh()'


def test_a_plan_is_inlined_with_new_weights_and_its_sizes_reach_out():
    inner = resolve(INNER, ("B", 4), {"out": ("B", 2), "extra": None})
    model = network(
        'linear()\na, b = inner(name="one")\nc, _ = inner(x[:, :4])\na * b + c + _',
        ("B", 9),
        constants={"inner": inner},
    )
    assert model["n0"].out_features == 4 and model["one_fc"] is not model["inner_0_fc"]
    assert ResolvedPlan.from_json(model.plan.to_json()) == model.plan
    assert [tensor.shape for tensor in model["one"](torch.randn(3, 4))] == [(3, 2), (3, 2)]


def test_a_model_is_inlined_with_its_own_modules(tmp_path, device):
    inner = network('linear(6, name="fc"); batch_norm(name="norm"); linear(4)', ("B", 4), device=device).eval()
    inner["fc"].requires_grad_(False)
    before = copy.deepcopy(inner.state_dict())
    model = network('inner(name="enc"); inner(); linear(2, name="head")', ("B", 4), constants={"inner": inner})
    assert model["enc_fc"] is model["inner_0_fc"] is inner["fc"]
    assert not inner["norm"].training and not inner["fc"].weight.requires_grad
    torch.testing.assert_close(inner.state_dict(), before)
    x = torch.randn(3, 4, device=device)
    torch.testing.assert_close(model(x), model["head"](inner(inner(x))))
    save(model, tmp_path / "model.safetensors")
    torch.testing.assert_close(load(tmp_path / "model.safetensors", device)(x), model(x))


def test_a_model_does_not_take_sizes_that_it_was_not_made_for():
    inner = network("layer_norm()", ("B", 4))
    assert raised(network, "inner()", ("B", 6), constants={"inner": inner}).code == "E_CONSTRAINT"
    assert raised(network, "inner()", ("B", 4), dtype="bfloat16", constants={"inner": inner}).code == "E_DTYPE"


def test_a_module_is_never_moved():
    gated = Gated(4).to("meta")
    assert 'gated.to("cpu")' in str(raised(network, "gated()", ("B", 4), constants={"gated": gated}, device="cpu"))


def test_the_python_front_end():
    constants = {"gated": Gated(4)}
    plan = resolve_callable(lambda x: x + ops.gated(x, power=2), ("B", 4), constants=constants)
    assert plan == resolve("x + gated(x, power=2)", ("B", 4), constants=constants)


def test_in_a_cell_and_while_typing(notebook):
    notebook.variables["encoder"] = nn.Linear(4, 7)
    cell = "%%hndl model -i B,4 --use encoder --device cpu\nencoder()\n"
    assert notebook.ok(cell).variables["model"]["n0"] is notebook.variables["encoder"]
    assert "35 parameters" in notebook.shown and "28 MACs" in notebook.shown

    assert annotate(EditorRequest(cell, namespace=notebook.variables)).pending == ("tracing encoder",)
    annotate(EditorRequest(cell, namespace=notebook.variables, patient=True))
    reply = annotate(EditorRequest(cell, namespace=notebook.variables))
    assert not reply.pending and [hint.value for hint in reply.value.hints] == ["[B, 7]"]
    first = complete(EditorRequest(cell, namespace=notebook.variables)).value.items[0]
    assert (first.text, first.kind, first.detail) == ("encoder", "block", "(input)")
