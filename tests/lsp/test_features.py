"""The language server, through pytest-lsp's client. `|` in a text is the cursor."""

import random
import re
from pathlib import Path

import pytest
import torch
from lsprotocol import types as lsp
from markdown_it import MarkdownIt
from pygls.uris import to_fs_path
from support.helpers import cases
from support.lsp import Editor, eventually
from torch import nn

import hndl
from hndl.lsp.cards import markup
from hndl.render import MIME_TYPE

HEADER = "# hndl: -i B,3,16,16\n"
BLOCKS = "# 🧱 blocks\nwidth = 8\n\ndef stage(h, channels=width):\n    conv(channels, 3)\n"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("work space é"))
    yield editor
    editor.quit()


@pytest.fixture
def editor(running, tmp_path_factory):
    """Each test has a folder of its own, which is not the one that the server started in."""
    running.folder = tmp_path_factory.mktemp("nets #1 ü")
    yield running
    for uri in list(running.texts):
        running.close(uri)
    assert running.client.messages == []


def test_hints_are_the_shapes_that_pytorch_gives(editor):
    layers = {
        "conv(5, 3, stride=2)": nn.Conv2d(3, 5, 3, stride=2),
        "max_pool(2)": nn.MaxPool2d(2),
        "flatten()": nn.Flatten(),
        "linear(7)": nn.LazyLinear(7),
    }
    hints = editor.hints(editor.open(HEADER + "\n".join(layers)))
    x = torch.zeros(1, 3, 16, 16)
    for line, layer in enumerate(layers.values(), 2):
        x = layer(x)
        assert hints[line].startswith(f"[B, {', '.join(map(str, x.shape[1:]))}]")
    assert hints[5] == f"[B, 7] in_features={layers['linear(7)'].in_features}"


def test_hints_follow_edits_and_keep_to_the_range_that_is_asked_for(editor):
    uri = editor.open("# hndl: -i B,4\nlinear(8)\nrelu()\nfor n in (2, 3):\n    linear(n)")
    editor.replace(uri, "8", "12")
    second = lsp.Range(lsp.Position(2, 0), lsp.Position(2, 6))
    assert [(hint.label, hint.position) for hint in editor.inlay_hints(uri, second)] == [("[B, 12]", second.end)]
    assert editor.inlay_hints(uri)[-1].tooltip == "1: [B, 2]\n2: [B, 3]"


def test_a_problem_has_its_place_its_code_and_a_fix_that_mends_it(editor):
    uri = editor.open(HEADER + "conv(4, 3)\nlinear(10)\n")
    (problem,) = editor.problems(uri)
    assert (problem.code, problem.severity) == ("E_CONSTRAINT", lsp.DiagnosticSeverity.Error)
    assert editor.covered(uri, problem.range) == "linear(10)"
    assert "fix: add flatten() before linear" in problem.message

    elsewhere = lsp.Range(lsp.Position(1, 0), lsp.Position(1, 3))
    end_of_line = lsp.Range(lsp.Position(2, 10), lsp.Position(2, 10))
    assert editor.fixes(uri, elsewhere) == editor.fixes(uri, only=["source.organizeImports"]) == []
    assert [fix.is_preferred for fix in editor.fixes(uri, end_of_line)] == [True, False]
    editor.fix(uri)
    assert editor.problems(uri) == []
    assert hndl.resolve(editor.texts[uri]).output_shape == ("B", 10)


def test_closing_a_file_takes_its_problems_away(editor):
    uri = editor.open(HEADER + "rleu()")
    assert editor.codes(uri) == ["E_OPERATOR"]
    editor.close(uri)
    eventually(lambda: list(editor.published[uri].diagnostics), [])


