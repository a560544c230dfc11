"""`fit` against hand-written loops."""

import copy
import math

import numpy
import pytest
import torch
from support.modules import Lambda
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from hndl.torch import fit, network

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(50, 6, generator=GENERATOR)
Y = X[:, :3].argmax(1)
SOURCE = "linear(8); batch_norm(); relu(); dropout(0.2); linear(3)"


def model_of(source=SOURCE, **options):
    return network(source, **{"input_shape": ("B", 6), "device": "cpu", "initialization_seed": 0, **options})


def quiet(*args, seed=1, **options):
    torch.manual_seed(seed)
    return fit(*args, **{"loss": "cross_entropy", "batch_size": 16, "progress": False, **options})


def by_hand(model, batches, epochs, loss=F.cross_entropy, autocast=False):
    """Each epoch's mean loss."""
    torch.manual_seed(1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    means = []
    for _ in range(epochs):
        total = 0
        for x, y in batches():
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, autocast):
                output = model(x)
            value = loss(output.float(), y)
            value.backward()
            optimizer.step()
            total += value.item() * len(x)
        means.append(total / len(X))
    return means


def shuffled():
    return ((X[rows], Y[rows]) for rows in torch.randperm(len(X)).split(16))


def loaded():
    return DataLoader(TensorDataset(X, Y), 16, shuffle=True)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y)


def reversed_and_read_only(array):
    view = array[::-1].astype(array.dtype.newbyteorder(">"))[::-1]
    view.flags.writeable = False
    return view


DATA = {
    "tensors": (lambda: (X, Y), shuffled),
    "float64 and int32 arrays": (lambda: (X.double().numpy(), Y.numpy().astype("int32")), shuffled),
    "labels as floats": (lambda: [X.numpy(), Y.double().numpy()], shuffled),
    "lists": (lambda: (X.tolist(), Y.tolist()), shuffled),
    "odd arrays": (lambda: (reversed_and_read_only(X.numpy()), Y.numpy().astype("uint8")), shuffled),
    "a dict": (lambda: {"x": X, "labels": Y}, shuffled),
    "a Dataset": (lambda: TensorDataset(X.double(), Y.int()), loaded),
    "a list of examples": (lambda: list(zip(X.numpy(), Y.tolist())), loaded),
    "a DataLoader": (loaded, loaded),
    "an IterableDataset": (Stream, lambda: DataLoader(Stream(), 16)),
}


@pytest.mark.parametrize("kind", DATA)
def test_one_seed_gives_the_weights_of_a_hand_written_loop(kind):
    data, batches = DATA[kind]
    ours, theirs = model_of(), model_of()
    run = quiet(ours, data(), epochs=3)
    assert run.history == {"loss": pytest.approx(by_hand(theirs, batches, 3))}
    assert_same_weights(ours, theirs)


def test_it_trains_on_each_device(device):
    model = model_of()
    run = quiet(model, (X, Y), (X.numpy(), Y.numpy()), epochs=8, lr=0.03, device=device)
    assert model.device.type == torch.device(device).type
    assert run.history["validation_loss"][-1] < 0.7 * run.history["validation_loss"][0]


def test_mixed_precision_is_pytorchs_autocast(capfd):
    pytest.importorskip("lightning")
    ours, theirs = model_of(), model_of()
    quiet(ours, (X, Y), epochs=2, autocast="bfloat16")
    by_hand(theirs, shuffled, 2, autocast=True)
    assert_same_weights(ours, theirs)
    assert "Precision" not in capfd.readouterr().err


