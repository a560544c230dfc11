"""`browse` of a module in memory, and `tap`, which its cell calls."""

import pytest
import torch
from torch import nn

from hndl import HNDLError
from hndl.notebook import browse
from hndl.torch import tap


def small():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )


def test_the_cells_give_what_the_preview_shows(notebook):
    module = notebook.variables["mine"] = small()
    x = torch.randn(1, 3, 9, 9)
    widget = browse(module)
    widget.input_shape = ("B", 3, 9, 9)
    whole_cell = widget.cell
    widget.layers = ["1", "4"]
    assert widget.shapes == {"1": ("B", 4, 4, 4), "4": ("B", 4)}
    previewed = widget.preview(x)
    assert module.training and module[1].num_batches_tracked == 0

    module.eval()
    early, late = notebook.ok(widget.cell).variables["backbone"](x)
    assert torch.equal(early, module[:2](x)) and torch.equal(late, module(x))
    assert torch.equal(previewed["1"], early) and torch.equal(previewed["4"], late)
    assert torch.equal(notebook.ok(whole_cell).variables["backbone"].cpu()(x), late)


@pytest.mark.parametrize(
    ("name", "value"), [("lora", 4), ("provider", "other"), ("layers", ["9"]), ("source", nn.ReLU)]
)
def test_what_a_module_does_not_have(name, value):
    widget = browse(small())
    before = widget.cell
    with pytest.raises(HNDLError):
        setattr(widget, name, value)
    assert widget.cell == before


def test_a_tap_trains_the_modules_weights_and_leaves_no_hook_on_it():
    module = small()
    tap(module, "0")(torch.ones(2, 3, 5, 5)).sum().backward()
    assert module[0].weight.grad is not None and not module[0]._forward_hooks
    assert module[1].num_batches_tracked == 0  # the pass stopped before it


@pytest.mark.parametrize(("paths", "code"), [((), "E_ARGUMENT"), (("9",), "E_NAME"), ((["0"],), "E_NAME")])
def test_a_tap_needs_paths(paths, code):
    with pytest.raises(HNDLError) as caught:
        tap(small(), *paths)
    assert caught.value.code == code
