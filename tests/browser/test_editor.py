"""Typing in real JupyterLab."""

import re

import nbformat
import pytest
from editing import Editor, expect, put, start

import hndl

pytestmark = pytest.mark.browser

HEAD = "%%hndl model -i B,3,8,8 -o B,10"
HOSTILE = "<img src=x onerror=window.hacked=1>"


@pytest.fixture(scope="module")
def notebook(lab):
    """One notebook and kernel for the module. The first cell has not run when the first test begins."""
    lab.errors = []
    lab.page.on("pageerror", lambda error: lab.errors.append(error.stack or ""))
    lab.open("editor.ipynb", ["%load_ext hndl", f"{HEAD}\nconv(4, 3)", ""])
    expect(Editor(lab.cell(1)).note(1)).to_contain_text("run %load_ext hndl")
    lab.run(0)
    yield lab
    assert [stack for stack in lab.errors if "jupyterlab-hndl" in stack] == []


def test_type_a_mistake_fix_it_see_the_shapes_and_run(notebook):
    editor = put(notebook, 1, f"{HEAD}\nconv(4, 3)")
    expect(editor.note(2)).to_contain_text("the network ends with [B, 4, 6, 6]")
    editor.go_to_end(2)
    expect(editor.underlines).to_have_count(0)
    editor.type("\nlinear()")
    expect(editor.underlines).to_have_text(["linear", "(", ")"])
    expect(editor.note(2)).to_have_text("[B, 4, 6, 6]in_channels=3")
    editor.hover(editor.underlines.first)
    expect(notebook.page.locator(".hndl-problem")).to_contain_text("E_CONSTRAINT")
    notebook.page.get_by_role("button", name="add flatten()").click()
    expect(editor.shapes).to_have_text(["[B, 4, 6, 6]", "[B, 144]", "[B, 10]"])
    expect(editor.note(4)).to_contain_text("in_features=144")
    assert editor.text == f"{HEAD}\nconv(4, 3)\nflatten()\nlinear()" and not editor.underlines.count()
    notebook.run(1)
    expect(notebook.cell(1).locator(".jp-OutputArea")).to_contain_text("1,562")
    expect(notebook.cell(1).locator(".jp-InputPrompt")).to_have_text("[2]:")
    notebook.cell(1).locator(".hndl-output tr", has_text="flatten").click()
    expect(editor.root.locator(".hndl-pointed")).to_contain_text("flatten()")


def test_a_fix_by_keyboard_counts_columns_as_the_kernel_does(notebook):
    text = '%%hndl -i B,4\nnote = "😀😀"; rleu()'
    editor = put(notebook, 1, text)
    expect(editor.underlines).to_have_text(["rleu"])
    editor.go_to_end(2)
    editor.press("ControlOrMeta+.")
    expect(editor.shapes).to_have_text(["[B, 4]"])
    assert editor.text == text.replace("rleu", "relu")


def test_only_a_cell_that_starts_with_the_magic_is_highlighted_as_hndl(notebook):
    def colour(word):
        return editor.root.get_by_text(word, exact=True).evaluate("node => getComputedStyle(node).color")

    editor = put(notebook, 1, '%%hndl -i B,4\nfor _ in range(2):\n    linear(8, name="fc")  # twice')
    expect(editor.shapes).to_have_text(["[B, 8]"])
    assert len({colour(word) for word in ("%%hndl", "linear", "8", '"fc"', "# twice")}) == 5
    put(notebook, 1, "linear(8)")
    expect(editor.root).not_to_have_class(re.compile("hndl-editor"))
    assert not editor.shapes.count()


def test_completion_signature_and_hover(notebook):
    editor, page = put(notebook, 1, "%%hndl -i B,3,8,8"), notebook.page
    editor.go_to_end(1)
    editor.type("\nfor _ in range(2):\ncon")
    expect(editor.entries.first).to_have_text("conv")
    editor.press("Tab")
    editor.type("4, ")
    expect(page.locator(".hndl-signature .hndl-active")).to_have_text("kernel_size")
    editor.type("pol")
    expect(editor.entries.first).to_have_text("policy=")
    editor.press("Tab")
    expect(editor.entries).to_contain_text(['"same3"', '"down2"'])
    editor.press("ArrowDown", "ArrowDown", "Enter")
    expect(editor.shapes).to_have_text(["[B, 4, 4, 4] … [B, 4, 2, 2]"])
    assert editor.text.endswith('range(2):\n    conv(4, policy="down2")')
    editor.press("Escape")
    expect(page.locator(".hndl-signature, .jp-Completer:visible")).to_have_count(0)
    expect(page.locator(".jp-Notebook.jp-mod-editMode")).to_have_count(1)
    editor.hover(editor.root.get_by_text("conv", exact=True))
    expect(page.locator(".hndl-card")).to_contain_text("Convolve an image")
    expect(page.locator(".hndl-card-reasons")).to_contain_text("8 is the height of the input x")


