"""A fast typist on a slow laptop, in JupyterLab with its default settings, from the launcher on."""

import contextlib
import os
import random

import pytest
from editing import Editor, expect, put, source, start
from lab import DEFAULT_SETTINGS

pytestmark = pytest.mark.browser

LAB_SETTINGS = DEFAULT_SETTINGS
KEY_MS = 50
SEEDS = range(int(os.environ.get("HNDL_BROWSER_SEEDS", 2)))
IMAGE = "%%hndl model -i B,3,32,32"
LONG_CELL = "import os, time\nprint('started')\nwhile not os.path.exists('stop'): time.sleep(0.02)\nos.remove('stop')"
RECORD_NOTICES = """() => {
    window.notices = new Set();
    new MutationObserver(() => {
        for (const aside of document.querySelectorAll(".hndl-note-notice .hndl-note-aside")) {
            notices.add((aside.shadowRoot ?? aside).textContent);
        }
    }).observe(document.body, {subtree: true, childList: true});
}"""


@pytest.fixture(scope="module")
def notebook(lab):
    """The launcher's notebook, once it shows its shapes."""
    lab.start()
    lab.errors = []
    lab.page.on("pageerror", lambda error: lab.errors.append(error.stack or ""))
    lab.page.on("console", lambda message: message.type == "error" and lab.errors.append(message.text))
    lab.page.evaluate(RECORD_NOTICES)
    lab.page.locator(".jp-LauncherCard", has_text="HNDL network").click()
    expect(Editor(lab.cell(1)).shapes.last).to_have_text("[B, 10]")
    return lab


@pytest.fixture
def slow(notebook):
    with notebook.throttled():
        yield notebook


@pytest.fixture
def long_cell(notebook):
    start(notebook, 2, LONG_CELL)
    expect(notebook.cell(2).locator(".jp-OutputArea")).to_contain_text("started")
    yield
    end_long_cell(notebook)


def end_long_cell(lab):
    idle = "jupyterapp.shell.currentWidget.model.cells.get(2).executionState === 'idle'"
    if not lab.page.evaluate(idle):
        (lab.folder / "stop").touch()
        lab.page.wait_for_function(idle)


def test_the_launchers_notebook_opens_without_a_false_notice_or_an_error(notebook):
    notices = notebook.page.evaluate("[...notices]")
    assert any(notice.startswith("loading PyTorch") for notice in notices)
    assert [notice for notice in notices if not notice.startswith(("loading PyTorch", "waiting for"))] == []
    assert notebook.errors == []
    assert source(notebook, 0) == "%load_ext hndl"


def test_shapes_and_completion_answer_beside_a_cell_that_starts_after_slow_work(slow, long_cell):
    editor = Editor(slow.cell(1))
    editor.go_to_end(8)
    editor.press("ArrowLeft")
    editor.type("10", KEY_MS)
    editor.press("End")
    editor.type("\nsoft", KEY_MS)
    expect(editor.entries.first).to_have_text("softmax")
    editor.press("Tab")
    expect(editor.note(9)).to_contain_text("[B, 10]")
    expect(slow.cell(2).locator(".jp-InputPrompt")).to_have_text("[*]:")


def test_work_that_must_wait_for_a_cell_says_so_and_holds_nothing_else_up(slow, long_cell):
    editor = put(slow, 1, '%%hndl -i B,4\nlinear(8, init={"wieght": 0})')
    expect(editor.note(1)).to_have_text("checking the parameters' paths: waiting for the running cell…")
    editor.go_to_end(2)
    editor.type('\nlinear(5)\npretrained("hf://nobody/nothing", layer=', KEY_MS)
    expect(editor.note(3)).to_contain_text("[B, 5]")
    expect(editor.note(4)).to_contain_text("waiting for the running cell…")
    expect(editor.visible_entries).to_have_count(0)
    editor.press("Shift+Home", "Backspace")
    editor.type("gel", KEY_MS)
    expect(editor.entries.first).to_have_text("gelu")
    editor.press("Tab", "End")
    end_long_cell(slow)
    expect(editor.note(2)).to_contain_text("wieght")
    expect(editor.root.locator(".hndl-note-notice")).to_have_count(0)


