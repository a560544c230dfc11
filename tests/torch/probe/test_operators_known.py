"""What `probe` makes of `detach`, `randn_like`, `parameter` and the less common activations."""

import pytest
from support.probing import DIGITS, LABELS, built
from torch.nn import functional as F

from hndl.notebook import probe

X = DIGITS[:64]
Y = LABELS[:64]
MLP = "linear(32); relu(); linear(10)"


def findings(source, loss=F.cross_entropy):
    return probe(built(source, X), X, lambda out: loss(out, Y)).findings


@pytest.mark.parametrize(
    "source",
    [
        *(f"linear(32); {alias}(); linear(10)" for alias in ("glu", "prelu", "selu", "relu6", "hardsigmoid", "sin")),
        "h = linear(32); add(h, parameter()); relu(); linear(10)",
        "h = relu(linear(32)); s = exp(linear(h, 32)); add(h, mul(s, randn_like(s))); linear(10)",
    ],
)
def test_healthy(source):
    assert findings(source) == ()


@pytest.mark.parametrize(
    ("source", "kind", "text"),
    [
        *((f"{MLP}; {alias}()", "loss", f"remove the {alias}") for alias in ("relu6", "selu", "hardsigmoid")),
        ("linear(32); scale(100); hardsigmoid(); linear(10)", "saturated", "almost no slope"),
        ('linear(32, init={"bias": -9}); relu6(); linear(10)', "dead", "start that bias at 0"),
        ("linear(32); relu(); detach(); linear(10)", "detached", "remove it"),
        ("linear(32); randn_like(); linear(10)", "detached", "add a path round it"),
    ],
)
def test_faults(source, kind, text):
    assert any(found.kind == kind and text in f"{found.message} {found.help}" for found in findings(source))


def test_log_softmax_along_the_wrong_axis():
    def loss(out, labels):
        return F.nll_loss(out, labels[:, None].expand(-1, 3))

    source = "linear(32); relu(); linear(30); reshape(10, 3); log_softmax({})"
    assert findings(source.format(1), loss) == ()
    assert [found.help for found in findings(source.format(2), loss)] == ["write log_softmax(dim=1)"]