def test_validation_is_over_all_examples_in_eval_mode_and_leaves_training_alone():
    ours, theirs = model_of().eval(), model_of()

    def confidence(output, target):
        return output.softmax(1).amax(1)

    run = quiet(ours, (X, Y), (X[:37], Y[:37]), epochs=2, metrics=["accuracy", confidence])
    by_hand(theirs, shuffled, 2)
    assert_same_weights(ours, theirs)
    assert not any(part.training for part in ours.modules())
    output = theirs.eval()(X[:37]).detach()
    assert list(run.history)[:3] == ["loss", "accuracy", "confidence"]
    assert {name: values[-1] for name, values in list(run.history.items())[3:]} == pytest.approx(
        {
            "validation_loss": F.cross_entropy(output, Y[:37]).item(),
            "validation_accuracy": (output.argmax(1) == Y[:37]).float().mean().item(),
            "validation_confidence": confidence(output, None).mean().item(),
        }
    )


@pytest.mark.parametrize(
    "source, loss, target, hits",
    [
        ("linear(1)", "binary_cross_entropy_with_logits", Y[:, None] == 0, lambda out, y: (out > 0) == y),
        ("linear(1); sigmoid()", nn.BCELoss(), (Y[:, None] == 0).long(), lambda out, y: (out > 0.5) == y),
        ("linear(3)", "cross_entropy", F.one_hot(Y).float(), lambda out, y: out.argmax(1) == Y),
        ("linear(3)", "cross_entropy", Y.masked_fill(Y == 1, -100), lambda out, y: (out.argmax(1) == y)[y >= 0]),
        ("linear(150); reshape(50, 3)", "cross_entropy", Y.expand(50, 50), lambda out, y: out.argmax(2) == y),
        (
            "linear(150); reshape(50, 3)",
            lambda out, y: F.cross_entropy(out.mT, y),
            Y.expand(50, 50),
            lambda out, y: out.argmax(2) == y,
        ),
    ],
)
def test_accuracy_follows_the_loss(source, loss, target, hits):
    model = model_of(source)
    run = quiet(model, (X, target), (X, target), loss=loss, metrics="accuracy")
    assert run.history["validation_accuracy"] == [pytest.approx(hits(model(X), target).float().mean().item())]


def perfect_tagger():
    return nn.Embedding.from_pretrained(20 * torch.eye(7), freeze=False)


@pytest.mark.parametrize(
    "loss, lengths",
    [
        ("cross_entropy", (8, 7)),
        (lambda out, y: F.cross_entropy(out.flatten(0, 1), y.flatten()), (7, 7)),
        (lambda out, y: F.cross_entropy(out.mT, y), (7, 8)),
    ],
)
def test_the_classes_stay_on_their_axis_when_a_batch_has_as_many_tokens(loss, lengths):
    batches = [(ids, ids) for ids in (torch.randint(7, (5, length)) for length in lengths)]
    run = quiet(perfect_tagger(), DataLoader(batches, batch_size=None), loss=loss, metrics="accuracy")
    assert run.history == {"loss": [pytest.approx(0, abs=1e-6)], "accuracy": [1]}


def test_a_name_cannot_say_which_axis_has_the_classes():
    ids = torch.randint(7, (5, 7))
    with pytest.raises(ValueError, match="on axis 1 or on the last"):
        quiet(perfect_tagger(), (ids, ids))


def test_ignored_and_weighted_labels_count_as_in_one_large_batch():
    model = model_of("linear(3)")
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 5.0, 0.5]), ignore_index=0)
    run = quiet(model, (X, Y), (X, Y), loss=loss, metrics="accuracy")
    assert run.history["validation_loss"] == [pytest.approx(loss(model(X), Y).item())]
    assert run.history["validation_accuracy"] == [
        pytest.approx((model(X).argmax(1) == Y)[Y != 0].float().mean().item())
    ]


def test_a_dict_with_one_input_goes_to_a_module_that_takes_a_tensor():
    assert quiet(nn.Sequential(nn.Linear(6, 3)), {"image": X, "label": Y}).epochs == 1