@contextlib.contextmanager
def frozen_kernel(lab):
    """PyDLL keeps the interpreter's lock during a call, as some extensions do. This call waits for a pipe."""
    if os.name != "posix":
        pytest.skip("this needs a named pipe and libc")
    pipe, sign = lab.folder / "pipe", lab.folder / "held"
    os.mkfifo(pipe)
    start(lab, 2, "import ctypes\nlibc = ctypes.PyDLL(None)\nlibc.creat(b'held', 0o600), libc.open(b'pipe', 0)")
    while not sign.exists():
        lab.page.wait_for_timeout(20)
    try:
        yield
    finally:
        pipe.write_text("")
        pipe.unlink()
        sign.unlink()


def test_a_kernel_that_cannot_answer_at_all_is_said_to_be_waited_for(notebook):
    with frozen_kernel(notebook):
        editor = put(notebook, 1, "%%hndl -i B,4\nlinear(7)")
        expect(editor.root).to_contain_text("waiting for the kernel…")
    expect(editor.root.locator(".hndl-note")).to_have_text(["[B, 7]in_features=4"])


def test_keys_that_are_ahead_of_a_completion_act_after_it_even_one_that_runs_the_cell(notebook):
    editor = put(notebook, 1, "%%hndl -i B,4\n")
    with frozen_kernel(notebook):
        editor.go_to_end(2)
        editor.press("l", "i", "n", "Tab", "9", "Enter", "g", "e", "l", "Tab", "Shift+Enter")
    expect(notebook.cell(1).locator(".jp-OutputArea")).to_contain_text("gelu")
    assert source(notebook, 1) == "%%hndl -i B,4\nlinear(9)\ngelu()"
    notebook.command("notebook:clear-all-cell-outputs")


def test_typing_over_two_lines_leaves_no_hint_in_the_source(slow):
    editor = put(slow, 1, "%%hndl -i B,4\nlinear(3)\nlinear(4)\nlinear(5)")
    expect(editor.shapes).to_have_text(["[B, 3]", "[B, 4]", "[B, 5]"])
    editor.go_to_end(2)
    editor.press("Home", "Shift+ArrowDown", "Shift+End")
    editor.type("x")
    assert source(slow, 1) == "%%hndl -i B,4\nx\nlinear(5)"


class Typist:
    """Edits a cell at random, and a string in the same way."""

    TEXT = (
        "%%hndl -i B,T,4\nwidth = 2 * 4\nh = linear(width)\nfor n in (3, 8):\n    linear(n); relu()\n\n"
        "pos_embed(16)\nadd(h, gelu())  # skip\nrleu()\nlinear(2)"
    )
    SELECTION = """() => {
        const {from, to} = jupyterapp.shell.currentWidget.content.widgets[1].editor.state.selection.main;
        return [from, to];
    }"""

    def __init__(self, lab, seed):
        self.lab = lab
        self.chance = random.Random(seed)
        self.editor = Editor(lab.cell(1))
        self.clipboard = None

    def begin(self):
        self.text = self.TEXT
        self.history = {self.text}
        put(self.lab, 1, self.text)
        self.lab.page.evaluate("jupyterapp.shell.currentWidget.content.widgets[1].editor.clearHistory()")
        expect(self.editor.note(10)).to_contain_text("2]")

    def select(self):
        """By mouse or by keys. Both ends are often at the end of a line, beside its hint."""
        # A list or a card that is open would take the click.
        self.lab.page.mouse.move(0, 0)
        self.editor.press("ArrowLeft")
        expect(self.lab.page.locator(".hndl-completions, .cm-tooltip-hover")).to_have_count(0)
        lines = self.text.count("\n") + 1
        first, last = self.chance.randint(2, lines), self.chance.randint(2, lines)
        if self.chance.random() < 0.4:
            self._point_at(first)
            self.lab.page.mouse.down()
            self._point_at(last)
            self.lab.page.mouse.up()
        else:
            self._point_at(first)
            self.lab.page.mouse.down()
            self.lab.page.mouse.up()
            self.editor.press(*["Shift+ArrowDown" if last > first else "Shift+ArrowUp"] * abs(last - first))
            self.editor.press(f"Shift+{self.chance.choice(['Home', 'End', 'End', 'ArrowLeft'])}")
        self.start, self.end = self.lab.page.evaluate(self.SELECTION)

    def _point_at(self, number):
        box = self.editor.line(number).bounding_box()
        self.lab.page.mouse.move(box["x"] + self.chance.choice([3, 40, 240, 600]), box["y"] + box["height"] / 2)

    def replace(self, text):
        self.text = self.text[: self.start] + text + self.text[self.end :]
        self.history.add(self.text)
        self.start = self.end = self.start + len(text)

    def type(self):
        for key in self.chance.choices("xre2(), =#é", k=self.chance.randint(1, 4)):
            self.editor.type(key, KEY_MS)
            self.replace(key)

    def compose(self):
        """As an input method or a dead key does."""
        self.lab.devtools.send("Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2})
        self.history.add(self.text[: self.start] + self.text[self.end :])
        self.history.add(self.text[: self.start] + "ni" + self.text[self.end :])
        self.lab.devtools.send("Input.insertText", {"text": "你"})
        self.replace("你")

    def cut(self):
        if self.start < self.end:
            self.clipboard = self.text[self.start : self.end]
            self.editor.press("ControlOrMeta+x")
            self.replace("")

    def paste(self):
        if self.clipboard is None:
            return self.cut()
        self.editor.press("ControlOrMeta+v")
        self.replace(self.clipboard)

    def delete(self):
        if self.start < self.end:
            self.editor.press(self.chance.choice(["Backspace", "Delete"]))
            self.replace("")

    def delete_natively(self):
        """As a key does that CodeMirror has no binding for. Without a selection it joins two lines."""
        if self.chance.random() < 0.5:
            self.editor.press("ArrowRight", "End", "ArrowRight")
            self.start, self.end = self.lab.page.evaluate(self.SELECTION)
        if self.start == self.end:
            self.start -= 1
        self.lab.devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "commands": ["deleteBackward"]})
        self.replace("")

    def type_and_undo(self):
        """How much one undo takes back depends on the clock, but it gives a text that there has been."""
        self.type()
        self.editor.type("q")  # which is nowhere else, so the undo must show
        self.replace("q")
        self.editor.press("ControlOrMeta+z")
        text = "jupyterapp.shell.currentWidget.model.cells.get(1).sharedModel.getSource()"
        self.lab.page.wait_for_function(f"typed => {text} !== typed", arg=self.text)
        self.text = source(self.lab, 1)
        assert self.text in self.history


