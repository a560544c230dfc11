"""Use an installed HNDL: `python smoke.py WHERE`.

`core` is where it has no extra, `lab` where it has that one, and `old-kernel` beside Colab's IPython and ipykernel.
"""

from __future__ import annotations

import importlib.util
import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import hndl
from hndl import gallery
from hndl.render import MIME_TYPE
from hndl.torch import load, network, save, to_onnx

CONFIG, SHAPE = "conv(8, 3); relu(); global_avg_pool(); linear(10)", ("B", 3, "H", "W")


def command(*arguments: str) -> str:
    return subprocess.check_output([Path(sys.executable).with_name("hndl"), *arguments], text=True)


def names_extra(extra: str, attempt: Callable[[], object]) -> None:
    try:
        attempt()
    except hndl.HNDLError as error:
        assert f"[{extra}]" in str(error), error
    else:
        raise AssertionError(f"it ran without the {extra} extra")


def core() -> None:
    assert not any(map(importlib.util.find_spec, ("transformers", "timm", "onnx", "IPython", "anywidget")))
    model, batch = network(CONFIG, SHAPE), torch.randn(2, 3, 9, 12)
    save(model, "model.safetensors")
    assert model(batch).shape == (2, 10) and torch.equal(load("model.safetensors")(batch), model(batch))

    Path("resnet18.hndl").write_text(gallery.source("resnet18"), encoding="utf-8")
    assert "11,689,512" in command("show", "resnet18.hndl")
    assert "<script>" in model.plan.to_html(), "the page has no viewer"

    names_extra("pretrained", lambda: network('pretrained("hf://timm/resnet18.a1_in1k")', ("B", 3, 224, 224)))
    names_extra("onnx", lambda: to_onnx(model, "model.onnx"))
    for widget in ("browse", "explore", "probe"):
        names_extra("lab", partial(getattr, importlib.import_module("hndl.notebook"), widget))


def old_kernel() -> None:
    from jupyter_client.manager import run_kernel

    with run_kernel() as kernel:

        def run_cell(cell: str, status: str = "ok") -> list[dict[str, Any]]:
            messages: list[dict[str, Any]] = []
            reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=300)["content"]
            assert reply["status"] == status, "\n".join([cell, *reply.get("traceback", ())])
            return [message["content"]["data"] for message in messages if message["msg_type"] == "display_data"]

        run_cell("import IPython, ipykernel, importlib.util, torch")
        run_cell("assert (IPython.__version__, ipykernel.__version__) == ('7.34.0', '6.17.1')")
        run_cell("assert not importlib.util.find_spec('comm')")
        run_cell("%load_ext hndl")
        (output,) = run_cell(f"# A comment may stand first.\n%%hndl model -i B,3,H,W --device cpu\n{CONFIG}")
        assert "<table" in output["text/html"] and "[B, 10]" in output["text/plain"] and MIME_TYPE in output
        assert "svg" in output["text/html"], "there is no diagram"
        run_cell("assert model(torch.zeros(2, 3, 9, 12)).shape == (2, 10)")
        (output,) = run_cell("%%hndl -i B,4\nrleu()", status="error")
        assert "did you mean relu" in output["text/plain"]
        (output,) = run_cell("%hndl conv")
        assert "out_channels" in output["text/markdown"]
        matches = kernel.complete("%%hndl -i B,4\nleaky_r", reply=True, timeout=300)["content"]["matches"]
        assert any(match.startswith("leaky_relu") for match in matches), matches


def lab() -> None:
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output
    from jupyterlab_server.config import get_federated_extensions

    from hndl.notebook import browse, explore, probe

    shell = InteractiveShell.instance(ipython_dir=str(Path.cwd()))
    shell.run_line_magic("load_ext", "hndl")
    with capture_output() as captured:
        shell.run_cell_magic("hndl", "model -i B,3,H,W --device cpu", CONFIG)
    model, batch = shell.user_ns["model"], torch.randn(2, 3, 9, 12)
    assert model(batch).shape == (2, 10)
    markup = "".join(output.data.get("text/html", "") for output in captured.outputs)
    assert "<style" in markup and "<table" in markup and "<svg" in markup, markup[-1000:]

    for widget in (browse(), explore(CONFIG, SHAPE), probe(model, batch)):
        assert "export default" in widget._esm and ".hndl-widget" in widget._css

    found = get_federated_extensions([str(Path(sys.prefix, "share", "jupyter", "labextensions"))])["jupyterlab-hndl"]
    assert Path(found["ext_path"], found["jupyterlab"]["_build"]["load"]).is_file()
    assert [finding for finding in json.loads(command("doctor", "--json"))["findings"] if not finding["ok"]] == []


if __name__ == "__main__":
    assert Path(hndl.__file__).is_relative_to(sys.prefix), f"{hndl.__file__} is not an installed copy"
    {"core": core, "old-kernel": old_kernel, "lab": lab}[sys.argv[1]]()
    print(f"HNDL {hndl.__version__} works as installed ({sys.argv[1]})")
