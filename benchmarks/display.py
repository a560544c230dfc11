"""How long a network takes to display in real JupyterLab, and what it adds to the notebook.

Run `python benchmarks/display.py`. It needs Chromium and the extension.
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "browser"))

from lab import jupyterlab

# Each attempt has its own width `w`, so that it finds no measurement or layout of an earlier one in a cache.
NETWORKS = {
    "baseline: 10 nodes": lambda w: f"linear({w}); relu()\n" * 5,
    "100 nodes, all different": lambda w: "".join(f"linear({100 * w + n}, name='fc{n}')\n" for n in range(100)),
    "5,000 in a loop": lambda w: f"for _ in range(2500):\n    linear({w}); relu()",
    "5,000 in 100 blocks": lambda w: "def f(h):\n" + f"    linear({w}); relu()\n" * 25 + "f()\n" * 100,
    "5,000 written out": lambda w: f"linear({w}); relu()\n" * 2500,
    "5,000 with 2,499 long skips": lambda w: f"s = linear({w}); h = relu()\n" + "h = add(s, tanh(h))\n" * 2499,
    "5,000, all different": lambda w: f"for n in range(2500):\n    linear({w} + n); relu()",
}
WIDTHS = (8, 16, 24)

# From the command that runs the cell to the frame after its diagram is drawn.
TIMED_RUN = """async (source) => {
    const notebook = jupyterapp.shell.currentWidget.content;
    const cell = notebook.widgets[(notebook.activeCellIndex = 1)];
    cell.model.outputs.clear();
    cell.model.sharedModel.setSource(source);
    const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
    const cpu = async () => {
        const request = { code: "", silent: true, user_expressions: { t: "sum(__import__('os').times()[:4])" } };
        return Number((await kernel.requestExecute(request).done).content.user_expressions.t.data["text/plain"]);
    };
    let used = await cpu();
    for (let before = -1, waits = 0; used - before > 0.1 && waits < 15; waits++) {  // until the editor has its hints
        await new Promise((resolve) => setTimeout(resolve, 700));
        [before, used] = [used, await cpu()];
    }
    const start = performance.now();
    let arrived;
    kernel.anyMessage.connect((_, { msg }) => {
        if (msg.header.msg_type === "display_data") arrived ??= performance.now();
    });
    await jupyterapp.commands.execute("notebook:run-cell");
    if (!cell.node.querySelector(".hndl-explorer")) throw new Error(`No network: ${cell.outputArea.node.innerText}`);
    while (cell.node.querySelector("[aria-busy]")) await new Promise(requestAnimationFrame);
    if (!cell.node.querySelector(".hndl-viewport .hndl-link")) throw new Error("The layout failed");
    await new Promise(requestAnimationFrame);
    const end = performance.now();
    return [(end - start) / 1000, (await cpu()) - used, (end - arrived) / 1000,
        JSON.stringify(cell.model.outputs.toJSON())];
}"""


def stored_bytes(outputs: list[Any]) -> int:
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()])
    empty = len(nbformat.writes(notebook).encode())
    notebook.cells[0].outputs = nbformat.from_dict(outputs)
    return len(nbformat.writes(notebook).encode()) - empty


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, jupyterlab(folder) as lab:
        lab.open("display.ipynb", ["%load_ext hndl", ""])
        lab.run(0)
        lab.page.evaluate(TIMED_RUN, "%%hndl -i B,4\nlinear(3)")  # loads PyTorch's meta kernels, and Graphviz
        baseline = None
        print(f"{'':30}{'total':>8}{'ratio':>8}{'kernel CPU':>12}{'browser':>10}{'saved':>11}")
        for name, config in NETWORKS.items():
            runs = [lab.page.evaluate(TIMED_RUN, f"%%hndl -i B,4\n{config(width)}") for width in WIDTHS]
            total, cpu, browser = (min(run[part] for run in runs) for part in range(3))
            baseline, size = baseline or total, stored_bytes(json.loads(runs[0][3]))
            times = f"{total:6.2f} s{total / baseline:7.1f}×{cpu:10.2f} s{browser:8.2f} s"
            print(f"{name:30}{times}{size / 1000:8.0f} KB", flush=True)


if __name__ == "__main__":
    main()
