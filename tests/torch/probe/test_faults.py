"""Ordinary mistakes, each of which `probe` must name once, at its cause and with its remedy."""

import pytest
import torch
from support.probing import DIGITS, LABELS, built, summary, train, with_operator
from torch import nn
from torch.nn import functional as F

from hndl.notebook import probe
from hndl.torch import network

X = DIGITS[:64]
Y = LABELS[:64]
IMAGES = X.view(-1, 1, 8, 8)
ODD = (Y % 2).float()
INK = X.mean(1)
IDS = torch.randint(30, (8, 13), generator=torch.Generator().manual_seed(0))

BODY = 'linear(64, name="a"); relu(name="act"); linear(32, name="b"); relu()\n'
MLP = BODY + 'linear(10, name="head")\n'
SCORE = BODY + 'linear(1, name="head")\n'
CNN = 'conv(8, 3, name="a"); batch_norm(name="norm"); relu(); conv(8, 3, name="b"); relu(); flatten(); linear(10)'
GPT = """
embedding(30, 64, name="embed"{init}); pos_embed(16)
transformer_block(2, causal=True); transformer_block(2, causal={causal}, name="block")
layer_norm(); linear(30, bias=False, name="head", tie={{"weight": "embed.weight"}})
"""
GOOD_GPT = GPT.format(init=', init={"weight": normal(std=0.02)}', causal=True)


def entropy(out):
    return F.cross_entropy(out, Y)


def next_token(out):
    return F.cross_entropy(out.transpose(1, 2), IDS[:, 1:])


def stack(depth, line):
    return f'for _ in range({depth}):\n    {line}\nlinear(10, name="head")'


def with_init(init, after="relu"):
    return f'linear(64); relu(); linear(64, name="b", init={init}); {after}(name="act"); linear(10)'


def with_column(value):
    return torch.cat([X[:, :-1], value[:, None]], 1)


