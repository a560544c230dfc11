"""An editor in the browser, as its user sees and types in it."""

import os

from playwright.sync_api import expect

expect.set_options(timeout=float(os.environ.get("HNDL_BROWSER_WAIT", 60)) * 1000)


def put(lab, index, text):
    lab.page.evaluate(
        "([index, text]) => jupyterapp.shell.currentWidget.model.cells.get(index).sharedModel.setSource(text)",
        [index, text],
    )
    return Editor(lab.cell(index))


def start(lab, index, text):
    """Run a cell without waiting for it."""
    put(lab, index, text)
    lab.page.evaluate("index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index)
    lab.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")


def source(lab, index):
    """The text that would be saved."""
    script = "index => jupyterapp.shell.currentWidget.model.cells.get(index).sharedModel.getSource()"
    return lab.page.evaluate(script, index)


class Editor:
    def __init__(self, container):
        self.page, self.root = container.page, container.locator(".cm-editor").first
        self.underlines = self.root.locator(".cm-lintRange, .cm-lintPoint")
        self.shapes = self.root.locator(".hndl-note-text")
        self.entries = self.page.locator(".hndl-completions .cm-completionLabel")

    def line(self, number):
        return self.root.locator(".cm-line").nth(number - 1)

    def note(self, number):
        return self.line(number).locator(".hndl-note")

    @property
    def text(self):
        return self.root.evaluate(
            """root => [...root.querySelectorAll(".cm-line")].map(line => {
                const copy = line.cloneNode(true);
                copy.querySelectorAll(".hndl-note").forEach(note => note.remove());
                return copy.textContent;
            }).join("\\n")"""
        )

    @property
    def visible_entries(self):
        return self.entries.filter(visible=True)

    def go_to_end(self, number):
        self.line(number).click(position={"x": 5, "y": 5})
        self.page.keyboard.press("End")

    def type(self, text, delay=0):
        self.page.keyboard.type(text, delay=delay)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def hover(self, locator):
        box = locator.bounding_box()
        self.page.mouse.move(box["x"] + 2, box["y"] + box["height"] / 2)
        self.page.mouse.move(box["x"] + 6, box["y"] + box["height"] / 2)
