"""A frozen trunk runs once for each example where that changes nothing, and otherwise in every epoch."""

import copy
import random

import pytest
import torch
from support.modules import Lambda, SmallResNet
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, TensorDataset

from hndl.torch import fit, network

X = torch.randn(42, 3, 9, 9, generator=torch.Generator().manual_seed(0))
Y = torch.arange(42) % 5


def frozen(module):
    return module.requires_grad_(False).eval()


def trunk(*layers):
    return frozen(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), *layers, nn.Flatten()))


def with_head(forward, **parts):
    return Lambda(forward, **{"trunk": trunk(), "head": nn.Linear(196, 5), **parts})


def config():
    source = """
conv(4, 3, trainable=False); batch_norm(trainable=False)
h = relu()
h + conv(kernel_size=3, padding=1, trainable=False)
flatten(); dropout(0.3); linear(5)
"""
    return network(source, ("B", 3, 9, 9), device="cpu")


def resnet():
    module = frozen(SmallResNet())
    module.fc.requires_grad_()
    return module


def with_a_hook(m, x):
    m.features = []
    return m.head(m.trunk(x)) + m.features[0].mean((1, 2, 3))[:, None]


def hooked():
    module = with_head(with_a_hook)
    module.trunk[1].register_forward_hook(lambda layer, args, output: module.features.append(output.clone()))
    return module


def counting(m, x):
    m.calls += 1
    return x * m.calls


def with_momentum(m, x):
    m.trunk[0].weight.data = m.trunk[0].weight.data.lerp(m.student.weight.data, 0.1)
    return m.head(m.trunk(x) + m.student(x).flatten(1))


class Noisy(Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index] + 0.1 * torch.randn(3, 9, 9), Y[index]


def convolutions_and_weights(make, data, loss="cross_entropy", **options):
    """How many examples the first convolution took, and where that run ended."""
    torch.manual_seed(0)
    random.seed(0)
    model = make()
    first = next(part for part in model.modules() if isinstance(part, nn.Conv2d))
    seen = []

    def counted(x, weight, *args, **kwargs):
        if weight is first.weight:
            seen.append(len(x))
        return torch.conv2d(x, weight, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(F, "conv2d", counted)
        run = fit(model, data, loss=loss, epochs=4, batch_size=8, lr=0.01, progress=False, **options)
    assert not any("forward" in vars(part) for part in model.modules())
    return sum(seen), copy.deepcopy(model.state_dict()), run


def check(make, data=(X, Y), *, passes, **options):
    examples, weights, run = convolutions_and_weights(make, data, **options)
    _, expected_weights, expected = convolutions_and_weights(make, data, **{**options, "cache_limit": 0})
    torch.testing.assert_close(weights, expected_weights, rtol=1e-4, atol=1e-5)
    assert run.history == {name: pytest.approx(values, rel=1e-4) for name, values in expected.history.items()}
    assert examples // len(X) == passes  # a trial on a few examples comes on top
    return run


ONCE = {
    "a config": config,
    "a residual network with a new head": resnet,
    "functions between frozen layers": lambda: with_head(
        lambda m, x: m.head(m.trunk(F.silu(m.before(x)) * 2)), before=frozen(nn.Conv2d(3, 3, 1))
    ),
    "a trunk that runs twice": lambda: with_head(lambda m, x: m.head(m.trunk(x) - m.trunk[1:](m.trunk[0](x) + 1))),
    "a head that works in place": lambda: with_head(lambda m, x: m.head(m.trunk(x).mul_(2))),
    "a hook that takes features out": hooked,
    "dropout after the first layers": lambda: nn.Sequential(
        trunk(), nn.Dropout(0.01), frozen(nn.Linear(196, 8)), nn.Linear(8, 5)
    ),
}
EVERY_EPOCH = {
    "a layer that trains comes first": lambda: nn.Sequential(nn.PReLU(), trunk(), nn.Linear(196, 5)),
    "noise comes first": lambda: with_head(lambda m, x: m.head(m.trunk(x + 1e-9 * torch.randn_like(x)))),
    "Python's generator": lambda: with_head(lambda m, x: m.head(m.trunk(x + 1e-9 * random.random()))),
    "a batch norm that trains": lambda: nn.Sequential(nn.BatchNorm2d(3, affine=False), trunk(), nn.Linear(196, 5)),
    "the batch's mean": lambda: with_head(lambda m, x: m.head(m.trunk(x - x.mean(0)))),
    "a momentum encoder": lambda: with_head(with_momentum, student=nn.Conv2d(3, 4, 3)),
    "a warm-up": lambda: with_head(lambda m, x: m.head(m.trunk(x * (counting(m, 1) > 9))), calls=0),
    "a counter": lambda: nn.Sequential(Lambda(counting, calls=0), trunk(), nn.Linear(196, 5)),
    "a counter in a buffer": lambda: nn.Sequential(Lambda(counting, calls=torch.ones(())), trunk(), nn.Linear(196, 5)),
}


@pytest.mark.parametrize("name", ONCE)
def test_it_runs_once(name):
    run = check(ONCE[name], passes=2 if "twice" in name else 1)
    assert "ran once for each example" in run.notes[0]


@pytest.mark.parametrize("name", EVERY_EPOCH)
def test_it_runs_in_every_epoch(name):
    assert check(EVERY_EPOCH[name], passes=4).notes == ()


def test_features_that_only_the_loss_reads_stay_fresh():
    models = []

    def remembering(m, x):
        m.inner = m.layers[0](x)
        return m.layers[1:](m.inner.clone())

    def make():
        models.append(nn.Sequential(frozen(Lambda(remembering, layers=trunk())), nn.Linear(196, 5)))
        return models[-1]

    check(make, passes=1, loss=lambda out, y: F.cross_entropy(out * models[-1][0].inner[:, 0, 0, :5], y))


@pytest.mark.parametrize("data", [TensorDataset(X, Y), DataLoader(TensorDataset(X, Y), 8, shuffle=True)])
def test_a_dataset_is_known_by_its_contents(data):
    check(config, data, passes=1)


def test_augmented_data_is_never_taken_for_the_same():
    assert check(config, Noisy(), passes=4).notes == ()


def test_validation_has_a_cache_of_its_own():
    check(resnet, validation=(X.flip(0) + 1, Y), passes=2)


def test_a_frozen_transformer_with_padded_text():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "vocab_size": 50}
    ids = torch.randint(50, (42, 7))
    data = {"input_ids": ids, "attention_mask": torch.arange(7) < 3 + Y[:, None], "labels": Y % 2}
    runs = []
    for limit in (2**20, 0):
        torch.manual_seed(0)
        model = transformers.BertForSequenceClassification(transformers.BertConfig(num_hidden_layers=2, **sizes))
        frozen(model.bert)
        runs.append(fit(model, data, loss="cross_entropy", epochs=3, batch_size=8, cache_limit=limit, progress=False))
    assert runs[0].history["loss"] == pytest.approx(runs[1].history["loss"], rel=1e-5)
    assert "ran once" in runs[0].notes[0]


def test_a_trunk_that_the_loss_changes_is_run_again():
    models = []

    def make():
        models.append(nn.Sequential(trunk(), nn.Linear(196, 5)))
        return models[-1]

    def shrinking(output, target):
        models[-1][0][0].weight.mul_(0.99)
        return F.cross_entropy(output, target)

    check(make, passes=4, loss=shrinking)


def test_the_limit_is_kept_and_said():
    assert "more than the cache_limit of 9.77 KiB" in check(config, passes=4, cache_limit=10_000).notes[0]