# The config, the batch and the loss; then the finding's kind, its place, and words of its message or remedy.
IN_THE_DATA = {
    "an all-zero batch": (MLP, 0 * X, entropy, "constant", "x", "Every value of x is 0"),
    "an all-zero batch, normalized": (CNN, 0 * IMAGES, entropy, "constant", "x", "real examples"),
    "one example repeated": (MLP, X[:1].expand(64, -1), entropy, "constant", "x", "index"),
    "only padding": (GOOD_GPT, 0 * IDS[:, :-1], next_token, "constant", "x", "Every value"),
    "a missing value": (MLP, with_column(1 / INK.lt(0.3) * 0), entropy, "nan", "x", "missing values"),
    "the logarithm of 0": (MLP, X.log(), entropy, "infinity", "x", "logarithm"),
    "pixels to 255": (MLP, 255 * X, entropy, "unscaled", "x", "divide them by 255"),
    "pixels to 255, before a norm": (CNN, 255 * IMAGES, None, "unscaled", "x", "divide them by 255"),
    "pixels to 255, normalized": (f"normalize(0.5, 0.2); {CNN}", 255 * IMAGES, entropy, "unscaled", "x", "255"),
    "pixels divided twice": (MLP, X / 255, entropy, "unscaled", "x", "scaled twice"),
    "statistics for 0 to 255": (f'normalize(127.5, 255, name="n"); {CNN}', IMAGES, None, "unscaled", "n", "twice"),
    "a column of years": (MLP, with_column(1990 + 30 * INK), entropy, "unscaled", "x", "standardize"),
    "a dark image to 255": (CNN, 60 * IMAGES, entropy, "unscaled", "x", "divide them by 255"),
    "labels as floats": (MLP, X, lambda out: F.cross_entropy(out, Y.float()), "labels", None, "long()"),
    "targets without their axis": (
        *(SCORE, X, lambda out: F.binary_cross_entropy_with_logits(out, ODD)),
        *("labels", None, "view_as"),
    ),
    "ids as numbers": (f'cast("float32"); {MLP}', 1000 * IDS, None, "unscaled", "x", "embedding()"),
    "labels from 1": (MLP, X, lambda out: F.cross_entropy(out, Y + 1), "labels", None, "labels - 1"),
    "too few outputs": (MLP, X, lambda out: F.cross_entropy(out, 2 * Y), "labels", None, "19 outputs"),
    "-1 for padding": (MLP, X, lambda out: F.cross_entropy(out, Y - 1), "labels", None, "ignore_index=-1"),
    "sorted data": (MLP, X, lambda out: F.cross_entropy(out, 0 * Y), "labels", None, "shuffle"),
    "all labels ignored": (MLP, X, lambda out: F.cross_entropy(out, 0 * Y - 100), "labels", None, "ignores"),
    "labels as a column": (MLP, X, lambda out: F.cross_entropy(out, Y[:, None]), "labels", None, "squeeze(1)"),
    "labels of -1 and 1": (
        SCORE,
        X,
        lambda out: F.binary_cross_entropy_with_logits(out[:, 0], 2 * ODD - 1),
        *("labels", None, "(y + 1) / 2"),
    ),
    "prices as targets": (SCORE, X, lambda out: F.mse_loss(out[:, 0], 1e6 * INK), "unscaled", None, "standardize"),
    "prices, by hand": (SCORE, X, lambda out: (1e6 * INK - out[:, 0]).abs().mean(), "unscaled", None, "standardize"),
    "a missing target": (SCORE, X, lambda out: F.mse_loss(out[:, 0], ODD / ODD), "nan", None, "drop those"),
    "labels not shifted": (GOOD_GPT, IDS[:, 1:], next_token, "leak", None, "ids[:, 1:]"),
}
IN_THE_WEIGHTS = {
    "all zero": (stack(3, 'linear(32, init={"weight": 0, "bias": 0}); relu()'), X, entropy, "symmetric", "n0", "zero"),
    "one layer zero": (with_init('{"weight": 0}'), X, entropy, "symmetric", "b", "kaiming_normal()"),
    "a constant": (with_init('{"weight": 0.01}', "tanh"), X, entropy, "symmetric", "b", "same weights"),
    "six of normal()": (
        stack(6, 'linear(64, init={"weight": normal(std=1)}); relu()'),
        *(X, entropy, "exploding", "n0", "too large"),
    ),
    "six of normal(), narrow": (
        stack(6, 'linear(16, init={"weight": normal(std=1)}); relu()'),
        *(X[:, 20:36], None, "exploding", "n0", "too large"),
    ),
    "six of normal(), bounded": (
        stack(6, 'linear(16, init={"weight": normal(std=1)}); tanh()'),
        *(X[:, 20:36], None, "exploding", "n0", "too large"),
    ),
    "a huge bias": (with_init('{"bias": 60}'), X, None, "exploding", "b", "its init"),
    "one of normal()": (with_init('{"weight": normal()}'), X, None, "exploding", "b", "kaiming_normal()"),
    "uniform from 0": (with_init('{"weight": uniform(0, 1)}', "tanh"), X, entropy, "exploding", "b", "saturated"),
    "huge before tanh": (with_init('{"weight": normal(std=5)}', "tanh"), X, entropy, "exploding", "b", "saturated"),
    "a huge head": (
        BODY + 'linear(10, name="c", init={"weight": normal(std=9)})',
        X,
        entropy,
        "exploding",
        "c",
        "large",
    ),
    "tiny": (with_init('{"weight": normal(std=1e-5)}'), X, entropy, "vanishing", "b", "too small"),
    "six of 0.01": (
        stack(6, 'linear(64, init={"weight": normal(std=0.01)}); tanh()'),
        *(X, entropy, "vanishing", "n0", "too small"),
    ),
    "six of 0.01, no loss": (
        stack(6, 'linear(64, init={"weight": normal(std=0.01)}); tanh()'),
        *(X, None, "vanishing", "n0", "too small"),
    ),
    "a bias that kills relu": (with_init('{"bias": -3}'), X, entropy, "dead", "act", "start that bias at 0"),
    "a bias that kills gelu": (with_init('{"bias": -5}', "gelu"), X, entropy, "dead", "act", "bias"),
    "a bias that saturates": (with_init('{"bias": 10}', "sigmoid"), X, entropy, "saturated", "act", "about 1"),
    "a norm's zero before relu": (
        'linear(32); batch_norm(name="norm", init={"weight": 0}); relu(name="act"); linear(10)',
        *(X, entropy, "dead", "act", "weight of norm is zero"),
    ),
    "dead inside a node": (
        'linear(16); feed_forward(32, activation="relu", name="f", init={"up.bias": -9}); linear(10)',
        *(X, entropy, "dead", "f", "the relu in f"),
    ),
    "a huge recurrent layer": (
        'lstm(32, name="r", init={"weight_hh_l0": normal(std=3)}); pool_tokens(); linear(10)',
        *(X.view(-1, 8, 8), entropy, "exploding", "r", "too large"),
    ),
    "a head tied to N(0, 1)": (GPT.format(init="", causal=True), IDS[:, :-1], next_token, "exploding", "head", "embed"),
}
IN_THE_NETWORK = {
    "a saturated tanh": (
        'linear(32); scale(50); tanh(name="t"); linear(10)',
        X,
        entropy,
        "saturated",
        "t",
        "normalize",
    ),
    "a saturated softmax": (
        'linear(32); layer_norm(); scale(90, name="s"); softmax(); linear(10)',
        *(X, entropy, "exploding", "s", "is saturated"),
    ),
    "a saturated output": ('linear(32); scale(30); tanh(name="t")', X, None, "saturated", "t", "about 1"),
    "a dead branch of a denoiser": (
        'add(x, linear(relu(linear(32, init={"bias": -9}), name="act"), 64, init={"bias": 0}))',
        *(X + 0.1 * X.roll(1, 0), lambda out: F.mse_loss(out, X), "dead", "act", "bias"),
    ),
    "no activation at all": (
        'conv(8, 3, name="a"); avg_pool(2); conv(8, 3); flatten(); linear(10)',
        *(IMAGES, entropy, "linear", "a", "after each layer"),
    ),
    "eight sigmoids": (stack(8, "linear(64); sigmoid()"), X, entropy, "vanishing", "n6", "use relu or gelu"),
    "twenty plain layers": (stack(20, "linear(64); relu()"), X, entropy, "vanishing", "n18", "kaiming_normal()"),
    "doubling branches": (
        "h = linear(64)\n" + stack(24, 'h = add(h, linear(relu(h), 64, init={"weight": kaiming_normal()}))'),
        *(X, entropy, "exploding", "n57", "normalization"),
    ),
    "a huge factor": (
        'linear(32); relu(); scale(1e4, name="s"); linear(10)',
        X,
        entropy,
        "exploding",
        "s",
        "arguments",
    ),
    "a factor of 0": ('linear(32); relu(); scale(0, name="s"); linear(10)', X, entropy, "constant", "s", "the same"),
    "the mean of a norm": (
        'conv(8, 3); relu(); instance_norm(); global_avg_pool(name="pool"); linear(10)',
        *(IMAGES, entropy, "constant", "pool", "normalized values"),
    ),
    "no activation": (
        'linear(64, name="a"); dropout(0.1); linear(32); linear(10)',
        X,
        entropy,
        "linear",
        "a",
        "relu()",
    ),
    "no activation in a CNN": (
        'conv(8, 3, name="a"); conv(16, 3); relu(); flatten(); linear(10)',
        *(IMAGES, None, "linear", "a", "relu()"),
    ),
    "the rate to keep": (BODY + 'dropout(0.95, name="d"); linear(10)', X, entropy, "dropout", "d", "not to keep"),
    "dropping everything": (BODY + 'dropout(1.0, name="d"); linear(10)', X, entropy, "dropout", "d", "100%"),
    "dropping logits": (MLP + 'dropout(0.5, name="d")', X, entropy, "dropout", "d", "before the last layer"),
    "batch norm of one row": (
        'linear(8); batch_norm(name="norm"); relu(); linear(2)',
        *(X[:1], torch.sum, "batch_norm", "norm", "PyTorch refuses"),
    ),
    "batch norm of one image": (CNN, IMAGES[:1], None, "batch_norm", "norm", "group_norm"),
    "a cast to integers": (
        'linear(32); scale(9); cast("int64", name="c"); cast("float32"); linear(10)',
        *(X, entropy, "detached", "c", "n0 cannot learn"),
    ),
    "attention to the future": (
        GOOD_GPT.replace("True, name", "False, name"),
        *(IDS[:, :-1], next_token, "leak", "block", "causal=True"),
    ),
    "everything frozen": ("linear(10, trainable=False)", X, entropy, "frozen", None, "remove trainable=False"),
}
IN_THE_LOSS = {
    "one logit": (SCORE, X, lambda out: F.cross_entropy(out, 0 * Y), "loss", None, "with_logits"),
    "one logit, two classes": (SCORE, X, lambda out: F.cross_entropy(out, Y % 2), "loss", None, "with_logits"),
    "one logit, floats": (SCORE, X, lambda out: F.cross_entropy(out, ODD[:, None]), "loss", None, "with_logits"),
    "one logit, squeezed": (SCORE, X, lambda out: F.cross_entropy(out[:, 0], ODD), "loss", None, "the batch"),
    "round()": (SCORE, X, lambda out: F.mse_loss(out[:, 0].round(), ODD), "detached", None, "round()"),
    "detach()": (MLP, X, lambda out: entropy(out.detach()), "detached", None, "detach()"),
    "detach() and a penalty": (
        *(MLP, X, lambda out: entropy(out.detach()) + 1e-4 * out.square().mean()),
        *("detached", None, "detach()"),
    ),
    "the error rate": (MLP, X, lambda out: (out.argmax(1) != Y).float().mean(), "detached", None, "argmax()"),
    "a new tensor": (
        *(MLP, X, lambda out: torch.tensor(entropy(out).item(), requires_grad=True)),
        *("detached", None, "item()"),
    ),
    "softmax twice": (MLP + 'softmax(name="s")', X, entropy, "loss", "s", "its own softmax"),
    "softmax in the loss": (
        MLP,
        X,
        lambda out: nn.CrossEntropyLoss()(out.softmax(1), Y),
        "loss",
        None,
        "remove the softmax",
    ),
    "softmax, then log_softmax": (
        *(MLP + 'softmax(name="s")', X, lambda out: F.nll_loss(out.log_softmax(1), Y)),
        *("loss", "s", "its own softmax"),
    ),
    "sigmoid twice": (
        *(SCORE + 'sigmoid(name="s")', X, lambda out: F.binary_cross_entropy_with_logits(out.squeeze(1), ODD)),
        *("loss", "s", "its own sigmoid"),
    ),
    "relu on the logits": (MLP + 'relu(name="r"); flatten()', X, entropy, "loss", "r", "no activation"),
    "logits to nll_loss": (MLP, X, lambda out: F.nll_loss(out, Y), "loss", None, "use cross_entropy"),
    "no log for nll_loss": (MLP + 'softmax(name="s")', X, lambda out: F.nll_loss(out, Y), "loss", "s", "log_softmax"),
    "no log for kl_div": (
        *(MLP, X, lambda out: F.kl_div(out.softmax(1), F.one_hot(Y).float(), reduction="batchmean")),
        *("loss", None, "log_softmax"),
    ),
    "softmax over the batch": (MLP, X, lambda out: F.nll_loss(out.log_softmax(0), Y), "loss", None, "dim=1"),
    "logits to BCE": (SCORE, X, lambda out: F.binary_cross_entropy(out[:, 0], ODD), "loss", None, "with_logits"),
    "classes last": (GOOD_GPT, IDS[:, :-1], lambda out: F.cross_entropy(out, IDS[:, 1:]), "labels", None, "movedim"),
    "a target that broadcasts": (SCORE, X, lambda out: F.mse_loss(out, INK), "loss", None, "[64, 64]"),
    "broadcast by hand": (SCORE, X, lambda out: (INK - out).square().mean(), "loss", None, "view_as"),
    "targets out of reach": (
        *(SCORE + 'sigmoid(name="s")', X, lambda out: F.mse_loss(out[:, 0], Y.float())),
        *("loss", "s", "only 0 to 1"),
    ),
    "relu for signed targets": (
        *(SCORE + 'relu(name="r")', X, lambda out: F.l1_loss(out[:, 0], Y - 5.0)),
        *("loss", "r", "nothing below 0"),
    ),
    "the wrong sign": (MLP, X, lambda out: -entropy(out), "loss", None, "sign"),
    "the wrong sign, in place": (MLP, X, lambda out: entropy(out).mul_(-1), "loss", None, "sign"),
    "a likelihood": (MLP, X, lambda out: out.log_softmax(1)[range(64), Y].mean(), "loss", None, "sign"),
    "a likelihood by log": (MLP, X, lambda out: (F.one_hot(Y) * out.softmax(1).log()).sum(), "loss", None, "sign"),
    "a similarity": (MLP, X, lambda out: F.cosine_similarity(out, X[:, 20:30]).mean(), "loss", None, "sign"),
    "a negated error": (SCORE, X, lambda out: -(INK - out[:, 0]).square().mean(), "loss", None, "sign"),
    "no square": (SCORE, X, lambda out: (out[:, 0] - (Y - 5)).mean(), "loss", None, "abs()"),
    "swapped": (MLP, X, lambda out: F.cross_entropy(F.one_hot(Y).float(), out), "loss", None, "(out, labels)"),
    "a tiny factor": (MLP, X, lambda out: 1e-12 * entropy(out), "loss", None, "tiny factor"),
    "the sum of a softmax": (MLP + 'softmax(name="s")', X, torch.sum, "vanishing", "s", "sum of a softmax"),
    "a loss that sums a softmax": (MLP, X, lambda out: out.softmax(1).sum(), "loss", None, "just normalized"),
    "a loss that sums unit vectors": (MLP, X, lambda out: F.normalize(out).square().sum(), "loss", None, "normalized"),
    "against itself": (MLP, X, lambda out: F.mse_loss(out, out), "loss", None, "with itself"),
    "a clamp": (MLP, X, lambda out: entropy(out).clamp(max=1), "loss", None, "clamp"),
    "the log of logits": (MLP, X, lambda out: -out.log().mean(), "nan", None, "logarithm"),
}
CASES = IN_THE_DATA | IN_THE_WEIGHTS | IN_THE_NETWORK | IN_THE_LOSS


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("name", CASES)
def test_a_fault_is_named_once(name):
    source, x, loss, kind, at, words = CASES[name]
    result = probe(built(source, x), x, loss)
    assert summary(result) == [(kind, at)], result
    assert words in f"{result.findings[0].message} {result.findings[0].help}"


