/** The launcher's item: a new notebook that already shows a network's shapes. */

import { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { ILauncher } from "@jupyterlab/launcher";
import { INotebookTracker, NotebookActions, NotebookPanel } from "@jupyterlab/notebook";

import { icon } from "./icon";

const COMMAND = "hndl:new-notebook";

const CELLS = [
  "%load_ext hndl",
  `%%hndl model -i B,1,28,28 -o B,10
# Change a number and watch the shapes. Tab completes; Shift+Enter builds the model.
for width in (16, 32):
    conv(width, 3, padding=1)
    relu()
    max_pool(2)
flatten()
linear()`,
  "import torch\n\nmodel(torch.randn(8, 1, 28, 28, device=model.device)).shape",
];

export const launcher: JupyterFrontEndPlugin<void> = {
  id: "jupyterlab-hndl:launcher",
  description: "Opens a starter notebook.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ILauncher, ICommandPalette],
  activate(app, _: INotebookTracker, items: ILauncher | null, palette: ICommandPalette | null) {
    app.commands.addCommand(COMMAND, {
      label: ({ isPalette }) => (isPalette ? "New HNDL Notebook" : "HNDL network"),
      caption: "Sketch a neural network in a new notebook",
      icon: ({ isPalette }) => (isPalette ? undefined : icon),
      async execute({ cwd }) {
        await app.serviceManager.kernelspecs.ready;
        const kernelName = app.serviceManager.kernelspecs.specs?.default;
        const panel: NotebookPanel = await app.commands.execute("notebook:create-new", { cwd, kernelName });
        await panel.context.ready;
        const shared = panel.model!.sharedModel;
        const blank = shared.cells.length;
        shared.insertCells(
          0,
          CELLS.map((source) => ({ cell_type: "code", source, metadata: { trusted: true } })),
        );
        shared.deleteCellRange(CELLS.length, CELLS.length + blank);
        void start(panel);
        return panel;
      },
    });
    const kernelIconUrl = `data:image/svg+xml,${encodeURIComponent(icon.svgstr)}`;
    items?.add({ command: COMMAND, category: "Notebook", rank: 5, kernelIconUrl });
    palette?.addItem({ command: COMMAND, category: "Notebook Operations", args: { isPalette: true } });
  },
};

async function start({ content, sessionContext }: NotebookPanel): Promise<void> {
  content.activeCellIndex = 1;
  await sessionContext.ready;
  await NotebookActions.runCells(content, [content.widgets[0]], sessionContext);
}
