"""Random healthy networks stay clear, and a fault that is planted at a random place is named there."""

import random

import pytest
import torch
from support.probing import FAULTS, LABELS, built, healthy_design, plant, summary, train
from torch.nn import functional as F

from hndl.notebook import probe


def findings(model, x, size=32):
    return summary(probe(model, x[:size], lambda out: F.cross_entropy(out, LABELS[:size])))


@pytest.mark.parametrize("seed", range(30))
def test_a_healthy_network_stays_clear(seed):
    chance = random.Random(seed)
    design = healthy_design(chance)
    model = built(design.source, design.x, seed)
    assert findings(model, design.x, chance.choice([8, 32, 128])) == [], design.source
    assert probe(model, design.x[:32]).findings == (), design.source


@pytest.mark.parametrize("seed", range(100, 104))
def test_a_healthy_network_does_train_and_stays_clear_meanwhile(seed):
    design = healthy_design(random.Random(seed))
    model = built(design.source, design.x, seed)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for steps in (10, 110):
        accuracy = train(model, design.x, optimizer, steps)
        assert findings(model, design.x) == [], design.source
    assert accuracy > 0.6


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named_at_its_place(fault, seed):
    chance = random.Random(f"{fault} {seed}")
    design = healthy_design(chance)
    wanted = plant(design, fault, chance)
    assert findings(built(design.source, design.x, seed), design.x) == [wanted], design.source
