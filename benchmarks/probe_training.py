"""Hold `probe` against real training, on scikit-learn's digits. It takes some minutes, and downloads nothing.

    python benchmarks/probe_training.py                # all parts
    python benchmarks/probe_training.py depth          # some: healthy, planted, depth, vgg

The exit status is 1 if over 1% of the healthy probes have a finding, or a planted fault is not named at its place.
"""

from __future__ import annotations

import random
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional as F

from hndl.notebook import probe
from hndl.torch import Model

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.probing import DIGITS, FAULTS, LABELS, built, healthy_design, plant, summary, train

STEPS = 300
OPTIMIZERS: dict[str, Callable[[Model], torch.optim.Optimizer]] = {
    "SGD": lambda model: torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9),
    "Adam": lambda model: torch.optim.Adam(model.parameters(), lr=1e-3),
    "fast Adam": lambda model: torch.optim.Adam(model.parameters(), lr=1e-2),
}
VGG = """
for width, depth in ((8, 2), (16, 2), (32, 3), (64, 3), (64, 3)):
    for _ in range(depth):
        conv(width, 3, padding=1{init}); relu()
    max_pool(2)
flatten()
for _ in range(2):
    linear(128); relu(); dropout(0.5)
linear(10)
"""


def findings(model: Model, x: torch.Tensor, with_loss: bool = True) -> list[tuple[str, str | None]]:
    loss = (lambda out: F.cross_entropy(out, LABELS[:64])) if with_loss else None
    return summary(probe(model, x[:64], loss))


def accuracy(source: str, x: torch.Tensor, optimizer: str, seed: int = 0) -> float:
    model = built(source, x, seed)
    return train(model, x, OPTIMIZERS[optimizer](model), STEPS)


def healthy(networks: int = 60) -> bool:
    """Random healthy networks, probed when new and again when trained, with the loss and without."""
    probes = alarms = 0
    scores = []
    for seed in range(networks):
        design = healthy_design(random.Random(seed))
        model = built(design.source, design.x, seed)
        results = {"new": findings(model, design.x), "new, no loss": findings(model, design.x, with_loss=False)}
        optimizer = list(OPTIMIZERS)[seed % len(OPTIMIZERS)]
        scores.append(train(model, design.x, OPTIMIZERS[optimizer](model), STEPS))
        if scores[-1] > 0.8:
            results["trained"] = findings(model, design.x)
            results["trained, no loss"] = findings(model.eval(), design.x, with_loss=False)
        probes += len(results)
        for state, found in results.items():
            if found:
                alarms += 1
                print(f"  seed {seed}, {optimizer}, {scores[-1]:.0%} right, {state}: {found}")
    trained = sum(score > 0.8 for score in scores)
    print(f"{alarms} of {probes} probes of {networks} healthy networks had a finding; {trained} trained to over 80%")
    return alarms <= probes / 100


def planted(networks: int = 3) -> bool:
    """Each fault in several random networks: whether it is named, and what it costs in accuracy."""
    print(f"{'Fault':16}{'Named':>8}{'SGD':>8}{'Adam':>8}   (median accuracy after {STEPS} steps)")
    passed = True
    for fault in (None, *FAULTS):
        named = 0
        scores: dict[str, list[float]] = {"SGD": [], "Adam": []}
        for seed in range(networks):
            chance = random.Random(seed)
            design = healthy_design(chance)
            wanted = [plant(design, fault, chance)] if fault else []
            named += findings(built(design.source, design.x, seed), design.x) == wanted
            for optimizer, found in scores.items():
                found.append(accuracy(design.source, design.x, optimizer, seed))
        medians = "".join(f"{statistics.median(found):8.0%}" for found in scores.values())
        print(f"{fault or 'none':16}{f'{named} of {networks}':>8}{medians}", flush=True)
        passed &= named == networks
    return passed


def depth() -> bool:
    """Plain stacks of growing depth, across the limit for a vanishing gradient."""
    print(f"{'Stack':16}{'Finding':>10}{'SGD':>8}{'Adam':>8}")
    passed = True
    for activation, depths in (("relu", (4, 8, 10, 12, 16, 20)), ("sigmoid", (2, 4, 6, 8)), ("tanh", (10, 16, 24))):
        for layers in depths:
            source = f"for _ in range({layers}):\n    linear(64); {activation}()\nlinear(10)"
            found = findings(built(source, DIGITS), DIGITS)
            sgd, adam = (accuracy(source, DIGITS, optimizer) for optimizer in ("SGD", "Adam"))
            print(f"{f'{layers} × {activation}':16}{found[0][0] if found else '':>10}{sgd:8.0%}{adam:8.0%}", flush=True)
            passed &= not found or max(sgd, adam) < 0.8
    return passed


def vgg() -> bool:
    """VGG-16 at an eighth of its width, with PyTorch's default weights and with Kaiming's."""
    images = F.interpolate(DIGITS.view(-1, 1, 8, 8), 32)
    print(f"{'VGG-16':16}{'Finding':>10}{'SGD':>8}{'Adam':>8}")
    passed = True
    for name, init in (("default", ""), ("Kaiming", ', init={"weight": kaiming_normal()}')):
        source = VGG.format(init=init)
        found = findings(built(source, images), images)
        sgd, adam = (accuracy(source, images, optimizer) for optimizer in ("SGD", "Adam"))
        print(f"{name:16}{found[0][0] if found else '':>10}{sgd:8.0%}{adam:8.0%}", flush=True)
        passed &= bool(found) == (max(sgd, adam) < 0.5)
    return passed


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    parts = {part.__name__: part for part in (healthy, planted, depth, vgg)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"there is no part called {unknown.pop()}; choose from {', '.join(parts)}")
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(results) else 1)
