"""`probe` of a module that HNDL did not build."""

import collections
import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hndl import HNDLError
from hndl.notebook import probe

LABELS = torch.arange(16) % 4
Output = collections.namedtuple("Output", "logits note")


def cross_entropy(out):
    return F.cross_entropy(out, LABELS)


class Residual(nn.Module):
    def __init__(self, in_place=True):
        super().__init__()
        self.position = nn.Embedding(5, 8)
        self.first = nn.Linear(8, 8)
        self.second = nn.Linear(8, 8)
        self.head = nn.Linear(8, 4)
        self.in_place = in_place
        self.kept = {}

    def keep(self, name, tensor):
        self.kept[name] = tensor
        return tensor

    def forward(self, x, *, scale):
        x = self.keep("add", x + self.position(torch.arange(5)))
        h = F.relu(self.keep("first", self.first(x)), inplace=self.in_place)
        h = self.keep("second", self.second(self.keep("relu", h)))
        h = self.keep("add#2", h.add_(x) if self.in_place else h + x)
        return Output(self.head(h.mean(1) * scale), "text")


def test_readings_are_those_before_any_write_in_place():
    module = Residual()
    reference = copy.deepcopy(module)
    reference.in_place = False
    x = torch.randn(16, 5, 8)
    result = probe(module, {"x": x, "scale": 2}, lambda out: cross_entropy(out.logits))

    loss = cross_entropy(reference(x, scale=2).logits)
    *gradients, of_positions = torch.autograd.grad(loss, [*reference.kept.values(), reference.position.weight])
    assert result.loss == pytest.approx(loss.item()) and result.findings == ()
    for (name, tensor), gradient in zip(reference.kept.items(), gradients):
        assert result[name].mean == pytest.approx(tensor.mean().item(), abs=1e-6), name
        assert result[name].gradient == pytest.approx(gradient.norm().item(), rel=1e-4), name
    assert result["add"].parameter_gradient == pytest.approx(of_positions.norm().item(), rel=1e-4)
    assert not module.kept and all(parameter.grad is None for parameter in module.parameters())


class Mlp(nn.Module):
    def __init__(self, between=F.relu, start=None):
        super().__init__()
        self.hidden = nn.Linear(8, 32)
        self.head = nn.Linear(32, 4)
        self.between = between
        if start:
            start(self.hidden)

    def forward(self, x):
        return self.head(self.between(self.hidden(x)))


@pytest.mark.parametrize(
    ("module", "kind", "at"),
    [
        (lambda: Mlp(between=lambda h: h), "linear", "hidden"),
        (lambda: Mlp(between=lambda h: h.relu().detach()), "detached", "detach"),
        (lambda: Mlp(between=torch.log), "nan", "log"),
        (lambda: Mlp(start=lambda layer: nn.init.constant_(layer.bias, -9)), "dead", "relu"),
        (lambda: Mlp(start=lambda layer: nn.init.ones_(layer.weight)), "symmetric", "hidden"),
        (lambda: Mlp().requires_grad_(False), "frozen", None),
        (lambda: nn.Sequential(Mlp(), nn.Softmax(1)), "loss", "1"),
    ],
)
def test_a_planted_fault_is_found(module, kind, at):
    [finding] = probe(module(), torch.randn(16, 8), cross_entropy).findings
    assert (finding.kind, finding.at) == (kind, at) and "init=" not in finding.help
    assert at in (None, "1") or "test_any_module.py:" in finding.message


@pytest.mark.parametrize("name", ["resnet18", "efficientnet_b0"])
def test_a_healthy_network_has_no_findings_and_keeps_its_state(name):
    module = pytest.importorskip("torchvision").models.get_model(name, num_classes=4)
    before = copy.deepcopy(module.state_dict())
    assert probe(module, torch.randn(16, 3, 32, 32), cross_entropy).findings == ()
    assert all(torch.equal(tensor, before[key]) for key, tensor in module.state_dict().items())


class Predictor(nn.Module):
    """It lacks a causal mask."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 20)

    def forward(self, ids):
        return self.head(self.layer(self.embed(ids)))


def test_attention_that_sees_the_next_token_is_found():
    ids = torch.randint(20, (6, 10))
    result = probe(Predictor(), ids, lambda out: F.cross_entropy(out[:, :-1].flatten(0, 1), ids[:, 1:].flatten()))
    assert [(finding.kind, finding.at) for finding in result.findings] == [("leak", "layer.self_attn")]


@pytest.mark.parametrize(
    ("module", "batch", "words"),
    [
        (Mlp(), torch.ones(4, 5), "hidden takes 8 features, but gets 5"),
        (Mlp(), (torch.ones(16, 8), LABELS), "too many positional arguments"),
        (Mlp(), ("B", 8), "no tensor with values"),
        (Mlp().to("meta"), torch.ones(4, 8), "meta device"),
        (nn.LazyLinear(2), torch.ones(4, 8), "call the module once"),
    ],
)
def test_what_cannot_be_probed(module, batch, words):
    with pytest.raises(HNDLError, match=words):
        probe(module, batch)
