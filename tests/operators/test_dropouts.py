import pytest
import torch
from torch.nn import functional as F

from hndl.torch import network
from tests.operators.basic_support import check_refusal


def seeded(function, x):
    torch.manual_seed(1)
    return function(x)


def test_dropout_draws_as_pytorch_does(device):
    model, x = network("dropout(0.3)", ("B", 50), device=device), torch.randn(4, 50, device=device)
    assert torch.equal(seeded(model, x), seeded(lambda x: F.dropout(x, 0.3), x))
    assert torch.equal(model.eval()(x), x)


@pytest.mark.parametrize(("scaled", "kept"), [(True, 4 / 3), (False, 1.0)])
@pytest.mark.parametrize("sizes", [(6,), (2, 3), (2, 1, 3, 2)])
def test_drop_path_drops_whole_examples(sizes, scaled, kept, device):
    model = network(f"drop_path(0.25, scale_by_keep={scaled})", ("B", *sizes), device=device)
    x = torch.ones(2000, *sizes, device=device, requires_grad=True)
    out = model(x)
    rows = out.flatten(1)
    assert torch.equal(rows.amin(1), rows.amax(1))
    assert rows.unique().tolist() == pytest.approx([0, kept])
    assert (rows[:, 0] == 0).float().mean().item() == pytest.approx(0.25, abs=0.04)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)
    assert torch.equal(model.eval()(x), x)


@pytest.mark.parametrize("alias", ["dropout", "drop_path"])
def test_the_ends_of_the_range(alias):
    x = torch.randn(3, 4)
    assert torch.equal(network(f"{alias}(0)", ("B", 4))(x), x)
    assert torch.equal(network(f"{alias}(1)", ("B", 4))(x), torch.zeros(3, 4))
    check_refusal(f"{alias}(50)", ("B", 4), "E_ARGUMENT", "at most 1")