def test_a_frozen_model_and_a_detached_loss_are_two_findings():
    model = built(MLP, X).requires_grad_(False)
    [frozen] = probe(model, X, entropy).findings
    assert frozen.kind == "frozen" and "requires_grad_(True)" in frozen.help
    assert summary(probe(model, X, lambda out: entropy(out).detach())) == [("frozen", None), ("detached", None)]
    assert probe(model, X).findings == ()


def test_separate_faults_are_each_named():
    source = with_init('{"weight": 0.1}') + '; softmax(name="s")'
    result = probe(built(source, X), 255 * X, entropy)
    assert summary(result) == [("unscaled", "x"), ("symmetric", "b"), ("loss", "s")]


@pytest.mark.parametrize(
    ("second", "kind"), [(lambda out: 0, "unused"), (lambda out: out.detach().square().mean(), "detached")]
)
def test_an_output_that_the_loss_leaves_out(second, kind):
    source = 'h = relu(linear(32)); digit = linear(h, 10); ink = linear(h, 1, name="second")'
    result = probe(
        built(source, X, output_shape={"digit": None, "ink": None}),
        X,
        lambda out: entropy(out["digit"]) + second(out["ink"]),
    )
    assert summary(result) == [(kind, "second")]
    assert "second cannot learn" in result.findings[0].message


