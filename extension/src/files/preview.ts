/** The table and diagram beside a file. */

import { IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { Panel } from "@lumino/widgets";

import { Host } from "../editor/host";

export class Preview extends Panel {
  private wanted: string | null = null;
  private drawing = false;
  private renderer: IRenderMime.IRenderer | null = null;

  constructor(
    private readonly ask: Host["ask"],
    private readonly rendermime: IRenderMimeRegistry,
  ) {
    super();
    this.addClass("hndl-preview");
    this.node.setAttribute("role", "region");
    this.node.setAttribute("aria-label", "Preview of the network");
  }

  /** Mark what is shown as out of date. */
  outdate(): void {
    this.addClass("hndl-outdated");
  }

  async draw(text: string): Promise<void> {
    this.wanted = text;
    if (this.drawing) {
      return;
    }
    this.drawing = true;
    try {
      while (this.wanted !== null && !this.isDisposed) {
        const before: string = this.wanted;
        this.wanted = null;
        const reply = await this.ask({ kind: "preview", before, patient: true }).catch(() => null);
        if (reply?.bundle && this.wanted === null && !this.isDisposed) {
          await this.render(reply.bundle);
        }
      }
    } finally {
      this.drawing = false;
    }
  }

  /** One renderer draws every state, and so can keep the reader's search, zoom and selection. */
  private async render(data: Record<string, any>): Promise<void> {
    if (!this.renderer) {
      this.renderer = this.rendermime.createRenderer(this.rendermime.preferredMimeType(data, "any")!);
      this.addWidget(this.renderer);
    }
    const { scrollTop } = this.node;
    await this.renderer.renderModel(this.rendermime.createModel({ data, trusted: false }));
    this.node.scrollTop = scrollTop;
    this.removeClass("hndl-outdated");
  }
}
