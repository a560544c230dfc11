"""What `fit` refuses before the wait, and what it says when a run turns NaN."""

import copy

import numpy
import pytest
import torch
from support.modules import Lambda
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from hndl import HNDLError
from hndl.torch import fit, network

X = torch.randn(200, 6, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)
ONE_STRAY = Y.index_fill(0, torch.tensor([199]), 7)


def config(*layers):
    return network("; ".join(["linear(8); batch_norm()", *layers]), ("B", 6), device="cpu", initialization_seed=0)


def module(*layers):
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), *layers)


CLASSIFIERS = [lambda: config("linear(3)"), lambda: module(nn.Linear(8, 3))]


def refusal(model, train, validation=None, **options):
    """The error's text. The model must be as it was."""
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(HNDLError) as raised:
        fit(model, train, validation, **{"loss": "cross_entropy", "shuffle": False, "progress": False, **options})
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert raised.value.diagnostics[0].help
    return str(raised.value)


@pytest.mark.parametrize("make", CLASSIFIERS)
@pytest.mark.parametrize(
    "train, validation, said",
    [
        ((X[:, :5], Y), None, "5"),
        ((X, Y), (X[:, :5], Y), "the first batch of the validation data"),
        ((X, Y + 1), None, "number the classes from 0: labels - 1"),
        ((X, ONE_STRAY), None, "labels run from 0 to 7, but the output has the classes 0 to 2"),
        ((X.numpy(), Y.numpy()), (X.numpy(), ONE_STRAY.numpy()), "found in the labels of the validation data"),
        ((X, Y[:, None]), None, "labels.squeeze(1)"),
        ((X, Y + 0.5), None, "class numbers as floats"),
        ((X, Y[:150]), None, "have 200 and 150 examples"),
        ((X, numpy.array(["cat"] * 200)), None, "numpy.unique"),
        ((X[:0], Y[:0]), None, "the training data has no examples"),
        ((X, Y), (X[:0], Y[:0]), "the validation data has no examples"),
        (X, None, "for an autoencoder that is (x, x)"),
        (TensorDataset(X), None, "has no targets"),
        (iter(DataLoader(TensorDataset(X, Y))), None, "would be used up"),
        ("data.csv", None, "is a str"),
    ],
)
def test_data_that_does_not_fit(make, train, validation, said):
    assert said in refusal(make(), train, validation)


@pytest.mark.parametrize("model", [config("linear(3); softmax()"), module(nn.Linear(8, 3), nn.Softmax(1))])
def test_a_softmax_before_cross_entropy_is_refused_unless_it_is_meant(model):
    for loss in ("cross_entropy", nn.CrossEntropyLoss(), lambda out, y: nn.functional.cross_entropy(out, y)):
        assert "remove the softmax" in refusal(model, (X, Y), loss=loss)
    assert fit(model, (X, Y), loss="cross_entropy", check=False, progress=False).epochs == 1


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("model", [config("linear(1)"), module(nn.Linear(8, 1))])
@pytest.mark.parametrize("loss", ["mse", nn.L1Loss(), lambda out, y: (out - y).square().mean()])
def test_a_target_that_would_broadcast(model, loss):
    assert "[64, 1] and the target [64] to [64, 64]" in refusal(model, (X, X[:, 0]), loss=loss)


@pytest.mark.parametrize(
    "options, said",
    [
        ({"loss": "crossentropy"}, "did you mean cross_entropy?"),
        ({"loss": nn.CrossEntropyLoss}, "make one first"),
        ({"loss": "nll"}, "takes log-probabilities, but gets logits"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "gives the shape [64]"),
        ({"loss": lambda out: out.sum()}, "loss(output, target)"),
        ({"loss": lambda out, y: (out.argmax(1) != y).float().mean()}, "does not depend on any parameter"),
        ({"metrics": ["acuracy"]}, "did you mean accuracy?"),
        ({"metrics": [lambda out, y: 0]}, "a metric has no name"),
        ({"metrics": ["mae"]}, "one shape"),
        ({"epochs": 0}, "epochs cannot be 0"),
        ({"batch_size": 2.5}, "batch_size cannot be 2.5"),
        ({"lr": float("nan")}, "lr cannot be"),
        ({"optimizer": "lion"}, "adamw, adam, sgd"),
        ({"optimizer": torch.optim.SGD(nn.Linear(1, 1).parameters())}, "none of this model's parameters"),
        ({"resume": fit(nn.Linear(6, 3), (X, Y), loss="cross_entropy", progress=False)}, "another model"),
        ({"autocast": "float16"}, "needs a GPU"),
    ],
)
def test_arguments_that_cannot_work(options, said):
    assert said in refusal(config("linear(3)"), (X, Y), **options)


def test_a_model_with_nothing_to_train():
    assert "no parameter that trains" in refusal(config().requires_grad_(False), (X, Y))


def test_a_stray_label_late_in_a_loader_is_explained_too():
    with pytest.raises(HNDLError, match="(?s)labels run from 0 to 7.*epoch 1, batch 4"):
        fit(config("linear(3)"), DataLoader(TensorDataset(X, ONE_STRAY), 64), loss="cross_entropy", progress=False)


def stopped(model, x, **options):
    with pytest.raises(HNDLError) as raised:
        fit(model, (x, Y), loss="cross_entropy", shuffle=False, progress=False, **options)
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())
    assert raised.value.code == "E_TRAINING"
    return raised.value


@pytest.mark.parametrize("is_config", [True, False])
def test_a_nan_names_the_first_layer_and_leaves_finite_weights(is_config):
    x = X.abs().index_fill(0, torch.tensor([150]), -1.0)
    model = network('sqrt(name="root"); batch_norm(); linear(3)', ("B", 6), device="cpu")
    if not is_config:
        model = Lambda(lambda m, x: m.rest(x.sqrt()), rest=module(nn.Linear(8, 3)))
    error = stopped(model, x)
    assert f"the first NaN is at {'root' if is_config else 'sqrt'} (sqrt" in error.message
    assert "the loss turned nan in epoch 1, batch 3" in str(error)
    assert error.run.model is model


def test_a_nan_in_the_targets_or_the_validation_data_is_found_there():
    holed = X.index_fill(0, torch.tensor([150]), torch.nan)
    with pytest.raises(HNDLError, match="the target has 6 values that are not finite"):
        fit(nn.Linear(6, 6), (X, holed), loss="mse", progress=False)
    assert "batch 3 of the validation data" in str(stopped(config("linear(3)"), X, validation=(holed, Y)))


def test_a_nan_gradient_is_caught_before_it_reaches_the_weights():
    model = network('linear(8, bias=False); abs(); sqrt(name="root"); linear(3)', ("B", 6), device="cpu")
    assert "gradient turns" in stopped(model, X.index_fill(0, torch.tensor([150]), 0.0)).message


def test_a_run_that_diverges_keeps_its_history():
    model = network('linear(8); exp(name="growth"); linear(3)', ("B", 6), device="cpu", initialization_seed=0)
    first = fit(model, (X, Y), loss="cross_entropy", epochs=2, progress=False)
    error = stopped(model, X, resume=first, lr=100.0, epochs=5)
    assert "growth (exp" in error.message
    assert error.run.history["loss"][:2] == first.history["loss"]
