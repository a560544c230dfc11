"""`%hndl import`, in a real IPython shell."""

import pytest
import torch
from support.modules import Lambda, LeNet, Spectrum, assert_same
from support.shell import new_notebook
from torch import nn


@pytest.fixture
def notebook(tmp_path):
    with new_notebook(tmp_path) as notebook:
        notebook.variables["net"] = LeNet()
        yield notebook


def imported(notebook, line):
    """The cell that the magic writes."""
    notebook.ok(line)
    return notebook.shell.rl_next_input


def test_the_new_cell_runs_with_the_modules_weights_and_can_be_changed(notebook):
    net = notebook.variables["net"]
    cell = imported(notebook, "%hndl import net -i B,1,28,28")
    assert cell.startswith("%%hndl net_hndl -i B,1,28,28 ")
    assert "Kept 8 of 8 tensors" in notebook.ok(cell).shown
    assert_same(notebook.variables["net_hndl"].cpu(), net, [("B", 1, 28, 28)])

    notebook.ok(cell.replace("relu()", "tanh()"))
    net.activation = torch.tanh
    assert_same(notebook.variables["net_hndl"].cpu(), net, [("B", 1, 28, 28)])
    assert "conv1.weight (was [6, 1, 5, 5], is [6, 3, 5, 5])" in notebook.ok(cell.replace("B,1,", "B,3,")).shown


def test_a_part_a_tensor_and_a_name_of_ones_own(notebook):
    notebook.variables["images"] = torch.randn(4, 1, 28, 28)
    assert imported(notebook, "%hndl import net.conv1 as stem -i @images").startswith("%%hndl stem -i B,1,28,28")
    assert_same(notebook.variables["stem"], notebook.variables["net"].conv1, [("B", 1, 28, 28)])


def test_kept_parts_get_variables_but_none_of_the_users(notebook):
    notebook.variables.update(net_spectrum="mine", net_hndl="mine too")
    for _ in range(2):  # as when the whole notebook runs again
        net = Lambda(lambda m, x: m.out(m.spectrum(x)), spectrum=Spectrum(), out=nn.Linear(5, 2))
        notebook.variables["net"] = net
        cell = imported(notebook, "%hndl import net -i B,8")
        assert "--use net_spectrum_2 " in cell
        assert notebook.variables["net_spectrum_2"] is net.spectrum
        assert_same(notebook.ok(cell).variables["net_hndl_2"].cpu(), net, [("B", 8)])
    assert (notebook.variables["net_spectrum"], notebook.variables["net_hndl"]) == ("mine", "mine too")


@pytest.mark.parametrize(
    "line, said",
    [
        ("%hndl import", "needs the name of a variable"),
        ("%hndl imprt net -i B,1,28,28", "did you mean %hndl import?"),
        ("%hndl import nett -i B,1,28,28", "did you mean net?"),
        ("%hndl import net", "-i"),
        ("%hndl import net as net -i B,1,28,28", "would replace net"),
        ("%hndl import net as -i B,1,28,28", "nothing cannot be the name"),
        ("%hndl import net -i B,3,28,28", "conv1"),
    ],
)
def test_a_mistake_changes_nothing(notebook, line, said):
    before = {name: value for name, value in notebook.variables.items() if not name.startswith("_")}
    assert said in notebook.run(line).error.summary
    assert {name: value for name, value in notebook.variables.items() if not name.startswith("_")} == before
    assert not hasattr(notebook.shell, "rl_next_input")


def test_browse_takes_the_variable_of_a_module(notebook):
    notebook.variables["trunk"] = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())
    assert "--use trunk" in notebook.ok("%hndl browse trunk").shown