def test_each_known_mistake_has_the_code_that_analyze_gives(editor):
    for parameter in cases("mistakes"):
        (case,) = parameter.values
        shape = case["input_shape"] if isinstance(case["input_shape"], list) else ["B", 4]
        text = f"# hndl: -i {','.join(map(str, shape))}\n{case['source']}"
        wanted = [(found.code, found.line or 1) for found in hndl.analyze(text).diagnostics]
        problems = editor.problems(editor.open(text))
        assert [(found.code, found.range.start.line + 1) for found in problems] == wanted, text


def test_the_paths_in_options_are_checked_after_a_pause(editor):
    uri = editor.open('# hndl: -i B,4\nlinear(8, init={"wieght": 0})')
    eventually(lambda: editor.codes(uri), ["E_INITIALIZATION"])


def test_hovering_tells_why_each_size_is_what_it_is(editor):
    uri = editor.open(HEADER + "h = conv(4, 3, stride=2)\nflatten(h)\nlinear(10)\n")
    card = editor.hover(uri, "lin|ear")
    assert editor.covered(uri, card.range) == "linear"
    assert "flatten (line 3) gives the width 196 = 4 × 7 × 7" in card.contents.value
    assert "Apply a learned affine map" in card.contents.value
    assert "7 = (16 - 3) // 2 + 1" in editor.hover(uri, "flatten(|h").contents.value
    assert "Step of the kernel" in editor.hover(uri, "str|ide").contents.value
    assert "An input" in editor.hover(uri, "|-i").contents.value
    assert editor.hover(uri, "h =| conv") is None


def test_a_string_cannot_make_markup_in_a_card(editor):
    uri = editor.open(HEADER + 'label = "``` ![x](y) <img>"\nrelu()')
    assert editor.hover(uri, "la|bel").contents.value == '````python\nlabel = "``` ![x](y) <img>"\n````'


@pytest.mark.parametrize(
    ("marked", "label", "wanted"),
    [
        ("max_p|", "max_pool", "max_pool($0)"),
        ("rel|", "relu", "relu()"),
        ("rel|(x)", "relu", "relu(x)"),
        ("conv(8, 3, str|)", "stride=", "conv(8, 3, stride=)"),
        ("conv(8, policy=|)", '"down2"', 'conv(8, policy="down2")'),
        ('conv(8, policy="d|")', "down2", 'conv(8, policy="down2")'),
        ('s = "🙂"; größe = 4; linear(grö|)', "größe", 's = "🙂"; größe = 4; linear(größe)'),
        ("from gallery.res|", "resnet50", "from gallery.resnet50"),
    ],
)
def test_a_completion_replaces_the_word_so_far(editor, marked, label, wanted):
    uri = editor.open(HEADER + marked.replace("|", ""))
    editor.apply(uri, [editor.complete(uri, marked)[label].text_edit])
    assert editor.texts[uri] == HEADER + wanted


def test_the_list_opens_by_itself_only_where_there_are_a_few_choices(editor):
    uri = editor.open("# hndl: -i B,4 -\nh =\nlinear(8 -)\nlinear(8, bias=)")
    assert editor.complete(uri, "h =|", "=") == editor.complete(uri, "8 -|", "-") == {}
    assert list(editor.complete(uri, "bias=|", "=")) == ["True", "False"]
    assert "--dtype" in editor.complete(uri, "B,4 -|", "-")


def test_the_signature_marks_the_argument_that_is_being_typed(editor):
    uri = editor.open(HEADER + "conv(8, 3, padding=1)")
    for marked, wanted in {"conv(|": "out_channels=?", "8, |3": "kernel_size", "padding=|": "padding=0"}.items():
        found = editor.signature(uri, marked)
        (signature,) = found.signatures
        assert signature.label[slice(*signature.parameters[found.active_parameter].label)] == wanted
        assert signature.active_parameter == found.active_parameter
    assert editor.signature(uri, "1)|") is None


