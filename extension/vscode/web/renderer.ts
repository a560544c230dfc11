/** Shows the viewer as a notebook's output. */

import type { ActivationFunction, OutputItem } from "vscode-notebook-renderer";
import type { Bundle, Viewer } from "../../src/viewer";
import type { FromPage, ToRenderer } from "../src/messages";
import { createViewer } from "./viewer";

/** VS Code gives a renderer one MIME type of an output. It offers the others through a field that it may withdraw. */
interface WithSiblings extends OutputItem {
  _allOutputItems?: readonly { mime: string; getItem(): Promise<OutputItem | undefined> }[];
}

export const activate: ActivationFunction = (context) => {
  const shown = new Map<string, { viewer: Viewer; container: HTMLElement }>();
  const tell = (message: FromPage) => context.postMessage?.(message);
  let notebookPath = "";
  context.onDidReceiveMessage?.(({ path }: ToRenderer) => (notebookPath = path));
  tell({ kind: "ready" });

  function dispose(id: string): void {
    shown.get(id)?.viewer.dispose();
    shown.delete(id);
  }

  /** An output that is updated in place keeps its viewer, and so the reader's search and folding. */
  function viewerIn(element: HTMLElement, id: string): Viewer {
    const earlier = shown.get(id);
    if (earlier?.container.parentElement === element) return earlier.viewer;
    dispose(id);
    const container = document.createElement("div");
    element.replaceChildren(container);
    const viewer = createViewer(container, { documentPath: () => notebookPath, leave: () => tell({ kind: "leave" }) });
    shown.set(id, { viewer, container });
    return viewer;
  }

  return {
    async renderOutputItem(item, element, signal) {
      const bundle = await bundleOf(item);
      // VS Code holds the output back until this returns, so it does not wait for the diagram.
      if (!signal.aborted) void viewerIn(element, item.id).show(bundle);
    },
    disposeOutputItem(id) {
      for (const one of id === undefined ? [...shown.keys()] : [id]) dispose(one);
    },
  };
};

/** The viewer needs the saved HTML for an output that has only errors, or that is very large or old. */
async function bundleOf(item: WithSiblings): Promise<Bundle> {
  const siblings = item._allOutputItems;
  if (!siblings) {
    // An error of this name makes VS Code show the static HTML instead.
    throw Object.assign(new Error("The output's HTML is out of reach"), { name: "vscode.fallbackToNextRenderer" });
  }
  const bundle: Record<string, unknown> = { [item.mime]: item.json() };
  for (const { mime, getItem } of siblings) {
    if (mime === "text/html" || mime === "text/plain") bundle[mime] = (await getItem())?.text();
  }
  return bundle;
}
