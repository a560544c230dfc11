"""Random networks, written once in HNDL and once in PyTorch. Whatever is loaded must be the right tensor."""

import random
import string

import pytest
import torch
from torch import nn

from hndl import HNDLError
from hndl.torch import load_weights, network

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "sigmoid": torch.sigmoid}
SEEDS = range(20)


def random_steps(rng):
    """Each step is a kind, the numbers of the values that it reads, and its width. Value 0 is the input."""
    steps = []
    widths = [4]

    def add(kind, reads, width):
        steps.append((kind, reads, width))
        widths.append(width)
        return len(steps)

    def chain(value, width):
        value = add("linear", [value], width)
        if rng.random() < 0.4:
            value = add("norm", [value], width)
        return add(rng.choice(list(ACTIVATIONS)), [value], width)

    value = 0
    for _ in range(rng.randint(2, 6)):
        width = rng.choice([4, 4, 6])
        form = rng.choice(["chain", "chain", "residual", "concat", "sub"])
        if form == "chain":
            value = chain(value, width)
        elif form == "residual":
            value = add("add", [value, chain(chain(value, width), widths[value])], widths[value])
        else:
            branches = [chain(value, width), chain(value, width)]
            if rng.random() < 0.5:
                branches[1] = chain(branches[1], width)
            value = add(form, branches, 2 * width if form == "concat" else width)
    add("linear", [value], 3)
    return steps


def config_of(steps):
    lines = ["v0 = x"]
    for number, (kind, reads, width) in enumerate(steps, 1):
        values = ", ".join(f"v{read}" for read in reads)
        call = {"linear": f"linear({values}, {width}", "norm": f"layer_norm({values}"}.get(kind)
        # The node's name gives the test its step, and shares no word with the source's.
        lines.append(f'v{number} = {call}, name="at{number}")' if call else f"v{number} = {kind}({values})")
    return "\n".join(lines)


class Reference(nn.Module):
    """It registers its layers in a random order, and runs parallel branches in a random order."""

    def __init__(self, steps, rng, *, numbered):
        super().__init__()
        self.steps = steps
        self.seed = rng.random()
        widths = [4, *(width for _, _, width in steps)]
        numbers = [number for number, (kind, _, _) in enumerate(steps, 1) if kind in ("linear", "norm")]
        self.names = {}
        for number in rng.sample(numbers, len(numbers)):
            kind, [read], width = steps[number - 1]
            name = f"{kind}{number}" if numbered else "z" + "".join(rng.choices(string.ascii_lowercase, k=6))
            layer = nn.Linear(widths[read], width) if kind == "linear" else nn.LayerNorm(width)
            for parameter in layer.parameters():
                nn.init.normal_(parameter)
            self.add_module(name, layer)
            self.names[number] = name

    def forward(self, x):
        rng = random.Random(self.seed)
        values = {0: x}

        def value(number):
            if number not in values:
                kind, reads, _ = self.steps[number - 1]
                for read in rng.sample(reads, len(reads)):
                    value(read)
                values[number] = self.step(number, kind, [values[read] for read in reads])
            return values[number]

        return value(len(self.steps))

    def step(self, number, kind, inputs):
        if number in self.names:
            return self.get_submodule(self.names[number])(*inputs)
        if kind == "concat":
            return torch.cat(inputs, 1)
        return {**ACTIVATIONS, "add": torch.add, "sub": torch.sub}[kind](*inputs)


def wrongly_loaded(model, report, reference):
    wrong = []
    for name in report.loaded:
        node, _, purpose = name.partition(".")
        layer = reference.names.get(int(node.removeprefix("at")))
        if not layer or not torch.equal(getattr(model[node], purpose), reference.get_parameter(f"{layer}.{purpose}")):
            wrong.append(name)
    return wrong


@pytest.mark.parametrize("seed", SEEDS)
def test_a_module_always_loads(seed):
    rng = random.Random(seed)
    steps = random_steps(rng)
    reference = Reference(steps, rng, numbered=False)
    model = network(config_of(steps), ("B", 4))
    report = load_weights(model, reference)
    assert wrongly_loaded(model, report, reference) == []
    x = torch.randn(3, 4)
    torch.testing.assert_close(model(x), reference(x))


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_state_dict_loads_rightly_or_not_at_all(seed, numbered):
    rng = random.Random(seed)
    steps = random_steps(rng)
    reference = Reference(steps, rng, numbered=numbered)
    model = network(config_of(steps), ("B", 4))
    report = load_weights(model, reference.state_dict(), strict=False)
    assert wrongly_loaded(model, report, reference) == []
    has_branches = any(kind in ("concat", "sub") for kind, _, _ in steps)
    assert not report.missing or has_branches or not numbered

    if report.missing:  # the remedy works
        with pytest.raises(HNDLError, match="names="):
            load_weights(model, reference.state_dict())
        nodes = {name.partition(".")[0] for name in report.missing}
        names = {node: reference.names[int(node.removeprefix("at"))] for node in nodes}
        report = load_weights(model, reference.state_dict(), names=names)
        assert wrongly_loaded(model, report, reference) == []


@pytest.mark.parametrize("as_module", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_after_an_edit_nothing_is_wrong(seed, as_module):
    """One activation becomes a new layer, in the model or in the source."""
    rng = random.Random(seed)
    steps = random_steps(rng)
    place = rng.choice([index for index, (kind, _, _) in enumerate(steps) if kind in ACTIVATIONS])
    edited = [*steps[:place], (rng.choice(["linear", "norm"]), *steps[place][1:]), *steps[place + 1 :]]
    ours, theirs = rng.sample([steps, edited], 2)
    reference = Reference(theirs, rng, numbered=True)
    source = reference if as_module else reference.state_dict()
    model = network(config_of(ours), ("B", 4))
    assert wrongly_loaded(model, load_weights(model, source, strict=False), reference) == []
    with pytest.raises(HNDLError):
        load_weights(model, source)
