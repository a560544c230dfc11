/** Shows the viewer as an output in JupyterLab and Notebook 7. */

import type { IRenderMime } from "@jupyterlab/rendermime-interfaces";
import { Widget } from "@lumino/widgets";
import { ASK_MEMORY, type MemoryExchange } from "../events";
import { isForHost, MIME_TYPE, Viewer, type MemoryAnswer, type MemoryQuestion } from "../viewer";
import { keepOneCopy } from "./gallery";
import { graphvizLayout } from "./graphviz";

class NetworkOutput extends Widget implements IRenderMime.IRenderer {
  private readonly viewer = new Viewer(this.node, {
    documentPath: () => documentPath(this),
    leave: () => this.node.closest<HTMLElement>(".jp-Cell")?.focus(),
    layOut: graphvizLayout,
    askMemory: (question) => askMemory(this.node, question),
  });

  renderModel({ data }: IRenderMime.IMimeModel): Promise<void> {
    return this.viewer.show(data);
  }

  override dispose(): void {
    this.viewer.dispose();
    super.dispose();
  }
}

async function askMemory(node: HTMLElement, question: MemoryQuestion): Promise<MemoryAnswer> {
  const detail: MemoryExchange = { question };
  node.dispatchEvent(new CustomEvent(ASK_MEMORY, { bubbles: true, detail }));
  return detail.answer ?? { problem: "An estimate needs a kernel. Start one, and run the cell again." };
}

/** The path of the notebook or file that shows a widget, if there is one. */
function documentPath(widget: Widget | null): string {
  for (; widget; widget = widget.parent) {
    const path = Object(widget).context?.path;
    if (typeof path === "string") return path;
  }
  return "";
}

/**
 * One-key shortcuts cut, delete and convert cells. Notebook 7 takes them before they reach their target, so the
 * attribute that turns shortcuts off is set earlier still. It must be on the focused element itself.
 */
function keepShortcutsOut(event: KeyboardEvent): void {
  const { target } = event;
  if (target instanceof Element && target.closest(".hndl-explorer, .hndl-memory")) {
    target.toggleAttribute("data-lm-suppress-shortcuts", !isForHost(event));
  }
}

window.addEventListener("keydown", keepShortcutsOut, true);
keepOneCopy();

const extension: IRenderMime.IExtension = {
  id: "jupyterlab-hndl:output",
  description: "Shows a network as a table and a diagram to explore.",
  rendererFactory: { safe: true, mimeTypes: [MIME_TYPE], createRenderer: () => new NetworkOutput() },
  rank: 0,
  dataType: "json",
};

export default extension;
