"""An editor in the browser, as its user sees and types in it."""

import os

from playwright.sync_api import expect

expect.set_options(timeout=float(os.environ.get("HNDL_BROWSER_WAIT", 60)) * 1000)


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
