/** Connects each `%%hndl` cell to its notebook's kernel and to its own output. */

import { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { CodeEditor } from "@jupyterlab/codeeditor";
import { EditorExtensionRegistry, IEditorExtensionRegistry } from "@jupyterlab/codemirror";
import { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";
import { Signal } from "@lumino/signaling";

import { Connection, NotLoaded, Unavailable } from "./editor/connection";
import { cellFeatures } from "./editor/features";
import { Host } from "./editor/host";
import { pointAt } from "./editor/pointer";
import { ASK_MEMORY, INSERT_CELL, POINT_AT_LINE, type MemoryExchange } from "./events";
import { announceViewer } from "./output/announce";

const preparations = new WeakMap<NotebookPanel, Promise<unknown>>();

/** Make a notebook's editors wait until `preparation` has loaded `hndl`, so that they do not tell the user to. */
export function holdRequests(panel: NotebookPanel, preparation: Promise<unknown>): void {
  preparations.set(panel, Promise.allSettled([preparation]));
}

class Notebooks {
  private readonly changed = new Signal<this, NotebookPanel>(this);

  constructor(private readonly tracker: INotebookTracker) {
    tracker.forEach((panel) => this.adopt(panel));
    tracker.widgetAdded.connect((_, panel) => this.adopt(panel));
  }

  hostFor(model: CodeEditor.IModel): Host {
    const holds = (panel: NotebookPanel) => panel.content.widgets.some((cell) => cell.model === model);
    return {
      ask: async (request, onStart) => {
        const panel = this.tracker.find(holds);
        if (panel) {
          await Promise.all([panel.sessionContext.ready, preparations.get(panel)]);
        }
        const kernel = panel?.sessionContext.session?.kernel;
        if (!kernel || kernel.status === "dead") {
          throw new Unavailable(panel ? "shapes appear here when a kernel is running" : "");
        }
        return Connection.of(kernel).ask(request, onStart);
      },
      waitsForCell: (patient) => {
        const kernel = this.tracker.find(holds)?.sessionContext.session?.kernel;
        return !!kernel && Connection.of(kernel).waitsForCell(patient);
      },
      watch: (listener) => {
        const slot = (_: this, panel: NotebookPanel) => holds(panel) && listener();
        this.changed.connect(slot, listener);
        return () => this.changed.disconnect(slot, listener);
      },
    };
  }

  private adopt(panel: NotebookPanel): void {
    const announce = () => this.changed.emit(panel);
    const follow = () => {
      const kernel = panel.sessionContext.session?.kernel;
      if (kernel) {
        announceViewer(kernel);
        Connection.of(kernel).changed.connect(announce, panel);
      }
      announce();
    };
    panel.sessionContext.kernelChanged.connect(follow, panel);
    follow();

    const cellOf = ({ target }: Event) => panel.content.widgets.find((cell) => cell.node.contains(target as Node));
    panel.node.addEventListener(POINT_AT_LINE, (event) => {
      const cell = cellOf(event);
      if (cell) {
        pointAt(cell.node, event);
      }
    });
    panel.node.addEventListener(INSERT_CELL, (event) => {
      const cell = cellOf(event);
      const source = (event as CustomEvent).detail;
      if (cell && typeof source === "string" && panel.model && !panel.model.readOnly) {
        const index = panel.content.widgets.indexOf(cell) + 1;
        panel.model.sharedModel.insertCell(index, { cell_type: "code", source, metadata: { trusted: true } });
        panel.content.activeCellIndex = index;
        void panel.content.scrollToItem(index).catch(() => undefined);
        event.preventDefault();
      }
    });
    panel.node.dataset.hndlInsertsCells = "";
    panel.node.addEventListener(ASK_MEMORY, (event) => answerMemory(panel, (event as CustomEvent).detail));
  }
}

function answerMemory(panel: NotebookPanel, exchange: MemoryExchange): void {
  const kernel = panel.sessionContext.session?.kernel;
  if (!kernel || kernel.status === "dead") {
    return;
  }
  const request = { kind: "memory" as const, before: "", patient: true, ...exchange.question };
  exchange.answer = Connection.of(kernel)
    .ask(request)
    .catch((error) => ({
      problem:
        error instanceof NotLoaded
          ? "An estimate needs HNDL in the kernel. Run %load_ext hndl, and then this cell."
          : `No estimate: ${String(error?.message).replace("no shapes: ", "")}.`,
    }));
}

export const notebooks: JupyterFrontEndPlugin<void> = {
  id: "jupyterlab-hndl:notebooks",
  description: "Shapes, diagnostics and completion in %%hndl cells.",
  autoStart: true,
  requires: [IEditorExtensionRegistry, INotebookTracker],
  activate(_, registry: IEditorExtensionRegistry, tracker: INotebookTracker) {
    const all = new Notebooks(tracker);
    registry.addExtension({
      name: "jupyterlab-hndl:cells",
      factory: ({ model }) =>
        "type" in model && model.type === "code"
          ? EditorExtensionRegistry.createImmutableExtension(cellFeatures(all.hostFor(model)))
          : null,
    });
  },
};
