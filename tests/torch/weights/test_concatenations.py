"""A layer's weight fits only if the features that it reads are concatenated in the same order."""

import itertools

import pytest
import torch
from support.weights import assert_same, refusal, scrambled
from torch import nn

from hndl.torch import load_weights, network

IMAGE = ("B", 2, 4, 4)
ORDERS = list(itertools.permutations("xab"))


class Dense(nn.Module):
    def __init__(self, order):
        super().__init__()
        self.order = order
        self.first = nn.Conv2d(2, 3, 1)
        self.second = nn.Conv2d(3, 3, 1)
        self.norm = nn.BatchNorm2d(8)
        self.out = nn.Conv2d(8, 5, 1)

    def forward(self, x):
        a = self.first(x)
        parts = {"x": x, "a": a, "b": self.second(a)}
        *start, end = (parts[name] for name in self.order)
        return self.out(self.norm(torch.cat([torch.cat(start, 1), end], 1)).relu())


def dense(order):
    joined = f"concat({', '.join(order)})"
    return f'a = conv(3, 1); b = conv(3, 1); {joined}; batch_norm(name="mix"); relu(); conv(5, 1, name="head")'


@pytest.mark.parametrize("order", ORDERS, ids="".join)
def test_only_the_same_order_loads(order):
    theirs = scrambled(Dense(order))
    for ours in ORDERS:
        model = network(dense(ours), IMAGE).eval()
        if ours != order:
            assert "out reads the parts of a concatenation in another order" in refusal(model, theirs)
            continue
        load_weights(model, theirs)
        x = torch.randn(3, *IMAGE[1:])
        assert_same(model(x), theirs(x))


def test_the_rest_loads_and_names_can_insist():
    theirs = scrambled(Dense("xab"))
    model = network(dense("bax"), IMAGE)
    assert {name.split(".")[0] for name in load_weights(model, theirs, strict=False).missing} == {"mix", "head"}
    load_weights(model, theirs, names={"mix": "norm", "head": "out"})
    assert torch.equal(model["head"].weight, theirs.out.weight)


def test_the_flag_does_not_take_it_for_a_new_head(notebook):
    notebook.variables["net"] = Dense("xab")
    error = notebook.run(f"%%hndl model -i B,2,4,4 --weights net\n{dense('bax')}").error
    assert "give concat its tensors in the source's order" in str(error)


def test_the_order_of_tokens_does_not_matter():
    class Tokens(nn.Sequential):
        def forward(self, x):
            return self[1](torch.cat([x, self[0](x)], 1)).mean(1)

    theirs = scrambled(Tokens(nn.Linear(4, 4), nn.Linear(4, 2)))
    model = network("a = linear(4); concat(a, x, axis=1); linear(2); mean(1)", ("B", 3, 4))
    load_weights(model, theirs)
    x = torch.randn(2, 3, 4)
    assert_same(model(x), theirs(x))
