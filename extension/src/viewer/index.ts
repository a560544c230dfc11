/**
 * Shows a saved network as a table and a diagram to explore, in any web page. It needs no kernel, imports nothing of
 * JupyterLab, and trusts nothing that it reads.
 */

// The static output's own sheet, so that the two look alike. style/output.css adds the controls.
import "../../../hndl/render/style.css";
import { html } from "./dom";
import { Explorer } from "./explorer";
import { MIME_TYPE, readNetwork, VERSION } from "./format";
import { drawHeader } from "./header";
import type { LayoutEngine } from "./layout";
import { savedMarkup } from "./markup";
import { MemoryControl, type AskMemory } from "./memory";
import { fileName } from "./naming";
import { savedHeader } from "./upgrade";

export { MIME_TYPE } from "./format";
export { isForHost } from "./keyboard";
export type { MemoryAnswer, MemoryQuestion } from "./memory";

/** What the viewer needs of the program that shows it. */
export interface Host {
  /** The path of the document around the viewer, or nothing. Downloads may be named after it. */
  documentPath(): string;
  /** Take the keyboard's focus back, after an Escape that had nothing left to clear. */
  leave(): void;
  /** Places the parts of the diagram. `layeredLayout`, in layered/, suits any page. */
  layOut: LayoutEngine;
  /** Ask a kernel for a memory estimate. Without this, the header offers none. */
  askMemory?: AskMemory;
}

/** An output's data, by MIME type. */
export type Bundle = Readonly<Record<string, unknown>>;

interface Page {
  root: HTMLElement;
  explorer: Explorer | null;
}

export class Viewer {
  private explorer: Explorer | null = null;
  /** The page that should show next. Any earlier one that is still being drawn is dropped. */
  private latest: Page | null = null;

  constructor(
    private readonly container: HTMLElement,
    private readonly host: Host,
  ) {
    container.classList.add("hndl-output");
  }

  /** A second call keeps the reader's search, order, zoom and selection. */
  async show(bundle: Bundle): Promise<void> {
    const page = this.compose(bundle);
    const { root, explorer } = page;
    const earlier = this.explorer;
    this.latest = page;
    // What shows already stays until its successor is drawn, so that a live preview does not flicker.
    if (earlier) await explorer?.ready;
    if (this.latest !== page) return explorer?.dispose();

    earlier?.dispose();
    this.explorer = explorer;
    this.container.replaceChildren(root);
    if (earlier) explorer?.resume(earlier);
    await explorer?.ready;
  }

  dispose(): void {
    this.latest = null;
    this.explorer?.dispose();
  }

  /** The explorer, or else the saved HTML with a note that says why. */
  private compose(bundle: Bundle): Page {
    const saved = savedMarkup(bundle);
    const { version, network, name } = Object(bundle[MIME_TYPE]);
    if (typeof version === "number" && version > VERSION) {
      return staticPage(saved, "was saved by a newer HNDL. Upgrade, or run the cell again, to explore it");
    }
    if (version === VERSION && network === undefined) {
      const hasOnlyMessages = !saved.querySelector(".hndl-body");
      if (hasOnlyMessages) return { root: saved, explorer: null };
      return staticPage(saved, "is too large to explore. Print the plan to list every node");
    }
    try {
      if (version === VERSION) return this.explorablePage(network, name, saved);
    } catch (error) {
      console.warn("HNDL could not read a saved network:", error);
    }
    return staticPage(saved, "is damaged. Run the cell again to explore it");
  }

  private explorablePage(stored: unknown, variable: unknown, saved: HTMLElement): Page {
    const network = readNetwork(stored);
    const { askMemory } = this.host;
    const canRun = !network.header?.messages.some(({ isError }) => isError);
    const memory = askMemory && canRun ? new MemoryControl(String(stored), askMemory) : null;
    const header = network.header ? drawHeader(network.header, network, memory) : savedHeader(saved);
    const explorer = new Explorer(network, {
      fileName: () => fileName(header.name || variable, this.host.documentPath()),
      leave: () => this.host.leave(),
      layOut: this.host.layOut,
      savedDiagram: saved.querySelector<SVGSVGElement>(".hndl-inline > svg"),
    });
    const root = html("div", "", { class: "hndl" }, ...header.parts, explorer.node);
    return { root, explorer };
  }
}

function staticPage(saved: HTMLElement, why: string): Page {
  saved.append(html("p", "legend fallback", {}, `This output ${why}.`));
  return { root: saved, explorer: null };
}
