import copy
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from support.probing import with_operator
from torch import nn
from torch.nn import functional as F

from hndl import HNDLError
from hndl.notebook import probe
from hndl.torch import network

CNN = 'conv(6, 3, name="conv"); batch_norm(); relu(name="act"); dropout(0.3); flatten(); linear(4, name="head")'


def batch(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def square(out):
    return out.square().mean()


def kinds(source, x, loss=None, **options):
    model = network(source, ("B", *x.shape[1:]), initialization_seed=0, **options)
    return [(finding.kind, finding.at) for finding in probe(model, x, loss).findings]


def test_readings_are_those_of_numpy_and_autograd(device):
    model, x = network(CNN, ("B", 3, 8, 8), device=device, initialization_seed=0).eval(), batch(16, 3, 8, 8)
    labels = torch.arange(16, device=device) % 4
    result = probe(model, x, lambda out: F.cross_entropy(out, labels))
    hidden = model[:3](x.to(device))
    hidden.retain_grad()
    loss = F.cross_entropy(model[3:](hidden), labels)
    loss.backward()

    values, reading = hidden.detach().cpu().numpy(), result["act"]
    figures = (values.mean(), values.std(), values.min(), values.max(), (values == 0).mean(), hidden.grad.norm().item())
    found = (reading.mean, reading.std, reading.minimum, reading.maximum, reading.zeros, reading.gradient)
    assert found == pytest.approx(figures, rel=1e-4)
    assert numpy.abs(numpy.histogram(values, 40)[0] - reading.histogram).sum() <= 2
    expected = torch.cat([parameter.grad.flatten() for parameter in model["conv"].parameters()]).norm().item()
    assert (result["conv"].parameter_gradient, result.loss) == pytest.approx((expected, loss.item()), rel=1e-4)
    assert [reading.id for reading in result] == ["x", *(node.id for node in model.plan.nodes)]
    assert reading.seconds > 0 and reading.parameter_gradient is None and result.findings == ()


@pytest.mark.parametrize("fails", [False, True])
def test_everything_is_as_before_even_after_an_exception(fails):
    def forward(self, x):
        self.last, self.calls = x, getattr(self, "calls", 0) + 1
        return x * random.random() * numpy.random.rand()

    def loss(out):
        return square(critic(out)) / (not fails or 1 // 0)

    model = network(f"{CNN}; mine()", ("B", 3, 8, 8), registry=with_operator(forward))
    critic, x = nn.Linear(4, 1), batch(4, 3, 8, 8).requires_grad_()
    square(model(x.detach())).backward()
    model["head"].eval()
    pending = square(model(x.detach()))

    def state():
        modules = [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()]
        tensors = [*model.state_dict().values(), *(p.grad for p in model.parameters()), torch.get_rng_state()]
        generators = random.getstate(), numpy.random.get_state()[2]
        return modules, [tensor.tolist() for tensor in tensors], generators, model[-1].calls

    before = copy.deepcopy(state())
    with pytest.raises(ZeroDivisionError) if fails else torch.no_grad():
        assert probe(model, x, loss)["head"].gradient > 0
    assert state() == before and x.grad is None and critic.weight.grad is None
    pending.backward()


def test_it_points_at_the_first_value_that_is_not_finite():
    x = batch(32, 4)
    root = with_operator(lambda self, x: x.sqrt())
    assert kinds("linear(8); mine(); linear(2)", x, square, registry=root) == [("nan", "n1")]
    assert kinds("linear(8)", x.index_fill(0, torch.tensor(3), torch.nan)) == [("nan", "x")]
    overflow = "scale(1e30); scale(1e30); layer_norm()"
    assert kinds(overflow, x) == [("infinity", "n1")]
    assert kinds("linear(2)", x, lambda out: out.log().mean()) == [("nan", None)]
    folded = with_operator(lambda self, x: x.square().sqrt())
    assert kinds("linear(8); dropout(0.5); mine(); linear(2)", x, square, registry=folded) == [("nan", "n2")]
    assert kinds("linear(8); relu(); mine(); linear(2)", x, square, registry=folded) == []
    assert kinds("linear(8); dropout(0.5)", x, lambda out: out.square().sqrt().sum()) == [("nan", None)]


def test_a_parameter_that_is_not_finite_is_named():
    model = network("linear(8); relu(); linear(2)", ("B", 4))
    model[2].bias.data[0] = torch.nan
    [finding] = probe(model, batch(4, 4)).findings
    assert finding.at == "n2" and "bias" in finding.help


def test_on_another_thread_it_rewinds_no_generator():
    """The main thread draws while the probe's loss waits. A rewind would make the next draws repeat those."""
    inside, drawn = threading.Event(), threading.Event()

    def loss(out):
        inside.set()
        assert drawn.wait(60)
        return square(out)

    def draw():
        return torch.rand(()).item(), random.random(), numpy.random.rand()

    model = network(CNN, ("B", 3, 8, 8))
    with ThreadPoolExecutor(1) as pool:
        probing = pool.submit(probe, model, batch(8, 3, 8, 8), loss)
        assert inside.wait(60)
        during = draw()
        drawn.set()
        assert probing.result().findings == ()
    assert all(before != after for before, after in zip(during, draw()))


def test_with_no_finding_it_says_what_it_looked_for_and_what_it_could_not():
    model = network(CNN, ("B", 3, 8, 8))
    x = batch(8, 3, 8, 8)
    without_loss = probe(model, x)
    for shown in (str(without_loss), without_loss._html()):
        assert "No fault found" in shown and "saturated" in shown and "No loss was given" in shown
        assert "the wrong sign" not in shown and "vanishing" not in shown
    known = str(probe(model, x, lambda out: F.cross_entropy(out, torch.arange(8) % 4)))
    assert "the wrong sign" in known and "vanishing" in known and "not checked" not in known
    unknown = str(probe(model, x, square))
    assert "its sign were not checked" in unknown and "the wrong sign" not in unknown and "vanishing" in unknown


def test_findings_and_readings_open_under_their_released_module_names():
    result = probe(network("linear(3)", ("B", 4)), torch.zeros(2, 4))
    stored = pickle.dumps((result.readings, result.findings), protocol=0)  # which writes names as lines of text
    stored = stored.replace(b"hndl.torch.probe.statistics", b"hndl.torch.readings")
    stored = stored.replace(b"hndl.torch.probe.findings", b"hndl.torch.findings")
    assert b"hndl.torch.readings" in stored and b"hndl.torch.findings" in stored
    assert pickle.loads(stored) == (result.readings, result.findings)


def test_several_inputs_outputs_and_frozen_layers():
    source = (
        'embedding(ids, 9, 6, trainable=False)\na, b = split(2, dim=-1, name="cut")\np = linear(a, 3)\nq = add(b, y)'
    )
    shapes = {"ids": ("B", 5), "y": ("B", 5, 4)}
    model = network(source, shapes, {"p": None, "q": None}, input_dtype={"ids": "int64"})
    inputs = {"y": batch(2, 5, 4), "ids": torch.ones(2, 5, dtype=torch.int64), "labels": None}
    result = probe(torch.compile(model), inputs, lambda out: square(out["p"]))
    assert [reading.shape[-1] for reading in result if reading.node == "cut"] == [2, 4]
    assert result["n0"].gradient is None and result["n2"].gradient > 0 and result["ids"].histogram == (10,)


@pytest.mark.parametrize(
    ("inputs", "loss", "remedy"),
    [((batch(2, 4), torch.zeros(2)), None, "labels go in the loss"), (numpy.zeros((2, 4)), None, "as_tensor"),
     (batch(2, 4), nn.CrossEntropyLoss(), "lambda out"), (batch(2, 4), torch.tensor(1.0), "lambda out"),
     (batch(2, 4), torch.square, "one number"), (batch(2, 4), lambda out: out.sum().item(), "without .item()"),
     (batch(2, 4), lambda out: torch.ones(len(out)).sum(), "its argument"), ({"y": 1}, None, "the inputs are x")],
)  # fmt: skip
def test_the_usual_slips_get_a_remedy(inputs, loss, remedy):
    with pytest.raises(HNDLError, match=remedy):
        probe(network("linear(3)", ("B", 4)), inputs, loss)


def test_nested_wrappers_are_seen_through():
    model, x = network("add(x, linear(4))", ("B", 4)), batch(8, 4)
    assert probe(nn.DataParallel(torch.compile(model)), x)["n1"].mean == pytest.approx(model(x).mean().item())


def test_a_wrapper_that_changes_the_batch_is_probed_with_the_model():
    class Scaled(nn.Module):
        def __init__(self, module):
            super().__init__()
            self.module = module

        def forward(self, x):
            return self.module(100 * x)

    module = Scaled(network('linear(3, name="fc")', ("B", 4)))
    x = batch(2, 4)
    assert probe(module, x)["module.fc"].mean == pytest.approx(module(x).mean().item())
