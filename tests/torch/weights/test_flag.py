"""`--weights` in a cell, in a header and on the command line."""

import pytest
import torch
from support.weights import assert_same, scrambled
from torch import nn

from hndl import HNDLError, HNDLWarning, analyze
from hndl.cli import main
from hndl.torch import network, network_file

BODY = '\nlinear(6); relu(); linear(name="head")'
X = torch.arange(8.0).view(2, 4)


@pytest.fixture
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = scrambled(nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)))
    (tmp_path / "my runs").mkdir()
    for name in ("net.pt", "my runs/best-1.pt", "run #2 -old.pt"):
        torch.save(module.state_dict(), name)
    return module


@pytest.mark.parametrize(
    "source", ["net", "state", "path", "both.inner", "net.pt", '"my runs/best-1.pt"', '"run #2 -old.pt"']
)
def test_in_a_cell(source, trained, notebook):
    notebook.variables.update(net=trained, state=trained.state_dict(), path="net.pt")
    notebook.variables["both"] = nn.ModuleDict({"inner": trained})
    notebook.ok(f"%%hndl model -i B,4 --weights {source} -o B,2 --device cpu --quiet  # --seed x{BODY}")
    assert notebook.shown.strip() == f"Loaded all 4 tensors from {source.strip(chr(34))}."
    assert_same(notebook.variables["model"](X), trained(X))


def test_a_cell_may_end_in_a_new_head(trained, notebook):
    notebook.ok(f"%%hndl model --device cpu\n# hndl: -i B,4 -o B,5 --weights net.pt{BODY}")
    assert "Not loaded: head (it is [5, 6], but layer 2 is [2, 6])." in notebook.shown
    assert torch.equal(notebook.variables["model"][0].weight, trained[0].weight)


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("model -i B,3 -o B,2 --weights net.pt", "E_WEIGHTS", "it is [6, 3]"),
        ("model -i B,4 -o B,2 --weights traned", "E_NAME", "did you mean trained?"),
        ("model -i B,4 -o B,2 --weights trained.pt", "E_PRETRAINED", 'no file or folder "trained.pt"'),
        ("model -i B,4 -o B,2 --weights trained.state_dict()", "E_ARGUMENT", "assign it to a variable"),
        ("model -i B,4 -o B,2 --weights “net.pt”", "E_ARGUMENT", "curly quotes"),
        ("-i B,4 -o B,2 --weights net.pt", "E_ARGUMENT", "needs a model's name"),
    ],
)
def test_a_failed_cell_keeps_the_variable(line, code, words, trained, notebook):
    notebook.variables.update(model="earlier", trained=trained)
    error = notebook.run(f"%%hndl {line}{BODY}").error
    assert (error.code, error.line, notebook.variables["model"]) == (code, 1, "earlier")
    assert words in str(error)


def test_a_headers_path_starts_at_its_file(trained, tmp_path):
    config = tmp_path / "my runs" / "net.hndl"
    config.write_text(f"# hndl: -i B,4 -o B,2 --weights best-1.pt{BODY}")
    assert_same(network_file(config)(X), trained(X))
    with pytest.warns(HNDLWarning, match="Not loaded: head"):
        network_file(config, output_shape=("B", 3))


def test_only_a_build_with_values_reads_the_source():
    config = f"# hndl: -i B,4 -o B,2 --weights absent.pt{BODY}"
    assert analyze(config).diagnostics == ()
    network(config, device="meta")
    with pytest.raises(HNDLError) as caught:
        network(config)
    assert (caught.value.line, caught.value.column) == (1, config.index("--weights") + 1)


def test_the_command_exports_the_loaded_model(trained, tmp_path, monkeypatch, capsys):
    exported = []
    monkeypatch.setattr("hndl.cli.export.to_onnx", lambda model, path: exported.append(model))
    (tmp_path / "my runs" / "net.hndl").write_text(f"# hndl: -i B,4 -o B,2 --weights best-1.pt{BODY}")
    command = ["export", "onnx", "my runs/net.hndl", "--to", "net.onnx"]
    assert main(command) == main([*command, "--weights", "net.pt"]) == 0
    assert capsys.readouterr().err.splitlines()[1] == "note: Loaded all 4 tensors from net.pt."
    for model in exported:
        assert_same(model(X), trained(X))
    assert main([*command, "--weights", "absent.pt"]) == 1
    assert main(["export", "python", "my runs/net.hndl", "--weights", "net.pt"]) == 2
    assert len(exported) == 2
