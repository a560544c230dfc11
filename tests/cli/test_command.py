"""The `hndl` command, as a person at a terminal and a CI job use it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import torch
from safetensors.torch import load_model
from support.helpers import ROOT, need_torch

from hndl import ResolvedPlan, __version__, resolve
from hndl.cli import components, installation, main
from hndl.torch import network, save

CNN = '# hndl: -i B,3,8,8 -o B,10\nwidth = 4\nconv(width, 3, name="stem"); relu()\nflatten()\nlinear(name="head")\n'
BAD = "# hndl: -i B,4 -o B,2\nlinear(8)\n  \nrleu()\nlinear()\n"
DOUBTFUL = "# hndl: -i B,T,4\nlstm(4, dropout=0.5)\n"
LAYERS = """
from torch import nn
from hndl import Registry

print("imported")
mine = Registry.builtins()

@mine.operator("twice", summary="Double.", shape="x[B, D] -> out[B, D]")
class Twice(nn.Module):
    def forward(self, x):
        return 2 * x

@mine.operator("broken", summary="Fail.", shape="x[B, D] -> out[B, D]")
class Broken(Twice):
    def __init__(self):
        raise KeyError("oops")
"""


@pytest.fixture
def hndl(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds `cnn.hndl`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    write("cnn.hndl", CNN)

    def run(*words):
        status = main(words[0].split() if len(words) == 1 else words)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def test_check_reports_each_file_of_a_folder(hndl):
    for name in ("nets/BAD.HNDL", ".ipynb_checkpoints/old.hndl", "nets/._fork.hndl", "nets/notes.txt"):
        write(name, BAD)
    done = hndl("check")
    assert (done.status, done.err) == (1, "")
    assert done.out.replace(os.sep, "/").splitlines() == [
        "cnn.hndl: ok, [B, 3, 8, 8] → [B, 10], 1,562 parameters",  # 4 * 27 + 4, and 144 * 10 + 10
        "nets/BAD.HNDL:4:1: E_OPERATOR: there is no operator called rleu",
        "  4 | rleu()",
        "    | ^^^^",
        "  help: did you mean relu?",
        "",
        "1 of 2 files failed: 1 error",
    ]
    assert vars(hndl("check --quiet cnn.hndl ./cnn.hndl")) == {"status": 0, "out": "", "err": ""}


def test_check_as_json(hndl):
    write("bad.hndl", BAD)
    done = hndl("check cnn.hndl --json bad.hndl absent.hndl")
    report = json.loads(done.out)
    good, bad, absent = report.pop("files")
    assert (done.status, report) == (
        1,
        {"format": "hndl.check", "format_version": 1, "ok": False, "errors": 2, "warnings": 0},
    )
    assert good["network"] == {
        "inputs": {"x": {"shape": ["B", 3, 8, 8], "dtype": "float32"}},
        "outputs": {"out": {"shape": ["B", 10], "dtype": "float32"}},
        "conditions": [],
        "parameters": 1562,
        "semantic_digest": resolve(CNN).semantic_digest,
    }
    [problem] = bad["diagnostics"]
    assert [problem[key] for key in ("code", "line", "column", "end_column")] == ["E_OPERATOR", 4, 1, 5]
    assert (bad["ok"], bad["network"], absent["ok"]) == (False, None, False)
    assert "cannot read absent.hndl" in absent["diagnostics"][0]["message"]


def test_a_warning_fails_only_a_strict_check(hndl):
    write("doubtful.hndl", DOUBTFUL)
    lenient, strict = hndl("check doubtful.hndl"), hndl("check doubtful.hndl --strict")
    assert (lenient.status, strict.status) == (0, 1)
    assert lenient.out.startswith("doubtful.hndl:2:") and strict.out.endswith("1 of 1 file failed: 1 warning\n")


def test_check_finds_what_only_building_would(hndl):
    write("tie.hndl", '# hndl: -i B,4\nlinear(4, name="a")\nlinear(5, tie={"weight": "a.weight"})')
    assert hndl("check tie.hndl").out.startswith("tie.hndl:3:1: E_CONSTRAINT: weight [5, 4] cannot be tied")


def test_an_output_shape_may_divide(hndl):
    write("half.hndl", "max_pool(2)")
    assert "[B, 3, H//2, W//2]" in hndl("check half.hndl -i B,3,H,W -o B,3,H//2,W//2").out


def test_flags_win_over_the_header(hndl):
    done = hndl(
        "check", "cnn.hndl", "-i", "[B, 1, 4, 4]", "--output=Bx2", "--use", "width=2", "--dtype", "bf16", "--json"
    )
    expected = resolve(CNN, ("B", 1, 4, 4), ("B", 2), dtype="bfloat16", constants={"width": 2})
    assert json.loads(done.out)["files"][0]["network"]["semantic_digest"] == expected.semantic_digest
    write("text.hndl", "embedding(ids, 9, 4); pool_tokens(how, mask=mask)")
    assert "[B, T], [B, T] → [B, 4]" in hndl("check text.hndl -i ids=B,T:int64 -i mask=B,T:bool --use how=max").out


def test_a_wrong_flag_is_not_blamed_on_a_line_of_the_file(hndl):
    assert hndl("check cnn.hndl -o B,0").out.startswith("cnn.hndl: E_SCHEMA")
    write("zero.hndl", "# hndl: -i B,4 -o B,0\nrelu()")
    assert hndl("check zero.hndl -i B,5").out.startswith("zero.hndl:1:9: E_SCHEMA")
    assert hndl("check cnn.hndl -i B,0").out.startswith(
        'cnn.hndl: E_SCHEMA: "0" in the shape of x is not a size\n  note'
    )


@pytest.mark.parametrize(
    "encode",
    [
        lambda t: t.encode("utf-8-sig"),
        lambda t: t.replace("\n", "\r\n").encode("utf-16"),
        lambda t: t.encode("utf-16-be"),
    ],
)
def test_files_as_windows_saves_them(hndl, encode):
    write("my net.hndl", encode(CNN))
    write("plan.txt", encode(resolve(CNN).to_json()))
    files = json.loads(hndl("check", "my net.hndl", "plan.txt", "--json").out)["files"]
    assert [(f["kind"], f["network"]["parameters"]) for f in files] == [("config", 1562), ("plan", 1562)]


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("chek", 2, "did you mean check?"),
        ("cnn.hndl", 2, "write hndl show cnn.hndl"),
        ("show cnn.hndl --inptu B,4", 2, "did you mean --input?"),
        ("show cnn.hndl -i B, 4", 2, "put quotes around a shape"),
        ("show", 2, "required: FILE"),
        ("show cnn.hndl --dtype int8", 2, "--dtype cannot be int8"),
        ("show cnn.hndl --use width", 2, "--use takes NAME=VALUE"),
        ("show cnn.hndl --registry absent_module", 2, "E_REGISTRY: --registry cannot import absent_module"),
        ("show .", 1, "this is a folder"),
        ("show book.ipynb", 1, "this is a notebook"),
        ("check empty", 2, "there is no .hndl file in empty"),
        ("export gif cnn.hndl", 2, "invalid choice"),
        ("export python cnn.hndl -o cnn.py", 2, "writes to --to PATH"),
        ("export python cnn.hndl --to ./cnn.hndl", 2, "would replace cnn.hndl"),
        ("export python cnn.hndl --to absent/cnn.py", 1, "there is no folder absent"),
        ("export python cnn.hndl --class-name 3D", 1, "cannot be the name of the class"),
        ("export svg cnn.hndl --seed 1", 2, "only for the format onnx"),
        ("export onnx cnn.hndl", 2, "add --to model.onnx"),
    ],
)
def test_mistakes_get_a_remedy(hndl, line, status, said):
    os.mkdir("empty")
    write("book.ipynb", '{"cells": []}')
    done = hndl(line)
    assert (done.status, done.out) == (status, "") and said in done.err and "help: " in done.err
    assert Path("cnn.hndl").read_text() == CNN


def test_show(hndl):
    assert vars(hndl("show cnn.hndl")) == {"status": 0, "out": f"{resolve(CNN)}\n", "err": ""}
    write("bad.hndl", BAD)
    done = hndl("show bad.hndl")
    assert done.status == 1 and "[B, 8]" in done.out and "E_OPERATOR" not in done.out
    assert done.err.startswith("bad.hndl:4:1: E_OPERATOR")


def test_text_formats(hndl):
    plan = resolve(CNN)
    assert hndl("export python cnn.hndl --class-name Net").out == plan.to_python_source("Net")
    assert hndl("export dot cnn.hndl").out == plan.to_graphviz().source
    assert hndl("export mermaid cnn.hndl").out.rstrip() == plan.to_mermaid().rstrip()
    assert vars(hndl("export json cnn.hndl --to plan.json")) == {"status": 0, "out": "", "err": ""}
    assert ResolvedPlan.from_json(Path("plan.json").read_bytes()) == plan
    picture = ElementTree.fromstring(hndl("export svg plan.json").out)
    assert picture.tag == "{http://www.w3.org/2000/svg}svg" and "head" in "".join(picture.itertext())


def test_a_failed_export_leaves_the_previous_file(hndl):
    write("bad.hndl", BAD)
    write("net.py", "earlier")
    assert hndl("export python bad.hndl --to net.py").status == 1 and Path("net.py").read_text() == "earlier"


def test_a_saved_plan_is_checked_as_it_stands(hndl):
    write("plan.json", resolve(CNN).to_json())
    write("edited.json", resolve(CNN).to_json().replace("stem", "step"))
    assert hndl("check plan.json").status == 0
    assert "edited.json: E_INTEGRITY" in hndl("check edited.json").out
    assert "has its shapes, dtype and constants already" in hndl("show plan.json -i B,4").err


def test_a_saved_model_becomes_source_that_reads_its_file(hndl):
    model = network('linear(4, name="a"); batch_norm(); linear(4, tie={"weight": "a.weight"})', ("B", 4))
    model(x := torch.randn(5, 4))
    save(model.eval(), "model.safetensors")
    assert "32 parameters" in hndl("check model.safetensors").out and "batch_norm" in hndl("show model.safetensors").out
    exec(hndl("export python model.safetensors").out, scope := {})
    load_model(twin := scope["Model"]().eval(), "model.safetensors")
    assert torch.equal(twin(x), model(x))
    write("cut.safetensors", Path("model.safetensors").read_bytes()[:-9])
    assert hndl("check cut.safetensors").status == 1


def test_onnx_has_the_saved_weights_or_the_seeded_ones(hndl):
    need_torch("2.9", "exporting")
    onnxruntime = pytest.importorskip("onnxruntime")
    write("small.hndl", "# hndl: -i B,4 --seed 3\nlinear(2)")
    models = {
        "small.hndl": network("linear(2)", ("B", 4), initialization_seed=3),
        "m.safetensors": network("linear(2)", ("B", 4)),
    }
    save(models["m.safetensors"], "m.safetensors")
    for name, model in models.items():
        done, x = hndl(f"export onnx {name} --to out.onnx"), torch.randn(7, 4)
        assert done.status == 0 and ("untrained" in done.err) == (name == "small.hndl")
        [result] = onnxruntime.InferenceSession("out.onnx").run(None, {"x": x.numpy()})
        torch.testing.assert_close(torch.from_numpy(result), model(x))


def test_only_the_command_line_imports_a_registry(hndl):
    write("layers.py", LAYERS)
    write("mine.hndl", "# hndl: -i B,4 --registry layers:mine\ntwice()")
    unaided = hndl("check mine.hndl")
    assert unaided.status == 1 and "imported" not in unaided.out + unaided.err
    assert json.loads(hndl("check mine.hndl --json --registry layers.py:mine").out)["ok"]
    assert "registries in it: mine" in hndl("check mine.hndl --registry layers.py").err
    write("mine.hndl", "broken()")
    assert "mine.hndl:1:1: E_REGISTRY" in hndl("check mine.hndl -i B,4 --registry layers.py:mine").out


def test_help_loads_no_pytorch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hndl", "--help"], capture_output=True, text=True, cwd=ROOT
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "doctor" in done.stdout and "hndl.cli" in imported and "torch" not in imported


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"hndl {__version__}\n"


@pytest.fixture
def jupyter(tmp_path, monkeypatch):
    """A Jupyter that has only what a test puts in this folder."""
    from jupyter_client import kernelspec
    from jupyter_core import paths

    monkeypatch.setattr(paths, "jupyter_config_path", lambda: [str(tmp_path)])
    for module in (paths, kernelspec):
        monkeypatch.setattr(module, "jupyter_path", lambda *parts: [str(tmp_path.joinpath(*parts))])


def without(monkeypatch, **versions):
    real = installation.version_of
    monkeypatch.setattr(components, "version_of", lambda name: versions[name] if name in versions else real(name))


def doctor(hndl):
    done = hndl("doctor --json")
    return done.status, {finding["name"]: finding for finding in json.loads(done.out)["findings"]}


def test_doctor_on_the_extension_and_the_kernel(hndl, jupyter, monkeypatch):
    monkeypatch.setenv("PATH", "")
    write(
        "kernels/python3/kernel.json", '{"argv": ["/elsewhere/bin/python"], "display_name": "x", "language": "python"}'
    )
    status, found = doctor(hndl)
    del found["VS Code"]  # it depends on whether HNDL was built with Node
    assert status == 0 and [name for name in found if not found[name]["ok"]] == ["Extension", "Kernel"]
    assert "Node.js 20" in found["Extension"]["remedy"] and "/elsewhere/bin/python" in found["Kernel"]["detail"]
    write("labextensions/jupyterlab-hndl/package.json", "{}")
    assert components.extension().ok
    write("labconfig/page_config.json", '{"disabledExtensions": {"jupyterlab-hndl": true}}')
    assert components.extension().remedy.endswith("enable jupyterlab-hndl")


def test_doctor_fails_only_for_what_is_required(hndl, monkeypatch):
    without(monkeypatch, timm=None, transformers="4.9.1")
    done = hndl("doctor")
    assert done.status == 0 and "timm is not installed; transformers 4.9.1 is older than 5." in done.out
    assert "[pretrained]" in done.out
    without(monkeypatch, torch=None)
    assert doctor(hndl)[0] == 1


@pytest.mark.parametrize(
    ("origin", "target"),
    [
        ({"url": ROOT.as_uri(), "dir_info": {"editable": True}}, f"-e '{ROOT}[lab]'"),
        (
            {"url": "https://git.test/h", "vcs_info": {"vcs": "git", "commit_id": "c0"}},
            "'hndl[lab] @ git+https://git.test/h@c0'",
        ),
    ],
)
def test_installing_never_goes_to_the_index(monkeypatch, origin, target):
    monkeypatch.setattr(installation, "_origin", lambda: origin)
    monkeypatch.setattr(installation, "_ON_WINDOWS", False)
    assert installation.install_command("lab").partition(" -m pip install ")[2] == target


@pytest.mark.parametrize(
    ("origin", "itself"),
    [
        ({"url": "file:///gone/hndl.whl"}, ".  # in a checkout of HNDL"),
        ({}, ".  # in a checkout of HNDL"),
        ({"url": "file:///clone", "vcs_info": {"vcs": "git", "commit_id": "c0"}}, "git+file:///clone@c0"),
    ],
)
def test_without_a_checkout_an_extra_is_installed_by_its_packages(monkeypatch, origin, itself):
    monkeypatch.setattr(installation, "_origin", lambda: origin)
    monkeypatch.setattr(installation, "_ON_WINDOWS", False)
    assert installation.install_command("fit").endswith(" -m pip install 'lightning>=2.4'")
    packages = installation.install_arguments("lab")[3:]
    assert {"jupyterlab>=4.2", "lightning>=2.4"} < set(packages) and not any("hndl" in name for name in packages)
    assert installation.install_command().endswith(f" -m pip install {itself}")


def test_lab_says_how_to_get_jupyterlab(hndl, monkeypatch):
    without(monkeypatch, jupyterlab=None)
    done = hndl("lab")
    assert done.status == 1 and "jupyterlab is not installed" in done.err and "[lab]" in done.err


def test_lab_warns_and_hands_over_to_jupyterlab(hndl, jupyter, monkeypatch):
    import jupyterlab

    def start(command):
        started.append(subprocess.run(command, capture_output=True, text=True).stdout)
        raise KeyboardInterrupt

    started = []
    write("json.py", "raise SystemExit('a file in the working folder was imported')")
    monkeypatch.setattr(os, "execv", lambda program, command: start(command))
    monkeypatch.setattr(subprocess, "call", start)  # on Windows
    assert "jupyterlab-hndl is not installed" in hndl("lab --version").err
    assert started == [f"{jupyterlab.__version__}\n"]
