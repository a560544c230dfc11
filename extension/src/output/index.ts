/** Shows a saved network as a table and a diagram to explore. It needs no kernel, and trusts nothing that it reads. */

import type { IRenderMime } from "@jupyterlab/rendermime-interfaces";
import { Widget } from "@lumino/widgets";
// The static output's own sheet, so that the two look alike. style/output.css adds the controls.
import "../../../hndl/render/style.css";
import { html } from "./dom";
import { Explorer } from "./explorer";
import { MIME_TYPE, readNetwork, VERSION } from "./format";
import { keepOneCopy } from "./gallery";
import { savedMarkup } from "./markup";
import { fileName } from "./naming";

class NetworkOutput extends Widget implements IRenderMime.IRenderer {
  private explorer: Explorer | null = null;
  private renders = 0;

  constructor() {
    super();
    this.addClass("hndl-output");
  }

  /** The header and the diagnostics are the saved HTML's. Its table and diagram give way to the explorer. */
  async renderModel({ data }: IRenderMime.IMimeModel): Promise<void> {
    const render = ++this.renders;
    const root = savedMarkup(data);
    const explorer = explore(data[MIME_TYPE], root, this);
    const earlier = this.explorer;
    // What shows already stays until its successor is drawn, so that a live preview does not flicker.
    if (earlier) await explorer?.ready;
    if (render !== this.renders || this.isDisposed) return explorer?.dispose();
    earlier?.dispose();
    this.explorer = explorer;
    this.node.replaceChildren(root);
    if (earlier) explorer?.resume(earlier);
    await explorer?.ready;
  }

  override dispose(): void {
    this.explorer?.dispose();
    super.dispose();
  }
}

/** Put an explorer into the markup, or else a note that says why it stays as it is. */
function explore(stored: unknown, root: HTMLElement, output: Widget): Explorer | null {
  const { version, network, name } = Object(stored);
  const body = root.querySelector(".hndl-body");
  let why = "is damaged. Run the cell again to explore it";
  if (typeof version === "number" && version > VERSION) {
    why = "was saved by a newer HNDL. Upgrade, or run the cell again, to explore it";
  } else if (version === VERSION && network === undefined) {
    if (!body) return null; // diagnostics alone
    why = "is too large to explore. Print the plan to list every node";
  } else if (version === VERSION) {
    try {
      const modelName = root.querySelector(".hndl-name")?.textContent ?? name;
      const explorer = new Explorer(
        readNetwork(network),
        () => fileName(modelName, output),
        root.querySelector<SVGSVGElement>(".hndl-inline > svg"),
      );
      body?.remove();
      root.append(explorer.node);
      return explorer;
    } catch (error) {
      console.warn("HNDL could not read a saved network:", error);
    }
  }
  root.append(html("p", "legend fallback", {}, `This output ${why}.`));
  return null;
}

keepOneCopy();

const extension: IRenderMime.IExtension = {
  id: "jupyterlab-hndl:output",
  description: "Shows a network as a table and a diagram to explore.",
  rendererFactory: { safe: true, mimeTypes: [MIME_TYPE], createRenderer: () => new NetworkOutput() },
  rank: 0,
  dataType: "json",
};

export default extension;