@pytest.mark.parametrize("seed", SEEDS)
def test_random_editing_over_hints_leaves_exactly_what_was_typed(notebook, seed):
    typist = Typist(notebook, seed)
    actions = [typist.type, typist.type, typist.type_and_undo, typist.compose]
    actions += [typist.cut, typist.paste, typist.delete, typist.delete_natively]
    typist.chance.shuffle(actions)
    for count, action in enumerate(actions):
        if count % 3 == 0 or typist.text.count("\n") < 4 or not typist.text.startswith("%%hndl -i B,T,4\n"):
            typist.begin()
        typist.select()
        before = (typist.text, typist.start, typist.end)
        with notebook.throttled(6):
            action()
        assert source(notebook, 1) == typist.text, (action.__name__, before)


KEYS_AND_TEXT = [
    ("max\t2)\n", "max_pool(2)\n"),
    ("rel\t\n", "relu()\n"),
    ("max\t(2)\n", "max_pool(2)\n"),
    ("max\t(2, 3))\n", "max_pool((2, 3))\n"),
    ("gel\t; sil\t  # two\n", "gelu(); silu()  # two\n"),
    ("con\t16, 3, pad\t1\n", "conv(16, 3, padding=1)\n"),
    ("con\t8, (3, 1), str\t=2)\n", "conv(8, (3, 1), stride=2)\n"),
    ('con\t8, pol\t"d\t")\n', 'conv(8, policy="down2")\n'),
    ("conv(8, policy='s\t)\n", "conv(8, policy='same3')\n"),
    ("con\t8, pol\td\t\n", 'conv(8, policy="down2")\n'),
    ("add(x, rel\t))\n", "add(x, relu())\n"),
    ("ad\tx, tan\t\n", "add(x, tanh())\n"),
    ('lin\t4, name="a;b#)")\n', 'linear(4, name="a;b#)")\n'),
    ("con\t8,\n3)", "conv(8,\n3)"),
]


def settle(editor):
    """Wait until every key so far has acted. Keys act in order, so one more that shows is proof."""
    editor.type("$")
    expect(editor.root).to_contain_text("$")
    editor.press("Backspace")


