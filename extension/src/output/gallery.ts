/**
 * `%hndl gallery NAME` among other code asks for a new cell each time it runs, because a kernel cannot see the notebook.
 * The new cell is taken out again if an earlier run's is still there, edited or not.
 */

import { NotebookActions } from "@jupyterlab/notebook";

export function keepOneCopy(): void {
  NotebookActions.executed.connect((_, { notebook, cell, success }) => {
    const shared = notebook.model?.sharedModel;
    const ran = cell.model?.sharedModel;
    if (!success || !shared || !ran || !("outputs" in ran)) return;
    // hndl/notebook/gallery.py notes the cell that it asked for, and the line by which that can be known.
    const notes = ran.outputs.map(({ metadata }) => Object(metadata).hndl_gallery);
    const { source, title } = Object(notes.filter(Boolean).pop());
    if (typeof title !== "string") return;
    const next = shared.cells.indexOf(ran) + 1;
    const [inserted, ...later] = shared.cells.slice(next).map((other) => other.getSource());
    if (next > 0 && inserted === source && later.some((text) => text.split("\n").includes(title))) {
      shared.deleteCell(next);
    }
  });
}
