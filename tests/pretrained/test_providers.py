"""State dicts in architectures that the host registers."""

import hashlib
import os
import pickle

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from hndl import Registry, ResolvedPlan, analyze, resolve
from hndl.pretrained.checkpoint import forget
from hndl.torch import build, network, parameter_counts

SHAPE = ("B", 2, 8, 8)


class Net(nn.Module):
    stride = 1

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 4, 3, self.stride), nn.BatchNorm2d(4), nn.ReLU())
        self.head = nn.Linear(4, 5)

    def forward(self, x):
        return self.head(self.body(x).mean((2, 3)))


def maps(model, x):
    return model.body(x).flatten(2)


def rewrite(saved, value):
    """Put something else in the file, and return the call with its digest."""
    saved.path.write_bytes(value) if isinstance(value, bytes) else torch.save(value, saved.path)
    return saved.call().replace(saved.digest, hashlib.sha256(saved.path.read_bytes()).hexdigest())


def test_own_result_layer_and_readout(provide, device):
    saved, x = provide(Net), torch.randn(3, 2, 8, 8)
    saved.registry.pretrained_readout("mine", "maps", maps)
    cases = {"": saved.model(x), 'layer="body.1"': saved.model.body[:2](x), 'readout="maps"': maps(saved.model, x)}
    for more, expected in cases.items():
        model = network(saved.call(more), SHAPE, registry=saved.registry, device=device).train()
        assert model.plan.output_shape == ("B", *expected.shape[1:])
        assert model.plan.nodes[0].args["revision"] == saved.digest and parameter_counts(model.plan) == {"n0": 109}
        for candidate in (model, pickle.loads(pickle.dumps(model))):
            torch.testing.assert_close(candidate(x.to(device)).cpu(), expected)


def test_free_sizes_and_reduced_precision(provide):
    saved, x = provide(Net), torch.randn(3, 2, 9, 14).bfloat16()
    model = network(saved.call(), ("B", 2, "H", "W"), registry=saved.registry, dtype="bfloat16")
    torch.testing.assert_close(model(x), saved.model.bfloat16()(x))


@pytest.mark.parametrize("more", ["", 'layer="1"', 'readout="doubled"'])
def test_a_module_that_works_in_place_leaves_its_input_alone(provide, more):
    saved = provide(lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4)), doubled=lambda m, x: m(x.mul_(2)))
    model, x = network(f"add(x, {saved.call(more)})", ("B", 4), registry=saved.registry), torch.randn(5, 4)
    expected = x + saved.model(x * (2 if "readout" in more else 1))
    torch.testing.assert_close(model(x.clone()), expected)


def test_a_safetensors_file(provide, tmp_path):
    saved, path, x = provide(Net), tmp_path / "w.safetensors", torch.randn(1, 2, 8, 8)
    save_file(saved.model.state_dict(), path)
    text = f'pretrained(r"{path}", provider="mine", sha256="{hashlib.sha256(path.read_bytes()).hexdigest().upper()}")'
    torch.testing.assert_close(network(text, SHAPE, registry=saved.registry)(x), saved.model(x))


def test_the_error_gives_the_missing_digest(provide, refusal):
    saved = provide(Net)
    text = f'pretrained(r"{saved.path}", provider="mine")'
    problem = refusal("E_PRETRAINED", resolve, text, SHAPE, registry=saved.registry)
    assert saved.digest in problem.help and resolve(problem.fixes[0].apply(text), SHAPE, registry=saved.registry)