def test_shapes_follow_the_keys_while_another_cell_computes(notebook):
    start(notebook, 2, "import os\nprint('started')\nwhile not os.path.exists('stop'): sum(range(10_000))")
    expect(notebook.cell(2).locator(".jp-OutputArea")).to_contain_text("started")
    editor = put(notebook, 1, "%%hndl -i B,4\nlinear(1)")
    editor.go_to_end(2)
    editor.press("ArrowLeft")
    editor.type("23456", delay=30)
    expect(editor.shapes).to_have_text(["[B, 123456]"])
    expect(notebook.cell(2).locator(".jp-InputPrompt")).to_have_text("[*]:")
    notebook.page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.session.kernel.status === 'busy'")
    (notebook.folder / "stop").touch()
    expect(notebook.cell(2).locator(".jp-InputPrompt")).not_to_have_text("[*]:")


def test_a_reply_to_earlier_text_is_never_shown_and_hostile_text_stays_text(notebook):
    declaration = f"""import os, time, hndl, torch
mine = hndl.Registry.builtins()
def relation(s):
    open("asked", "w").close()
    while not os.path.exists("answer"): time.sleep(0.01)
@mine.operator("slow", summary={HOSTILE!r}, shape="x[B, D] -> out[B, D]", relation=relation, shape_text="As it is.")
class Slow(torch.nn.Identity): pass"""
    put(notebook, 2, declaration)
    notebook.run(2)
    editor = put(notebook, 1, "%%hndl -i B,77 --registry mine\nslow()")
    while not (notebook.folder / "asked").exists():
        notebook.page.wait_for_timeout(20)
    editor.root.evaluate(
        """root => new MutationObserver(() => {
            const shapes = [...root.querySelectorAll(".hndl-note-text")];
            window.stale ||= shapes.some(shape => shape.shadowRoot.textContent.includes("77"));
        }).observe(root, {subtree: true, childList: true})"""
    )
    put(notebook, 1, f'%%hndl -i B,5 --registry mine\nslow()\nlinear("{HOSTILE}")')
    (notebook.folder / "answer").touch()
    expect(editor.shapes).to_have_text(["[B, 5]"])
    assert notebook.page.evaluate("window.stale") is False

    expect(editor.note(3)).to_contain_text(HOSTILE)
    editor.hover(editor.underlines.first)
    expect(notebook.page.locator(".hndl-problem")).to_contain_text(HOSTILE)
    editor.hover(editor.root.get_by_text("slow", exact=True))
    expect(notebook.page.locator(".hndl-card:not(.hndl-problem)")).to_contain_text(HOSTILE)
    editor.go_to_end(3)
    editor.type("\nslo")
    expect(notebook.page.locator(".hndl-completions")).to_contain_text(HOSTILE)
    editor.press("Escape")
    assert notebook.page.evaluate("[window.hacked, document.querySelector('img[src=x]')]") == [None, None]


@pytest.mark.network
def test_a_checkpoint_is_looked_up_once_its_name_is_left_and_offers_its_layers(notebook):
    recorder = """import logging
asked = []
for logger in map(logging.getLogger, ("httpx", "httpx2")):
    logger.setLevel("INFO")
    logger.addFilter(lambda record: asked.append(record.getMessage()))"""
    put(notebook, 2, recorder)
    notebook.run(2)
    editor = put(notebook, 1, '%%hndl\npretrained("hf://timm/resnet")')
    editor.go_to_end(2)
    editor.press("ArrowLeft", "ArrowLeft")
    for piece in ("18", ".a1", "_in1k"):
        editor.type(piece)
        notebook.page.wait_for_timeout(1200)  # longer than the pause after which slow work starts
    editor.press("Escape", "ArrowRight")
    expect(editor.note(1)).to_have_text("x [B, 3, 224, 224]")
    editor.type(', layer="layer2')
    expect(editor.entries.first).to_have_text("layer2")
    editor.type('"')
    expect(editor.shapes.last).to_have_text("[B, 128, 28, 28]")
    put(notebook, 2, "print(len(asked) > 0, [line for line in asked if 'timm/' in line and 'a1_in1k' not in line])")
    notebook.run(2)
    expect(notebook.cell(2).locator(".jp-OutputArea-output")).to_have_text("True []")


