"""Advice can be followed where it is given: in Python, in a cell, or in a file."""

import re

import pytest

from hndl import analyze
from hndl.api import analyze_with
from hndl.cli import main
from hndl.language.flags import Flags, parse_flags

PYTHON = r"input_shape\b(?! out)|output_shape|input_dtype|constants=|registry=|(?<!with )limits=|raise the limit"
CELL = r"%hndl|\bcell\b|notebook"
FILE = r"# hndl:|MODULE|=VALUE|\bfile\b"
MISTAKES = [
    ("", "relu()"),
    ("-i B,4", "linear()"),
    ("-i B,4", "embedding(9, 4)"),
    ("-i B,4", "linear(width)"),
    ("-i B,4", "w = width"),
    ("-i B,4", "zzz()"),
    ("-i B,4", "nn.Zzz()"),
    ("-i B,4", "expm1()"),
    ("-i B,4", "Softmax2d()"),
    ("-i B,4", "Input(4)"),
    ("-i B,4", "linear(4, input_shape=4)"),
    ("-i B,4", "out = split(2)"),
    ("-i B,4", "for _ in range(10**9): relu()"),
    ("-i B,1,1,1,1,1,1,1,1", "relu()"),
]


def advice(analysis):
    assert analysis.errors
    return " ".join(remedy for error in analysis.errors for remedy in error.remedies)


@pytest.mark.parametrize(("flags", "body"), MISTAKES)
def test_no_advice_is_for_another_place(flags, body, tmp_path, capsys):
    source = f"# hndl: {flags}\n{body}" if flags else body
    assert not re.search(CELL, advice(analyze(source)))

    in_a_cell = analyze_with("\n" + body, parse_flags(f"%%hndl {flags}", len("%%hndl")))
    assert not re.search(f"{PYTHON}|{FILE}", advice(in_a_cell).replace("leave input_shape", ""))

    (tmp_path / "net.hndl").write_text(source)
    assert main(["check", str(tmp_path / "net.hndl")]) == 1
    helps = " ".join(re.findall("help: (.*)", capsys.readouterr().out))
    assert helps and not re.search(f"{PYTHON}|{CELL}", helps.replace("path, limits=", ""))


@pytest.mark.parametrize("is_file", [False, True])
def test_the_header_that_is_advised_works(is_file):
    (error,) = analyze_with("conv(4, 3)", parse_flags("") if is_file else Flags(), is_file=is_file).errors
    header = re.search("# hndl:.*", error.help)[0]
    assert analyze(f"{header}\nconv(4, 3)").plan
