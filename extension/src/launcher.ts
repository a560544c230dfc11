/** The launcher's items: a new notebook and a new file, each of which already shows a network's shapes. */

import { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { ILauncher } from "@jupyterlab/launcher";
import { INotebookTracker, NotebookActions, NotebookPanel } from "@jupyterlab/notebook";

import { Document } from "./files/open-file";
import { icon } from "./icon";
import { holdRequests } from "./notebooks";

const NEW_NOTEBOOK = "hndl:new-notebook";
const NEW_FILE = "hndl:new-file";

const SHAPES = "-i B,1,28,28 -o B,10";
const LAYERS = `for width in (16, 32):
    conv(width, 3, padding=1)
    relu()
    max_pool(2)
flatten()
linear()`;
const FIRST_CELL = "%load_ext hndl";
const LATER_CELLS = [
  `%%hndl model ${SHAPES}
# Change a number and watch the shapes. Tab completes; Shift+Enter builds the model.
${LAYERS}`,
  "import torch\n\nmodel(torch.randn(8, 1, 28, 28, device=model.device)).shape",
];
const FILE = `# hndl: ${SHAPES}
# Change a number and watch the shapes. Tab completes.
${LAYERS}
`;

async function newNotebook(app: JupyterFrontEnd, cwd: string | undefined): Promise<NotebookPanel> {
  await app.serviceManager.kernelspecs.ready;
  const kernelName = app.serviceManager.kernelspecs.specs?.default;
  const panel: NotebookPanel = await app.commands.execute("notebook:create-new", { cwd, kernelName });
  await panel.context.ready;
  // The blank cell is filled, not replaced: parts of JupyterLab are still setting it up, and fail if it is gone.
  const shared = panel.model!.sharedModel;
  shared.getCell(0).setSource(FIRST_CELL);
  holdRequests(panel, runFirstCell(panel));
  shared.insertCells(
    1,
    LATER_CELLS.map((source) => ({ cell_type: "code", source, metadata: { trusted: true } })),
  );
  shared.clearUndoHistory();
  panel.content.activeCellIndex = 1;
  return panel;
}

async function runFirstCell({ content, sessionContext }: NotebookPanel): Promise<void> {
  await sessionContext.ready;
  await NotebookActions.runCells(content, [content.widgets[0]], sessionContext);
}

async function newFile(app: JupyterFrontEnd, cwd: string | undefined): Promise<Document> {
  // JupyterLab's own command picks the name, and the file browser's folder if none is given.
  const widget: Document = await app.commands.execute("fileeditor:create-new", { cwd, fileExt: "hndl" });
  await widget.context.ready;
  widget.context.model.fromString(FILE);
  widget.context.model.sharedModel.clearUndoHistory();
  await widget.context.save();
  return widget;
}

export const launcher: JupyterFrontEndPlugin<void> = {
  id: "jupyterlab-hndl:launcher",
  description: "Opens a starter notebook or file.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ILauncher, ICommandPalette],
  activate(app, _: INotebookTracker, items: ILauncher | null, palette: ICommandPalette | null) {
    app.commands.addCommand(NEW_NOTEBOOK, {
      label: ({ isPalette }) => (isPalette ? "New HNDL Notebook" : "HNDL network"),
      caption: "Sketch a neural network in a new notebook",
      icon: ({ isPalette }) => (isPalette ? undefined : icon),
      execute: ({ cwd }) => newNotebook(app, cwd as string | undefined),
    });
    app.commands.addCommand(NEW_FILE, {
      label: ({ isPalette }) => (isPalette ? "New HNDL File" : "HNDL File"),
      caption: "Sketch a neural network in a new .hndl file",
      icon: ({ isPalette }) => (isPalette ? undefined : icon),
      execute: ({ cwd }) => newFile(app, cwd as string | undefined),
    });
    const kernelIconUrl = `data:image/svg+xml,${encodeURIComponent(icon.svgstr)}`;
    items?.add({ command: NEW_NOTEBOOK, category: "Notebook", rank: 5, kernelIconUrl });
    items?.add({ command: NEW_FILE, category: "Other", rank: 4 });
    palette?.addItem({ command: NEW_NOTEBOOK, category: "Notebook Operations", args: { isPalette: true } });
    palette?.addItem({ command: NEW_FILE, category: "Text Editor", args: { isPalette: true } });
  },
};