@pytest.mark.parametrize(("closing", "slowdown"), [("off", 3), ("on", 1)])
def test_completion_writes_what_a_fast_typist_means(notebook, closing, slowdown):
    if closing == "on":
        notebook.command("notebook:toggle-autoclosing-brackets", force=True)
    option = "jupyterapp.shell.currentWidget.content.widgets[1].editor.getOption('autoClosingBrackets')"
    notebook.page.wait_for_function(f"wanted => {option} === wanted", arg=closing == "on")
    try:
        editor = put(notebook, 1, f"{IMAGE}\n")
        editor.go_to_end(2)
        with notebook.throttled(slowdown):
            for keys, _ in KEYS_AND_TEXT:
                for key in keys:
                    editor.page.keyboard.press({"\t": "Tab", "\n": "Enter"}.get(key, key), delay=KEY_MS)
                settle(editor)
        assert source(notebook, 1) == f"{IMAGE}\n" + "".join(text for _, text in KEYS_AND_TEXT)
    finally:
        notebook.command("notebook:toggle-autoclosing-brackets", force=False)


@pytest.mark.parametrize(
    ("text", "keys", "wanted"),
    [
        ("|_pool(2)", ["a", "v", "g", "Tab"], "avg_pool(|2)"),
        ("conv(8, 3, |=2)", ["s", "t", "Tab"], "conv(8, 3, stride=|2)"),
        ('conv(8, policy="|same3")', ["d", "Tab"], 'conv(8, policy="down2"|)'),
        ('conv(8, policy=|, name="a")', ['"', "d", "Tab"], 'conv(8, policy="down2"|, name="a")'),
        ("|", ["r", "e", "l", "Tab", "Backspace"], "relu|"),
    ],
)
def test_completion_in_text_that_is_there_already(notebook, text, keys, wanted):
    editor = put(notebook, 1, f"{IMAGE}\n{text.replace('|', '')}")
    editor.go_to_end(2)
    editor.press(*["ArrowLeft"] * len(text.partition("|")[2]), *keys)
    editor.type("|")
    expect(editor.root).to_contain_text("|")
    assert source(notebook, 1) == f"{IMAGE}\n{wanted}"


def test_a_dash_opens_the_flags_and_a_flag_its_values(slow):
    editor = put(slow, 1, f"{IMAGE} --seed 1\nrelu()")
    editor.go_to_end(1)
    editor.type(" -", KEY_MS)
    expect(editor.visible_entries).to_contain_text(["-o", "--dtype", "--quiet"])
    editor.type("-dt", KEY_MS)
    editor.press("Tab")
    expect(editor.visible_entries).to_contain_text(["bfloat16"])
    editor.type(" bf", KEY_MS)
    editor.press("Tab")
    settle(editor)
    assert source(slow, 1) == f"{IMAGE} --seed 1 --dtype bfloat16\nrelu()"


COVERED_SHAPES = """card => {
    const over = card.getBoundingClientRect();
    const inView = over.top >= 0 && over.bottom <= innerHeight && over.right <= innerWidth;
    const covered = [...document.querySelectorAll(".hndl-note-text")].filter(shape => {
        const box = shape.getBoundingClientRect();
        return box.left < over.right && over.left < box.right && box.top < over.bottom && over.top < box.bottom;
    });
    return {inView, covered: covered.length};
}"""


@pytest.mark.parametrize(("lines", "edited"), [(5, 2), (90, 2), (90, 45), (90, 91)])
def test_the_signature_covers_no_shape(notebook, lines, edited):
    editor = put(notebook, 1, IMAGE + "\nconv(8, 1)" * lines)
    editor.go_to_end(1)
    move = "line => jupyterapp.shell.currentWidget.content.widgets[1].editor.setCursorPosition({line, column: 6})"
    notebook.page.evaluate(move, edited - 1)
    editor.type("0")
    card = notebook.page.locator(".hndl-signature")
    expect(editor.shapes.filter(has_text="[B, 80,")).to_have_count(1)
    expect(card).to_be_in_viewport()
    assert card.evaluate(COVERED_SHAPES) == {"inView": True, "covered": 0}
    editor.press("Escape")


def test_shapes_come_back_when_the_page_is_reloaded_during_a_cell(notebook):
    put(notebook, 1, "%%hndl -i B,4\nlinear(6)")
    start(notebook, 2, LONG_CELL)
    expect(notebook.cell(2).locator(".jp-OutputArea")).to_contain_text("started")
    notebook.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    assert [error for error in notebook.errors if "jupyterlab-hndl" in error or "CodeMirror" in error] == []
    try:
        notebook.page.goto(notebook.address.replace("?", "lab/tree/Untitled.ipynb?reset&"))
        expect(Editor(notebook.cell(1)).shapes).to_have_text(["[B, 6]"])
    finally:
        (notebook.folder / "stop").touch()
