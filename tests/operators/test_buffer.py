"""`buffer`: a fixed table that travels with the weights."""

import pytest
import torch

from hndl import HNDLError, resolve
from hndl.torch import copy_weights, network


def test_written_values_are_the_same_for_each_example_and_do_not_train():
    model = network("x - buffer(2, 1, values=(0.5, 2))", ("B", 2, 3))
    x = torch.randn(4, 2, 3)
    torch.testing.assert_close(model(x), x - torch.tensor([[0.5], [2.0]]))
    assert list(model.parameters()) == []


def test_an_empty_table_warns_until_it_is_filled():
    source = 'x + buffer(3, name="table")'
    model = network(source, ("B", 3))
    with pytest.warns(UserWarning, match="holds only zeros"):
        model(torch.zeros(1, 3))
    copy_weights(model, network(source.replace("3,", "3, values=(1, 2, 3),"), ("B", 3)))
    assert model(torch.zeros(1, 3)).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    "call, said",
    [
        ("buffer()", "never inferred"),
        ("buffer(3, values=(1, 2))", "room for 3 values"),
        ('buffer(1, values=(0.5,), dtype="int64")', "cannot hold fractions"),
    ],
)
def test_mistakes(call, said):
    with pytest.raises(HNDLError, match=said):
        resolve(call, ("B", 3))
