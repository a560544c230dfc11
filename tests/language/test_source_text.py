"""Text as people save and paste it."""

import textwrap

import pytest
import torch
from support.helpers import ROOT, ids, raised, refusal

from hndl import resolve, resolve_file
from hndl.torch import network_file

TEXT = '# hndl: -i B,4 -o B,2\n# café\nfor _ in range(2):\n    linear(8, name="fc")\n    relu()\nlinear()\n'

SAVED = {
    "utf-8 mark": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16-le": TEXT.encode("utf-16-le"),
    "utf-16-be": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "cp1252": TEXT.encode("cp1252"),
    "shift-jis": TEXT.replace("café", "表示").encode("shift_jis"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "tabs": TEXT.replace("    ", "\t").encode(),
    "no-break spaces": TEXT.replace(" ", "\xa0").encode(),
    "zero-width spaces": TEXT.replace("relu", "\u200brelu").encode(),
    "indented": textwrap.indent(TEXT, "      ").encode(),
    "trailing spaces": TEXT.replace("\n", " \t\n \n").encode(),
    "no last newline": TEXT.rstrip().encode(),
    "pasted cell": TEXT.replace("# hndl:", "%%hndl model").encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_gives_the_same_plan(data, tmp_path):
    (tmp_path / "net.hndl").write_bytes(data)
    assert resolve_file(tmp_path / "net.hndl") == resolve(TEXT)


def test_non_ascii_names():
    plan = resolve('größe = 8\n層 = linear(größe, name="изход")\nadd(層, relu(name="cafe\u0301"))', {"вход": ("B", 4)})
    assert ids(plan) == ["изход", "café", "n2"]
    assert resolve("cafe\u0301 = 3; linear(café)", ("B", 4)).output_shape == ("B", 3)


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        ("for _ in range(2):\n    relu()\n\ttanh()", 3, "tabs and spaces"),
        ("größe = 3\nlinear(größe)".encode("cp1252"), 1, "UTF-8"),
        ('relu(name="größe")'.encode("cp1252"), 1, "UTF-8"),
        ('relu(name="C:\\new")', 1, "backslash"),
        ("linear（8）", 1, "fullwidth"),
        ("linear(8)\x00", 1, "U+0000"),
    ],
)
def test_what_is_ambiguous_names_its_cause(source, line, cause):
    error = refusal(source)
    assert (error.code, error.line) == ("E_SYNTAX", line) and cause in str(error)


def test_arguments_win_over_the_header():
    source = "# hndl: -i B,5:int64 -o B,5,3 --dtype bfloat16\nembedding(9)"
    plan = resolve(source)
    assert (plan.output_shape, plan.dtype, plan.inputs[0].dtype) == (("B", 5, 3), "bfloat16", "int64")
    plan = resolve(source, ("B", 6), ("B", 6, 2), dtype="float16")
    assert (plan.output_shape, plan.dtype, plan.inputs[0].dtype) == (("B", 6, 2), "float16", "int64")


def test_a_header_may_choose_the_seed_and_device(tmp_path):
    (tmp_path / "net.hndl").write_text("# hndl: -i B,4 --seed 3 --device meta\nlinear(2)")
    assert network_file(tmp_path / "net.hndl").device.type == "meta"
    first, second = (network_file(tmp_path / "net.hndl", device="cpu") for _ in range(2))
    assert torch.equal(first[0].weight, second[0].weight)


def test_a_wrong_header_is_pointed_at():
    error = raised(resolve, "# a net\n# hndl: -i B,4 --dtpye float16\nrelu()")
    assert (error.line, error.column) == (2, 16) and "--dtype" in str(error)


def test_a_missing_file(tmp_path):
    assert "No such file" in str(raised(resolve_file, tmp_path / "absent.hndl"))


def test_a_stored_file_keeps_its_meaning():
    stored = ROOT / "tests" / "formats"
    assert (
        f'"semantic_digest": "{resolve_file(stored / "language.hndl").semantic_digest}"'
        in (stored / "plan-1.json").read_text()
    )


def test_an_empty_or_coloured_config_is_named_as_such():
    assert "the config is empty" in str(raised(resolve, "\n"))
    error = raised(resolve, "\x1b[32mfor _ in range(2):\x1b[0m\n    relu()", ("B", 4))
    assert ["colour code" in diagnostic.message for diagnostic in error.diagnostics] == [True]