def test_several_inputs_and_outputs():
    source = (
        "h = concat(linear(numbers, 4), pool_tokens(embedding(words, 5, 4)))\nkind = linear(h, 3)\nsize = linear(h, 1)"
    )
    shapes = {"numbers": ("B", 6), "words": ("B", 2)}
    outputs = {"kind": None, "size": None}
    model = model_of(source, input_shape=shapes, input_dtype={"words": "int64"}, output_shape=outputs)
    words = Y[:, None].repeat(1, 2)
    data = ({"words": words.numpy().astype("int16"), "numbers": X, "spare": X}, {"size": X[:, :1], "kind": Y})
    run = quiet(model, data, data, loss={"kind": "cross_entropy", "size": "mse"}, metrics=["accuracy", "mae"])
    output = model(X, words)
    total = F.cross_entropy(output["kind"], Y) + F.mse_loss(output["size"], X[:, :1])
    assert run.history["validation_loss"] == [pytest.approx(total.item())]
    assert run.history["validation_size_mae"] == [pytest.approx(F.l1_loss(output["size"], X[:, :1]).item())]
    assert list(run.history)[:3] == ["loss", "kind_accuracy", "size_mae"]


def test_a_plain_module_with_two_arguments_and_a_tuple_of_results():
    module = Lambda(lambda m, a, b: (m.left(a), m.right(b)), left=nn.Linear(6, 3), right=nn.LazyLinear(3))
    data = DataLoader(list(zip(X, X[:, :2], zip(Y, Y))), 16)
    run = quiet(module, data, data)
    expected = sum(F.cross_entropy(output, Y) for output in module(X, X[:, :2]))
    assert run.history["validation_loss"] == [pytest.approx(expected.item())]


def test_a_last_example_alone_joins_the_batch_before_it_where_a_batch_norm_trains():
    sizes = []
    model = model_of()
    model.register_forward_pre_hook(lambda module, args: sizes.append(len(args[0])))
    quiet(model, (X[:33], Y[:33]))
    assert sizes == [16, 17]


def test_a_frozen_part_in_eval_mode_stays_so():
    module = nn.Sequential(nn.BatchNorm1d(6).requires_grad_(False), nn.BatchNorm1d(6), nn.Linear(6, 3)).eval()
    quiet(module, (X, Y))
    assert [part.num_batches_tracked for part in module[:2]] == [0, 4]


def test_going_on_from_a_run_is_like_one_longer_run():
    ours, theirs = model_of(), model_of()
    first = quiet(ours, (X, Y), epochs=2, lr=0.01)
    second = fit(ours, (X, Y), (X, Y), loss="cross_entropy", batch_size=16, resume=first, progress=False)
    whole = quiet(theirs, (X, Y), epochs=3, lr=0.01)
    assert_same_weights(ours, theirs)
    assert (first.epochs, second.history["loss"]) == (2, whole.history["loss"])
    assert [math.isnan(value) for value in second.history["validation_loss"]] == [True, True, False]


def test_an_interruption_keeps_the_weights_and_the_history():
    model = model_of()
    states = []

    def impatient(output, target):
        states.append(copy.deepcopy(dict(model.named_parameters())))
        if len(states) == 10:
            raise KeyboardInterrupt
        return F.cross_entropy(output, target)

    run = quiet(model, (X, Y), loss=impatient, epochs=5)
    assert (run.interrupted, run.epochs) == (True, 2)
    assert repr(run).startswith("Interrupted in epoch 3")
    torch.testing.assert_close(dict(model.named_parameters()), states[-1], rtol=0, atol=0)
    assert quiet(model, (X, Y), resume=run).epochs == 3


def test_a_terminal_gets_a_progress_bar(capsys):
    run = quiet(model_of(), (X, Y), epochs=2, progress=True)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "100%" in last and "epoch 2.0/2" in last and f"loss {run.history['loss'][-1]:#.3g}" in last


def test_the_users_data_stays_as_it_was():
    x = X.numpy().copy()
    quiet(nn.Sequential(nn.ReLU(inplace=True), nn.Linear(6, 3)), (x, Y), shuffle=False)
    numpy.testing.assert_array_equal(x, X.numpy())