@pytest.mark.parametrize(
    ("forward", "kind", "words"),
    [
        (lambda self, x: self.inner(x.detach()), "detached", "n0 cannot learn"),
        (lambda self, x: self.inner((9 * x).round()), "vanishing", "rounding"),
        (lambda self, x: self.inner((x > 0.1).float()), "detached", "a comparison"),
        (lambda self, x: x.sin(), "unused", "inner.weight and inner.bias"),
        (lambda self, x: torch.relu_(self.inner(x) - 9), "dead", "100% of the units"),
        (lambda self, x: self.inner(F.dropout(x, 0.95)), "dropout", "95%"),
        (lambda self, x: (40 * self.inner(x)).exp(), "exploding", "takes the values"),
    ],
)
def test_a_fault_inside_a_custom_operator(forward, kind, words):
    registry = with_operator(forward, inner=lambda: nn.Linear(32, 32))
    result = probe(built('linear(32); gelu(); mine(name="mine"); linear(10)', X, registry=registry), X, entropy)
    assert summary(result) == [(kind, "mine")]
    assert words in f"{result.findings[0].message} {result.findings[0].help}"


def test_an_overflow_in_half_precision_follows_its_cause():
    source = stack(8, 'linear(64, init={"weight": normal()}); relu()')
    cause, overflow = probe(built(source, X).half(), X.half(), entropy).findings
    assert (cause.kind, cause.at, overflow.kind) == ("exploding", "n0", "infinity")
    assert "bfloat16" in overflow.help


