"""Which outputs bring the viewer. tests/browser/test_no_extension.py has the real front ends."""

import nbclient
import nbformat
import pytest
from jupyter_client.session import Session

from hndl import HNDLWarning, analyze
from hndl.render import built, embedding, to_bundle
from hndl.render.front_end import Delivery, FrontEnd
from hndl.torch.describe import describe

NOTHING, DATA, VIEWER = Delivery
PAGE = Session()


def request(metadata, *, allow_stdin=True, page=PAGE):
    return page.msg("execute_request", {"code": "", "allow_stdin": allow_stdin}, metadata=metadata)


def deliveries(*requests):
    front_end = FrontEnd()
    return [front_end.delivery(one) for one in requests]


def cell(name, **metadata):
    return request({"cellId": name, **metadata})


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        pytest.param(request({}), [VIEWER, VIEWER, VIEWER], id="classic"),
        pytest.param(request({"colab": {"cell_id": "a"}}, allow_stdin=False), [VIEWER, VIEWER, VIEWER], id="colab"),
        pytest.param(request({"colab": {}, "cellId": "a"}), [VIEWER, VIEWER, VIEWER], id="colab naming the cell"),
        pytest.param(cell("a"), [VIEWER, DATA, DATA], id="jupyterlab"),
        pytest.param(cell("vscode-notebook-cell:/a.ipynb#W0"), [VIEWER, DATA, DATA], id="vscode"),
        pytest.param(cell("a", hndl_extension=True), [NOTHING, NOTHING, NOTHING], id="extension"),
        pytest.param(request({}, allow_stdin=False), [NOTHING, NOTHING, NOTHING], id="headless"),
    ],
)
def test_two_outputs_of_a_cell_and_then_a_widgets(message, expected):
    assert deliveries(message, message, PAGE.msg("comm_msg")) == expected


@pytest.mark.parametrize(
    ("third", "expected"),
    [
        pytest.param(cell("b"), DATA, id="another cell again"),
        pytest.param(cell("a"), VIEWER, id="its cell again"),
        pytest.param(cell("c", deletedCells=["b"]), DATA, id="another cell deleted"),
        pytest.param(cell("c", deletedCells=["a"]), VIEWER, id="its cell deleted"),
        pytest.param(request({"cellId": "b"}, page=Session()), VIEWER, id="another page"),
    ],
)
def test_a_shared_viewer_is_sent_again_when_its_output_is_gone(third, expected):
    assert deliveries(cell("a"), cell("b"), third) == [VIEWER, DATA, expected]


def output(source="linear(8)"):
    return to_bundle(describe(analyze(source, ("B", 4))))["text/html"]


def test_the_environment_overrules_the_front_end(monkeypatch):
    static = output()
    monkeypatch.setenv("HNDL_VIEWER", "always")
    assert output().startswith(static.removesuffix("</div>"))
    assert ("<script>" in output()) == bool(built.read_built("output.js"))
    monkeypatch.setenv("HNDL_VIEWER", "yes")
    with pytest.warns(HNDLWarning, match="always or never"):
        assert output() == static


def test_without_the_viewer_an_output_is_static(monkeypatch, tmp_path):
    static = output()
    monkeypatch.setenv("HNDL_VIEWER", "always")
    monkeypatch.setattr(built, "FOLDER", tmp_path)
    monkeypatch.setattr(embedding, "_viewer", embedding._viewer.__wrapped__)
    assert output() == static


def test_a_headless_run_saves_the_static_output():
    source = 'import hndl\nhndl.analyze("linear(8)", ("B", 4))'
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    nbclient.execute(notebook)
    assert notebook.cells[0].outputs[0].data["text/html"] == output()