@pytest.mark.parametrize("clock_step", [2.0, 0.0])
def test_a_changed_file_is_never_loaded(provide, refusal, monkeypatch, clock_step):
    monkeypatch.setattr("hndl.pretrained.sources.digests._CLOCK_STEP", clock_step)
    saved = provide(Net)
    plan, before = resolve(saved.call(), SHAPE, registry=saved.registry), saved.path.stat()
    torch.save(Net().state_dict(), saved.path)
    os.utime(saved.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for attempt in (lambda: build(plan), lambda: ResolvedPlan.from_json(plan.to_json(), saved.registry)):
        assert "is not the file that sha256= describes" in refusal("E_PRETRAINED", attempt).message


def test_counting_needs_no_file_and_nothing_is_kept_on_disk(provide, tmp_path, monkeypatch):
    monkeypatch.setenv("HNDL_CACHE_DIR", str(tmp_path / "traces"))
    saved = provide(Net)
    plan = resolve(saved.call(), SHAPE, registry=saved.registry)
    saved.path.unlink()
    forget()
    assert parameter_counts(plan) == {"n0": 109} and plan.profile().macs == 36 * 4 * 18 + 20
    assert not any("body" in path.read_text() for path in tmp_path.rglob("*.json"))


def test_providers_belong_to_their_registry(provide, refusal):
    saved = provide(Net)
    resolve(saved.call(), SHAPE, registry=saved.registry)
    assert "has no provider" in refusal("E_PRETRAINED", resolve, saved.call(), SHAPE).message
    other = Registry.builtins()
    other.pretrained_provider("mine", lambda: nn.Conv2d(2, 7, 1))
    assert resolve(saved.call(), SHAPE, registry=other).output_shape == ("B", 7, 8, 8)


def test_a_class_that_changed_since_it_was_traced(provide, refusal, monkeypatch):
    saved = provide(Net)
    text = saved.call('layer="body"')
    plan = resolve(text, SHAPE, registry=saved.registry)
    monkeypatch.setattr(Net, "stride", 2)
    assert "has changed" in refusal("E_PRETRAINED", build, plan).message
    assert network(text, SHAPE, registry=saved.registry).plan.output_shape == ("B", 4, 3, 3)


class Planted:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (lambda state, path: {k: state[k] for k in state if k != "head.bias"}, "missing: head.bias"),
        (lambda state, path: state | {"extra": torch.ones(1)}, "unexpected: extra"),
        (lambda state, path: state | {"head.bias": torch.ones(1)}, "head.bias (stored as [1], not [5])"),
        (lambda state, path: {"epoch": 3}, 'holds no state dict, only "epoch"'),
        (lambda state, path: state["head.bias"], "holds a Tensor"),
        (lambda state, path: state | {"x": Planted(path.with_name("ran"))}, "could run code"),
        (lambda state, path: path.read_bytes()[:-200], "is truncated"),
    ],
)
def test_files_that_do_not_fit(provide, refusal, content, expected):
    saved = provide(Net)
    text = rewrite(saved, content(saved.model.state_dict(), saved.path))
    assert expected in str(refusal("E_PRETRAINED", network, text, SHAPE, registry=saved.registry))
    assert not saved.path.with_name("ran").exists()


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ('readout="map"', "its readouts: batch_inside, by_value, maps, pair, typo and whole"),
        ('readout="pair"', "returns a tuple, not one tensor"),
        ('readout="by_value"', "looks at its tensors' values"),
        ('readout="typo"', "the readout typo failed (AttributeError"),
        ('readout="whole"', "is [] for a batch"),
        ('readout="batch_inside"', "with the batch as the first and nowhere else"),
        ('layer="body.7"', "its submodules: body, body.0, body.1, body.2 and head"),
        ('layer="head", readout="maps"', "layer= and readout= both say"),
        ('layers=("head",), readout="maps"', "layers= and readout= both say"),
        ('layer="head", layers=("body",)', "layer= and layers= both say"),
        ('layers=("head", "head")', 'names "head" twice'),
        ('layers=("head", "")', "an empty entry"),
        ('output="logits"', "output= is for transformers and timm"),
        ('component="text"', "component= is for transformers and timm"),
        ('config="config.json"', "config= is for transformers and timm"),
    ],
)
def test_wrong_calls(provide, refusal, more, expected):
    saved = provide(
        Net, maps=maps, pair=lambda m, x: (x, x), by_value=lambda m, x: x * x.max().item(), typo=lambda m, x: m.bdy(x),
        whole=lambda m, x: m(x).sum(), batch_inside=lambda m, x: m(x) @ m(x).T,
    )  # fmt: skip
    assert expected in str(refusal("E_PRETRAINED", resolve, saved.call(more), SHAPE, registry=saved.registry))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('r"{path}"', "does not say which architecture"),
        ('r"{path}", sha256="{digest}"', "sha256= is only for"),
        ('r"{path}", readout="maps"', "readout= is only for"),
        ('r"{path}", provider="mine", sha256="abc"', "64 hexadecimal digits"),
        ('r"{path}x.pth", provider="mine", sha256="{digest}"', "there is no file"),
        ('"hf://acme/net", provider="mine", sha256="{digest}"', "loads a local file"),
        ('""', "source is empty"),
    ],
)
def test_wrong_sources(provide, refusal, arguments, expected):
    saved = provide(Net)
    text = f"pretrained({arguments.format(path=saved.path, digest=saved.digest)})"
    assert expected in refusal("E_PRETRAINED", resolve, text, SHAPE, registry=saved.registry).message


def test_wrong_inputs(provide, refusal):
    saved = provide(Net)
    refusal("E_DTYPE", resolve, saved.call(), SHAPE, input_dtype="int64", registry=saved.registry)
    problem = refusal("E_CONSTRAINT", resolve, saved.call(), ("B", 3, 8, 8), registry=saved.registry)
    assert "cannot take the input [B, 3, 8, 8]" in problem.message
    assert [error.code for error in analyze(saved.call(), registry=saved.registry).errors] == ["E_AMBIGUOUS"]


def test_wrong_builders(provide, refusal):
    saved, mine = provide(Net), Net()
    cases = {"same module": lambda: mine, "not an nn.Module": dict, "failed to build": nn.Linear}
    for expected, builder in (cases | {"returns a tuple": lambda: nn.GRU(8, 4, batch_first=True)}).items():
        registry = Registry.builtins()
        registry.pretrained_provider("mine", builder)
        assert expected in refusal("E_PRETRAINED", resolve, saved.call(), ("B", 3, 8), registry=registry).message
    assert mine.training and not mine.head.weight.is_meta


def test_a_constructor_that_reads_values(provide):
    saved = provide(lambda: nn.Sequential(nn.Linear(4, 4), nn.Dropout(torch.linspace(0, 0.5, 3)[1].item())))
    x = torch.randn(2, 4)
    torch.testing.assert_close(network(saved.call(), ("B", 4), registry=saved.registry)(x), saved.model(x))
