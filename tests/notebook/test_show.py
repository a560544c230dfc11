"""`%hndl show` in a real IPython shell."""

import json

import pytest

from hndl.render import MIME_TYPE

NET = """from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.fc = nn.Linear(144, 10)

    def forward(self, x):
        return self.fc(self.conv(x).flatten(1))

net = Net()"""


@pytest.fixture
def notebook(notebook):
    notebook.shell.run_cell(NET, store_history=True)
    return notebook


def test_a_module_is_shown_as_a_cell_is(notebook):
    notebook.ok("%hndl show net -i B,3,8,8")
    assert notebook.shown.startswith("net: x [B, 3, 8, 8] → out [B, 10]\n1,562 parameters")
    [bundle] = notebook.bundles
    assert set(bundle) == {"text/plain", "text/html", MIME_TYPE}
    [[file, line, text]] = json.loads(bundle[MIME_TYPE]["network"])["places"]
    assert (file[:3], line, text) == ("In[", 10, "return self.fc(self.conv(x).flatten(1))")


def test_a_part_and_a_variable_as_input(notebook):
    notebook.ok("import torch; images = torch.ones(5, 3, 9, 9)").ok("%hndl show net.conv -i @images")
    assert notebook.shown.startswith("net.conv: input [B, 3, 9, 9] → out [B, 4, 7, 7]")


def test_a_failure_shows_what_ran_and_the_cells_lines_and_then_stops(notebook):
    error = notebook.run("%hndl show net -i B,3,9,9").error
    assert (error.code, error.summary) == ("E_CONSTRAINT", "E_CONSTRAINT in fc, shown above. net is unchanged.")
    assert "[B, 4, 7, 7]" in notebook.shown and "fc takes 144 features, but gets 196" in notebook.shown
    assert "]:7: self.fc = nn.Linear(144, 10)" in notebook.shown and "nn.Linear(196, 10)" in notebook.shown


def test_a_layer_that_a_later_cell_put_in_is_found_there(notebook):
    notebook.shell.run_cell("net.fc = nn.Linear(100, 2)", store_history=True)
    notebook.run("%hndl show net -i B,3,8,8")
    assert "]:1: net.fc = nn.Linear(100, 2)" in notebook.shown and "nn.Linear(144, 2)" in notebook.shown


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("", "E_ARGUMENT", "needs the name of a variable"),
        ("nett -i B,3", "E_NAME", "net"),
        ("Net -i B,3", "E_ARGUMENT", "make one first"),
        ("net.cnv -i B,3", "E_NAME", "conv"),
        ("net B,3,8,8", "E_ARGUMENT", "a shape follows -i"),
        ("net -i B,0", "E_SCHEMA", "positive integer"),
        ("net -o B,3", "E_ARGUMENT", "the only flag is -i"),
    ],
)
def test_a_wrong_line(notebook, line, code, words):
    error = notebook.run(f"%hndl show {line}").error
    assert error.code == code and words in error.summary and "usage: %hndl show" in error.summary