def test_going_to_a_definition_in_another_file(editor):
    (editor.folder / "blocks.hndl").write_bytes(("\ufeff" + BLOCKS.replace("\n", "\r\n")).encode("utf-16-le"))
    uri = editor.open(HEADER + "from blocks import stage as part\npart(channels=4)")
    for marked, wanted in {"pa|rt(": "stage", "chan|nels": "channels", "blo|cks": ""}.items():
        found = editor.definition(uri, marked)
        assert to_fs_path(found.uri) == to_fs_path(editor.uri("blocks.hndl"))  # a drive's letter has either case
        assert editor.covered(None, found.range, BLOCKS) == wanted


def test_going_to_an_operators_source(editor):
    found = editor.definition(editor.open(HEADER + "relu()"), "re|lu")
    file = Path(hndl.__file__).parent / "operators" / "relu.py"
    assert (found.uri, editor.covered(None, found.range, file.read_text("utf-8"))) == (file.as_uri(), "ReLU")


def test_an_import_reads_the_text_in_the_editor_and_else_the_file(editor):
    file = editor.folder / "blocks.hndl"
    file.write_text(BLOCKS, "utf-8")
    uri = editor.open(HEADER + "from blocks import stage\nstage()")
    assert editor.hints(uri)[3] == "[B, 8, 14, 14]"
    assert list(editor.complete(uri, "import |")) == ["stage"]
    assert "blocks" in editor.complete(uri, "from |")

    refreshes = editor.hint_refreshes
    blocks = editor.open(BLOCKS, "blocks.hndl")
    assert editor.problems(blocks) == []
    editor.replace(blocks, "width = 8", "\n\nwidth = 5")
    eventually(lambda: editor.hints(uri)[3], "[B, 5, 14, 14]")
    assert editor.hint_refreshes > refreshes
    assert editor.covered(blocks, editor.definition(uri, "sta|ge()").range) == "stage"

    editor.close(blocks)
    eventually(lambda: editor.hints(uri)[3], "[B, 8, 14, 14]")
    file.unlink()
    gone = lsp.FileEvent(blocks, lsp.FileChangeType.Deleted)
    editor.tell(lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES, lsp.DidChangeWatchedFilesParams([gone]))
    eventually(lambda: editor.codes(uri), ["E_NAME"])


def test_a_file_that_was_never_saved_is_served(editor):
    assert editor.hints(editor.open("# hndl: -i B,4\nrelu()", "untitled:Untitled-1")) == {2: "[B, 4]"}


def test_the_preview_is_what_a_cell_would_show(editor):
    text = "# hndl: -i B,4\nlinear(8)"
    bundle = editor.preview(editor.open(text)).bundle
    wanted = hndl.analyze(text)._repr_mimebundle_()
    assert list(bundle)[:2] == [wanted["text/plain"], wanted["text/html"]]
    assert list(bundle)[2].network == wanted[MIME_TYPE]["network"]
    assert editor.preview(editor.uri("closed.hndl")) is None


def test_only_cells_that_start_with_the_magic_are_served(editor):
    python, cell = editor.open_notebook("rleu()", "# a comment\n%%hndl net -i B,4\nlinear(8)\nrleu()")
    assert editor.hints(cell) == {3: "[B, 8] in_features=4"}
    assert editor.covered(cell, editor.problems(cell)[0].range) == "rleu"
    assert editor.inlay_hints(python) is editor.hover(python, "rl|eu") is editor.complete(python, "rl|") is None
    assert python not in editor.published

    editor.splice(python, 0, 0, "%%hndl -i B,2\n")
    editor.fix(python)
    assert editor.hints(python) == {2: "[B, 2]"}
    editor.replace(cell, "%%hndl", "%%time")
    eventually(lambda: list(editor.published[cell].diagnostics), [])


