"""The shortcuts of `FastMacCounter`, against PyTorch's own kernels and its FLOP counter."""

import random

import pytest
import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from hndl.tracing.macs import FastMacCounter


def operands(rng, function):
    """Half are the plain case of a shortcut. The others broadcast, mix dtypes, or are numbers or transposed."""
    rows, inner, columns = (rng.randint(1, 5) for _ in range(3))
    dtype = rng.choice([torch.float32, torch.bfloat16])
    x = torch.ones(rng.choice([(rows, inner), (2, rows, inner)]), dtype=dtype)
    if function is F.linear:
        return x, torch.ones(columns, inner, dtype=dtype), rng.choice([None, torch.ones(columns, dtype=dtype)])
    unlike = [2.5, x.double(), x.long(), x.expand(3, *x.shape).contiguous(), x.mT.contiguous().mT]
    return rng.sample([x, rng.choice([x, rng.choice(unlike)])], 2)


@pytest.mark.parametrize("function", [F.linear, torch.add, torch.mul], ids=["linear", "add", "mul"])
def test_shapes_dtypes_and_macs_are_those_of_real_tensors(function):
    rng = random.Random(0)
    for _ in range(40):
        real = operands(rng, function)
        with FlopCounterMode(display=False) as flops:
            expected = function(*real)
        on_meta = [operand.to("meta") if torch.is_tensor(operand) else operand for operand in real]
        with FastMacCounter() as counter:
            result = function(*on_meta)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert counter.macs == flops.get_total_flops() // 2
