"""Shapes, parameters and MACs, against real runs under PyTorch's own counter."""

import random

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.zoo import TORCHVISION, from_torchvision, from_transformers
from hndl.torch import trace
from hndl.tracing.meta import Uninitialized


def counted(module, *inputs):
    """The result and its MACs. The counter has no formula for the CPU's fused attention, so that is turned off."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        result = module(*inputs)
    return result, counter.get_total_flops() // 2


def size_of(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision(name):
    pytest.importorskip("torchvision")
    with Uninitialized():
        module, [shape], _ = from_torchvision(name)
    traced = trace(module.eval(), shape)
    assert (traced.output_shape, traced.diagnostics) == (("B", 1000), ())
    _, macs = counted(module, torch.zeros(1, *shape[1:]))
    assert (traced.profile().parameters, traced.profile().macs) == (size_of(module), macs)


def test_seven_billion_parameters_need_no_memory():
    transformers = pytest.importorskip("transformers")
    with torch.device("meta"):
        module = transformers.LlamaForCausalLM(transformers.LlamaConfig(use_cache=False))
    traced = trace(module, input_ids="B,2048:int64")
    assert traced.output_shape == ("B", 2048, 32000)
    assert traced.profile().parameters == size_of(module) == 6_738_415_616
    assert "and 31 more passes like this" in repr(traced)


def test_a_mixture_of_experts_counts_the_experts_that_each_token_meets():
    pytest.importorskip("transformers")
    module, _, inputs = from_transformers("mixtral")
    macs = trace(module, **inputs).profile().macs
    module.set_experts_implementation("eager")  # which multiplies with `linear`, for the counter to see
    assert macs == counted(module, torch.ones(1, 32, dtype=torch.int64))[1]


class Joined(nn.Module):
    def __init__(self, branch, join):
        super().__init__()
        self.branch = branch
        self.join = join

    def forward(self, x):
        return self.join(x, self.branch(x))


def random_network(chance):
    """Layers that mostly fit. About half of the networks have a mistake."""
    channels = chance.choice([2, 4])
    shape = (channels, chance.randint(4, 12), chance.randint(4, 12))
    layers = []
    for _ in range(chance.randint(1, 5)):
        taken = channels + (chance.random() < 0.1)
        given = chance.choice([2, 4])
        kernel = chance.randint(1, 4)
        settings = {"stride": chance.randint(1, 2), "padding": chance.randint(0, 2), "dilation": chance.randint(1, 2)}
        choices = [
            (nn.Conv2d(taken, given, kernel, **settings), given),
            (nn.Conv2d(taken, taken, kernel, groups=taken, **settings), taken),
            (nn.ConvTranspose2d(taken, given, kernel, stride=settings["stride"]), given),
            (nn.BatchNorm2d(taken), channels),
            (nn.GroupNorm(1, taken), channels),
            (nn.MaxPool2d(kernel), channels),
            (nn.ReLU(inplace=True), channels),
            (Joined(nn.Conv2d(channels, taken, 3, padding=1), torch.add), channels),
            (Joined(nn.Conv2d(channels, given, 1), lambda a, b: torch.cat([a, b], 1)), channels + given),
        ]
        layer, channels = chance.choice(choices)
        layers.append(layer)
    layers += [nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * channels + (chance.random() < 0.2), 3)]
    return nn.Sequential(*layers).eval(), shape


def test_random_networks_run_or_fail_as_in_pytorch():
    chance = random.Random(0)
    failures = 0
    for _ in range(80):
        module, shape = random_network(chance)
        traced = trace(module, ("B", *shape))
        x = torch.randn(3, *shape)
        macs = 0
        for index, layer in enumerate(module):
            try:
                x, more = counted(layer, x)
            except (RuntimeError, ValueError):
                failures += 1
                [problem] = traced.diagnostics
                assert (problem.code, problem.node.partition(".")[0]) == ("E_CONSTRAINT", str(index)), module
                break
            macs += more
            last = [node for node in traced.nodes if node.id.partition(".")[0] == str(index)][-1]
            assert last.outputs[0].shape == ("B", *x.shape[1:]), module
        else:
            assert (traced.diagnostics, traced.profile(B=3).macs) == ((), macs), module
        assert traced.profile().parameters == size_of(module)
    assert 15 < failures < 65