def test_it_recovers_from_a_restart(notebook):
    editor = put(notebook, 1, "%%hndl -i B,4\nlinear(3)")
    expect(editor.shapes).to_have_text(["[B, 3]"])
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(editor.note(1)).to_contain_text("run %load_ext hndl")
    assert not editor.shapes.count()
    notebook.run(0)
    expect(editor.shapes).to_have_text(["[B, 3]"])


def test_a_file_has_shapes_and_a_preview_from_a_kernel_that_ends_with_it(notebook):
    page, sessions = notebook.page, "[...jupyterapp.serviceManager.sessions.running()].filter(s => s.type === 'hndl')"
    (notebook.folder / "net.hndl").write_bytes(b"# hndl: -i B,4\r\nlinear(8)")
    notebook.command("docmanager:open", path="net.hndl")
    editor = Editor(page.locator(".jp-FileEditor"))
    expect(editor.shapes).to_have_text(["[B, 8]"])
    editor.go_to_end(2)
    editor.type('\nlinear(300, name="head")')
    expect(page.locator(".hndl-preview")).to_contain_text("2,740")
    assert page.evaluate(f"{sessions}.length") == 1
    preview = page.locator(".hndl-preview")
    preview.locator("tr", has_text="head").click()
    editor.go_to_end(3)
    editor.type("; zzz()")
    expect(preview).to_contain_text("in a file the editor knows only built-in operators")
    expect(preview.get_by_role("region", name="Details")).to_contain_text("out_features=300", timeout=5000)
    notebook.command("docmanager:save")
    notebook.command("application:close")
    page.wait_for_function(f"{sessions}.length === 0")
    assert (notebook.folder / "net.hndl").read_bytes().endswith(b'linear(8)\r\nlinear(300, name="head"); zzz()')


def test_a_file_from_the_launcher_has_shapes_and_a_preview_only_while_it_is_called_hndl(notebook):
    def rename(old, new):
        page.evaluate("async paths => { await jupyterapp.serviceManager.contents.rename(...paths) }", [old, new])

    def wait_for_kernels(*paths):
        running = "[...jupyterapp.serviceManager.sessions.running()].filter(s => s.type === 'hndl').map(s => s.path)"
        page.wait_for_function(f"wanted => {running}.join() === wanted", arg=",".join(paths))

    page = notebook.page
    notebook.command("launcher:create")
    page.locator(".jp-LauncherCard", has_text="HNDL File").click()
    editor, preview = Editor(page.locator(".jp-FileEditor")), page.locator(".hndl-preview")
    expect(editor.shapes.last).to_have_text("[B, 10]")
    expect(preview).to_contain_text("20,490")
    assert hndl.resolve_file(notebook.folder / "untitled.hndl").nodes[-1].op == "linear"

    rename("untitled.hndl", "net.py")
    expect(preview).to_have_count(0)
    expect(page.locator(".jp-FileEditor :is(.hndl-editor, .hndl-note)")).to_have_count(0)
    wait_for_kernels()
    (notebook.folder / "nets").mkdir()
    rename("net.py", "nets/net.hndl")
    expect(editor.shapes.last).to_have_text("[B, 10]")
    expect(preview).to_contain_text("20,490")
    wait_for_kernels("nets/*.hndl")
    rename("nets/net.hndl", "moved.hndl")
    wait_for_kernels("*.hndl")
    expect(preview).to_have_count(1)
    notebook.command("application:close")
    wait_for_kernels()


def test_notebook_7_has_the_shapes_and_the_output(notebook):
    cells = [nbformat.v4.new_code_cell(text) for text in ("%load_ext hndl", "%%hndl -i B,4\nlinear(8)\nrleu()")]
    kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernelspec}), notebook.folder / "7.ipynb"
    )
    notebook.page.goto(notebook.address.replace("?", "notebooks/7.ipynb?"))
    expect(notebook.page.locator("body[data-notebook]")).to_be_attached()
    loading, editor = Editor(notebook.cell(0)), Editor(notebook.cell(1))
    expect(editor.note(1)).to_contain_text("run %load_ext hndl")
    loading.go_to_end(1)
    loading.press("Shift+Enter")
    expect(editor.underlines).to_have_text(["rleu"])
    editor.go_to_end(3)
    editor.press("ControlOrMeta+.")
    expect(editor.shapes).to_have_text(["[B, 8]", "[B, 8]"])
    editor.press("Shift+Enter")
    expect(notebook.cell(1).locator(".hndl-output")).to_contain_text("relu")