def test_a_new_batch_norm_in_eval_mode():
    model = built(stack(14, 'linear(32); batch_norm(name="norm"); relu()'), X)
    [finding] = probe(model.eval(), X, entropy).findings
    assert (finding.kind, finding.at, finding.help) == ("batch_norm", "norm0", "call model.train()")
    assert probe(model.train(), X, entropy).findings == ()


def test_a_norm_of_zero_rows_blows_the_gradient_up():
    source = stack(3, 'linear(32, init={"bias": 0}); layer_norm(); tanh()')
    x = X.index_fill(0, torch.tensor([3]), 0)
    [finding] = probe(built(source, x), x, entropy).findings
    assert finding.kind == "exploding" and "row of zeros" in finding.help


def test_a_mask_that_hides_everything():
    shapes = {"ids": ("B", "T"), "mask": ("B", "T")}
    source = "embedding(ids, 30, 16); transformer_block(2, mask=mask); pool_tokens(mask=mask); linear(2)"
    model = network(source, shapes, input_dtype={"ids": "int64", "mask": "bool"})
    assert summary(probe(model, (IDS, IDS < 0))) == [("constant", "mask")]


def test_what_too_high_a_learning_rate_leaves_behind():
    model = built(MLP, X)
    assert train(model, DIGITS, torch.optim.Adam(model.parameters(), lr=1.0), steps=60) < 0.3
    assert "learning rate" in probe(model, X, entropy).findings[0].help


def test_a_trained_model_with_other_examples_labels():
    model = built(MLP, X)
    assert train(model, DIGITS, torch.optim.Adam(model.parameters(), lr=1e-2), steps=200) > 0.9
    assert probe(model, X, entropy).findings == ()
    [finding] = probe(model, X, lambda out: F.cross_entropy(out, Y.roll(1))).findings
    assert "these examples' own" in finding.help


def test_a_loss_that_pytorch_would_refuse_is_not_run(device):
    """On a GPU, a label out of range would leave CUDA unusable until the kernel is restarted."""
    result = probe(built(MLP, X).to(device), X, lambda out: F.cross_entropy(out, Y.to(device) + 1))
    assert summary(result) == [("labels", None)]
    assert result.loss is None and result["head"].std > 0
    assert torch.ones(2, device=device).sum().item() == 2
