"""Running a defining cell again changes later plans only, and saving or loading across the change says so."""

import copy
import hashlib
import warnings

import pytest
import torch

from hndl import HNDLWarning, resolve
from hndl.torch import build, load, save

X = torch.ones(1, 4)
OPERATOR = '''
@registry.operator("mine", summary="Mix.", shape="x[B, D] -> out[B, D]")
class Mine(torch.nn.Module):
    def __init__(self, *, D):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones({rows}, D))

    def forward(self, x):
        """{doc}"""
        return {factor} * x * self.weight.sum(0)
'''


def define(notebook, rows=1, factor=2, doc="Mix."):
    notebook.ok(OPERATOR.format(rows=rows, factor=factor, doc=doc))


@pytest.fixture
def model(notebook):
    notebook.ok("import hndl, torch\nregistry = hndl.Registry.builtins()")
    define(notebook)
    return notebook.ok("%%hndl model -i B,4 --registry registry --device cpu\nmine()").variables["model"]


@pytest.mark.parametrize("edit", [{"rows": 3}, {"factor": 6}])
def test_a_plan_keeps_the_class_that_it_was_resolved_with(notebook, model, edit):
    registry, shown = notebook.variables["registry"], repr(model)
    assert model.plan.registry is registry
    define(notebook, **edit)
    define(notebook, **edit)
    assert model.plan.profile().parameters == 4 and repr(model) == shown
    assert build(model.plan)(X)[0, 0] == copy.deepcopy(model)(X)[0, 0] == 2
    assert build(resolve("mine()", ("B", 4), registry=registry))(X)[0, 0] == 6
    assert build(model.plan, registry=registry)(X)[0, 0] == 6


@pytest.mark.parametrize("edit", [{"rows": 3}, {"factor": 6}])
def test_saving_after_an_edit_names_it_and_the_way_back(notebook, model, edit, tmp_path):
    define(notebook, **edit)
    with pytest.warns(HNDLWarning, match=r"the operator mine was redefined .* registry=model\.plan\.registry"):
        save(model, tmp_path / "model")
    assert torch.equal(load(tmp_path / "model", registry=model.plan.registry)(X), model(X))


def test_loading_with_edited_code_says_so(notebook, model, tmp_path):
    registry = notebook.variables["registry"]
    save(model, tmp_path / "model")
    define(notebook, factor=6)
    with pytest.warns(HNDLWarning, match="the operator mine has been redefined"):
        loaded = load(tmp_path / "model", registry=registry)
    save(loaded, tmp_path / "accepted")
    assert load(tmp_path / "accepted", registry=registry)(X)[0, 0] == 6


def test_loading_with_other_tensors_names_the_redefinition(notebook, model, tmp_path):
    save(model, tmp_path / "model")
    define(notebook, rows=3)
    with pytest.raises(ValueError, match="the operator mine has been redefined"):
        load(tmp_path / "model", registry=notebook.variables["registry"])


def test_a_cell_that_runs_again_with_the_same_code_is_no_edit(notebook, model, tmp_path):
    define(notebook, doc="Other words,\n\nand other line numbers.")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        save(model, tmp_path / "model")
        assert torch.equal(load(tmp_path / "model", registry=notebook.variables["registry"])(X), model(X))


def test_a_plan_keeps_its_readout(notebook, tmp_path):
    torch.save(torch.nn.Linear(4, 3).state_dict(), tmp_path / "weights.pth")
    digest = hashlib.sha256((tmp_path / "weights.pth").read_bytes()).hexdigest()
    provide = "registry.pretrained_provider('p', lambda: torch.nn.Linear(4, 3), {{'r': lambda net, x: {} * net(x)}})"
    notebook.ok("import hndl, torch\nregistry = hndl.Registry.builtins()").ok(provide.format(2))
    call = f'pretrained(r"{tmp_path / "weights.pth"}", provider="p", readout="r", sha256="{digest}")'
    model = build(resolve(call, ("B", 4), registry=notebook.variables["registry"]))
    notebook.ok(provide.format(3))
    assert torch.equal(build(model.plan)(X), model(X))
    with pytest.warns(HNDLWarning, match="the readout r was redefined"):
        save(model, tmp_path / "model")
