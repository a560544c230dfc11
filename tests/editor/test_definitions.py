"""Going to a definition. `|` is the cursor, and «…» is where it should lead."""

import random
import re

import pytest

from hndl import Registry, gallery
from hndl.editor.document import Project
from hndl.editor.requests import EditorRequest, definition


def follow(text, folder=None):
    before, _, after = text.partition("|")
    project = Project((folder,), folder / "main.hndl") if folder else Project()
    is_file = not text.startswith("%%")
    return definition(EditorRequest(before, after, is_file=is_file, project=project)).value


def marked(text, place):
    lines = text.split("\n")
    line = lines[place.line - 1]
    start = place.column - 1
    end = place.end_column - 1
    lines[place.line - 1] = f"{line[:start]}«{line[start:end]}»{line[end:]}"
    return "\n".join(lines)


@pytest.mark.parametrize(
    "text",
    [
        "«width» = 4\nlinear(wid|th)",
        "h = relu()\n«h» = tanh(h)\nh = add(h|, x)\nh = relu()",
        "a, (b, *«rest») = 1, (2, 3)\nlinear(|rest[0])",
        "for i, «n» in enumerate((1, 2)):\n    linear(n|)",
        "n = 1\nhs = [linear(|n) for «n» in (n, 2)]",
        "«n» = 1\nhs = [linear(n) for n in (|n, 2)]",
        "«n» = 1\nhs = [linear(n) for n in (1, 2)]\nlinear(|n)",
        "n = 1\ndef block(h, «n»=2):\n    linear(|n)",
        "«n» = 1\ndef block(h, n=|n):\n    linear(n)",
        "def block(h):\n    linear(|n)\n«n» = 1\nblock()",
        "«n» = 1\ndef block(h):\n    n = 2\nlinear(|n)",
        "def «block»(h):\n    relu()\nblo|ck()",
        "def block(h, «act»=relu):\n    act()\nblock(a|ct=gelu)",
        "«n» = 1\nif |n > 0:\n    relu()",
        '«n» = 1\nlinear(2, init={"bias": |n})',
        'linear(4, name=«"enc"»)\nlinear(share="e|nc")',
        "«width» = 4\nthis line is wrong(\nlinear(\n    |width,\n)",
        "# hndl: «-i B,4» -o B,4\nx = relu(|x)",
        "%%hndl net -i a=B,4 -i «b»=B,4\nadd(a, |b)",
        "%%hndl net -i B,4 --use depth «width»\nlinear(|width)",
        "from missing import «se»\n|se()",
    ],
)
def test_in_the_same_text(text):
    plain = re.sub("[«»]", "", text)
    found = follow(plain)
    assert (found.file, marked(plain.replace("|", ""), found.place)) == (None, text.replace("|", ""))


@pytest.mark.parametrize("text", ["linear(|4)", "linear(wid|th)", "n = 1 # |n", "%%hn|dl -i B,4\nrelu()", "|"])
def test_nowhere(text):
    assert follow(text) is None


@pytest.mark.parametrize("line", ["from parts.all import se", "from parts.all import *"])
def test_through_a_file_that_imports_it_in_turn(tmp_path, line):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "all.hndl").write_text("from inner import squeeze as se\nfrom other import *")
    (tmp_path / "parts" / "other.hndl").write_text("from all import *")
    inner = tmp_path / "parts" / "inner.hndl"
    inner.write_text("\ndef squeeze(h):\n    relu()")
    found = follow(f"{line}\n|se()", tmp_path)
    assert (found.file, found.place) == (inner, (2, 5, 2, 12))
    assert follow(f"{line}\n|relu()", tmp_path).file.name == "relu.py"


def test_each_operator_leads_to_its_class():
    registry = Registry.builtins()
    for alias in registry:
        found = follow(f"|{alias}()")
        line = found.file.read_text("utf-8").split("\n")[found.place.line - 1]
        assert line.startswith(f"class {registry[alias].module.__name__}("), alias


def test_any_place_in_the_gallery_leads_to_the_same_name_or_nowhere():
    chance = random.Random(0)
    followed = 0
    for name in gallery.names():
        text = gallery.source(name)
        for word in chance.sample(list(re.finditer(r"\w+", text)), 15):
            found = follow(f"{text[: word.start()]}|{text[word.start() :]}")
            if found and not found.file and word[0] != "x":
                followed += 1
                assert re.search(f'«"?{word[0]}"?»', marked(text, found.place)), (name, word)
    assert followed > 30
