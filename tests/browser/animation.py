"""Record the README's animation and the editor's pictures in real JupyterLab: `python tests/browser/animation.py`."""

import io
import tempfile
from pathlib import Path

from editing import Editor, expect
from lab import THEMES, jupyterlab
from PIL import Image

IMAGES = Path(__file__).parents[2] / "docs" / "images"
HEAD = "%%hndl model -i B,3,32,32 -o B,10"
LINES = ["conv(32, 3, padding=1)", "relu(); max_pool(2)", 'conv(64, policy="down2")', "gelu()", "linear()"]


class Film:
    def __init__(self, lab):
        self.lab, self.editor, self.frames, self.times = lab, Editor(lab.cell(1)), [], []

    def frame(self, milliseconds):
        box = self.editor.root.bounding_box()
        clip = {"x": box["x"] - 8, "y": box["y"] - 8, "width": box["width"] + 16, "height": 235}
        self.frames.append(Image.open(io.BytesIO(self.lab.page.screenshot(clip=clip, caret="initial"))).convert("RGB"))
        self.times.append(milliseconds)

    def record(self):
        editor, page = self.editor, self.lab.page
        editor.go_to_end(1)
        for number, line in enumerate(LINES, 2):
            editor.press("Enter")
            for start in range(0, len(line), 3):
                editor.type(line[start : start + 3])
                self.frame(110)
            expect(editor.underlines.first if line == LINES[-1] else editor.shapes.nth(number - 2)).to_be_visible()
            expect(page.locator(".hndl-stale, .hndl-signature")).to_have_count(0)
            page.wait_for_timeout(300)
            self.frame(900)
        editor.hover(editor.underlines.first)
        fix = page.get_by_role("button", name="add flatten()")
        fix.hover()
        self.frame(2400)
        fix.click()
        expect(editor.shapes.last).to_have_text("[B, 10]")
        page.mouse.move(0, 0)
        self.frame(4000)

    def save(self, path):
        """The last frame comes first, for viewers that do not animate."""
        first, *rest = [self.frames[-1], *self.frames[:-1]]
        first.save(path, save_all=True, append_images=rest, duration=[self.times[-1], *self.times[:-1]], lossless=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder, width=1080, scale=1.5) as lab:
        for theme in THEMES:
            lab.open(f"{theme}.ipynb", ["%load_ext hndl\nimport torch", HEAD])
            lab.page.add_style_tag(content=".jp-cell-toolbar, .jp-Notebook-footer { display: none !important }")
            lab.run(0)
            lab.theme(theme)
            film = Film(lab)
            film.record()
            film.save(IMAGES / f"typing-{theme}.webp")
