"""From a key to its shape in real JupyterLab, for a cell of 100 lines: `python benchmarks/editor.py`."""

from __future__ import annotations

import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "browser"))

from editing import Editor, expect
from lab import Lab, jupyterlab

BLOCK = "h = relu()\nconv(16, 3, padding=1)\nbatch_norm()\nadd(h, gelu())\n"
CELL = f"%%hndl -i B,3,32,32\nconv(16, 1)\n{BLOCK * 24}flatten()\nlinear(1)"
WORK = {
    "an idle kernel": "",
    "a cell that trains a CNN": """import torch
torch.set_num_threads(1)
net = torch.nn.Sequential(*(torch.nn.Conv2d(16, 16, 3) for _ in range(4)))
while not os.path.exists("stop"): net(torch.randn(8, 16, 32, 32)).sum().backward()""",
    "a cell in a pure Python loop": 'while not os.path.exists("stop"): [n * n for n in range(10_000)]',
}
KEYS = 30
TARGET = 2  # times the kernel's own round trip

TIME_NEXT_KEY = """wanted => { window.taken = new Promise(resolve => {
    let start;
    document.addEventListener("keydown", event => { start = event.timeStamp }, {once: true, capture: true});
    const observer = new MutationObserver(() => {
        if ([...document.querySelectorAll(".hndl-note-text")].at(-1)?.shadowRoot.textContent === wanted) {
            observer.disconnect();
            requestAnimationFrame(() => resolve(performance.now() - start));
        }
    });
    observer.observe(document.querySelector(".hndl-editor"), {subtree: true, childList: true});
}) }"""
ROUND_TRIP = """async () => {
    const start = performance.now();
    await jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestComplete({code: "%", cursor_pos: 1});
    return performance.now() - start;
}"""


def keystrokes(editor: Editor) -> list[float]:
    """Type a digit into the last layer's width and take it out again, timing each key in the browser."""
    editor.go_to_end(100)
    editor.press("ArrowLeft")
    times = []
    for count in range(KEYS):
        editor.page.evaluate(TIME_NEXT_KEY, "[B, 1]" if count % 2 else "[B, 12]")
        editor.press("Backspace" if count % 2 else "2")
        times.append(editor.page.evaluate("window.taken"))
        editor.page.wait_for_timeout(300)
    return times


def measure(lab: Lab) -> bool:
    """Print a row for each kind of work, and say whether all met the target."""
    lab.open("typing.ipynb", ["%load_ext hndl\nimport os", *WORK.values(), CELL])
    lab.run(0)
    editor = Editor(lab.cell(len(WORK) + 1))
    editor.go_to_end(1)
    editor.press("ControlOrMeta+End")
    expect(editor.shapes.last).to_have_text("[B, 1]")
    baseline = statistics.median(lab.page.evaluate(ROUND_TRIP) for _ in range(KEYS))
    print(f"{'baseline: completing a magic, idle':36}{baseline:6.0f} ms")
    passed = True
    for index, name in enumerate(WORK, 1):
        lab.page.evaluate("index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index)
        lab.page.evaluate("() => { window.running = jupyterapp.commands.execute('notebook:run-cell') }")
        times = sorted(keystrokes(editor))
        (lab.folder / "stop").touch()
        lab.page.evaluate("window.running")
        (lab.folder / "stop").unlink()
        median = statistics.median(times)
        high = times[int(0.9 * KEYS) - 1]
        ratio = median / baseline
        verdict = "" if ratio <= TARGET else "  MISSED"
        print(f"{name:36}{median:6.0f} ms {ratio:5.1f}×   nine in ten within {high:.0f} ms{verdict}")
        passed &= ratio <= TARGET
    return passed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder, height=2400) as opened:
        met_target = measure(opened)
    sys.exit(0 if met_target else 1)