def test_a_cell_imports_from_the_last_cell_of_that_name_above_it(editor):
    def defining(width):
        return f"%%hndl parts\ndef head():\n    linear({width})"

    first, cell, _ = editor.open_notebook(defining(5), "%%hndl -i B,4\nfrom parts import head\nhead()", defining(6))
    assert (editor.hints(cell)[3], editor.problems(first)) == ("[B, 5]", [])
    found = editor.definition(cell, "he|ad()")
    assert (found.uri, editor.covered(first, found.range)) == (first, "head")

    editor.replace(first, "5", "7")
    eventually(lambda: editor.hints(cell)[3], "[B, 7]")
    nearer = editor.cell_uri(9)
    editor.splice_cells(1, added=[(nearer, defining(9))])
    eventually(lambda: editor.hints(cell)[3], "[B, 9]")
    editor.splice_cells(0, removed=[first, nearer])
    eventually(lambda: editor.hints(cell)[3], "[B, 6]")


def test_a_cell_imports_files_beside_its_notebook(editor):
    (editor.folder / "blocks.hndl").write_text(BLOCKS, "utf-8")
    (cell,) = editor.open_notebook("%%hndl -i B,3,16,16\nfrom blocks import *\nstage()")
    assert editor.hints(cell)[3] == "[B, 8, 14, 14]"


def test_what_a_kernel_would_supply_is_unknown_and_no_error(editor):
    (cell,) = editor.open_notebook(
        "%%hndl net -i B,4 -o @labels --use width --registry mine\nlinear(8)\nlinear(width)\nmy_layer()\nlinear()"
    )
    assert editor.problems(cell) == []
    assert editor.hints(cell) == {1: "unknown until it runs: out, width and my_layer", 2: "[B, 8] in_features=4"}
    shown = editor.preview(cell).bundle[0]
    assert "Unknown until it runs: out, width and my_layer." in shown
    assert "✗" not in shown


_ODD = ["🙂", "👩‍🔬", "é", "e\u0301", "中", "\x0c", "\u2028", "\x85", "\t", " "]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8", "utf-32"])
def test_positions_are_right_whatever_the_characters_and_line_ends(tmp_path, encoding):
    editor = Editor(tmp_path, encoding=encoding)
    assert editor.server.position_encoding == encoding
    chance = random.Random(0)

    def odd():
        return "".join(chance.choices(_ODD, k=chance.randint(1, 4)))

    for end in ("\n", "\r\n", "\r") * 4:
        start = chance.choice(["", "\ufeff"])
        lines = [f"{start}# hndl: -i B,3,8,8 # {odd()}", f's = "{odd()}"; h = rleu()  # {odd()}', "linear(2)", ""]
        uri = editor.open(end.join(lines))
        for _ in range(3):
            editor.replace(uri, 's = "', f's = "{odd()}')
        assert editor.covered(uri, editor.problems(uri)[0].range) == "rleu"
        editor.fix(uri)
        assert editor.covered(uri, editor.hover(uri, "re|lu").range) == "relu"
        editor.fix(uri)  # which adds a line

        text = editor.texts[uri]
        assert (editor.problems(uri), hndl.resolve(text).output_shape) == ([], ("B", 2))
        assert text.count(end) == 4
        assert [text[editor.offset(text, hint.position)] for hint in editor.inlay_hints(uri)] == [end[0]] * 3
        editor.splice(uri, len(text), len(text), "add(h, h)")
        assert editor.covered(uri, editor.definition(uri, "add(|h").range) == "h"

        editor.replace(uri, "-i B", "--inptu B")
        assert editor.covered(uri, editor.problems(uri)[0].range) == "--inptu B,3,8,8"
    editor.quit()


def test_any_text_stays_text_in_markdown():
    parser = MarkdownIt("commonmark").enable("strikethrough")
    chance = random.Random(0)
    pieces = [*"`*_[]()<>!&#~\\ a", "![x](y)", "<img>", "&amp;", "[B, 3]", "a_b", "\n"]
    for _ in range(2_000):
        text = "".join(chance.choices(pieces, k=8))
        (line,) = parser.parseInline(markup(text, as_markdown=True).value)
        assert {part.type for part in line.children} <= {"text", "code_inline"}, text
        shown = "".join(part.content for part in line.children)
        assert re.sub(r"[\s`]", "", shown) == re.sub(r"[\s`]", "", text)
