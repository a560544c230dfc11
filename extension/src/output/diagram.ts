/** The diagram's pane: it lays the outline out, and marks boxes. */

import { button, html, icon } from "./dom";
import { draw } from "./drawing";
import type { Network } from "./format";
import { Graph } from "./graph";
import { layOut, TooSlow } from "./layout";
import type { Outline } from "./outline";
import { SMALLEST_LEGIBLE, Viewport } from "./viewport";

export const ZOOM_STEP = 1.25;
/** The most of an output's width that the diagram takes beside the table, as in diagram.css. */
const LARGEST_SHARE = 0.38;
const NARROWEST_FOR_BOTH = 680;

export class Diagram {
  readonly viewport = new Viewport();
  readonly node: HTMLElement;
  drawing: SVGSVGElement | null = null;
  private width = 0;
  private graph: Graph | null = null;
  private latest: Graph | null = null;
  private readonly notice = html("p", "notice", { role: "status" });

  /** `saved` is the diagram of the static output, which stands in if the browser cannot lay one out. */
  constructor(
    private readonly network: Network,
    private readonly outline: Outline,
    private readonly saved: SVGSVGElement | null,
  ) {
    const { viewport } = this;
    const zoom = html(
      "div",
      "zoom",
      {},
      button("Zoom in", () => viewport.zoom(ZOOM_STEP), icon("plus")),
      button("Zoom out", () => viewport.zoom(1 / ZOOM_STEP), icon("minus")),
      button("Fit the diagram", () => viewport.fit(), icon("fit")),
    );
    viewport.node.tabIndex = 0;
    viewport.node.setAttribute("role", "application");
    viewport.node.setAttribute("aria-label", "Diagram");
    this.node = html("div", "diagram", {}, viewport.node, zoom, this.notice);
    if (saved) this.reserve(saved, true);
  }

  dispose(): void {
    this.latest = null;
    this.viewport.dispose();
  }

  /** Draw the outline as it is folded now. The box or frame of `anchor` keeps its place. */
  async update(anchor?: string): Promise<void> {
    const graph = (this.latest = new Graph(this.network, this.outline));
    const wanted = () => this.latest === graph;
    this.node.setAttribute("aria-busy", "true");
    try {
      const layout = await layOut(graph.dot, wanted);
      if (!layout || !wanted()) return;
      this.graph = graph;
      this.notice.textContent = "";
      this.show(draw(graph, layout), anchor);
    } catch (error) {
      if (!wanted()) return;
      if (!this.drawing && this.saved) this.show(this.saved);
      const kept = this.drawing ? ", so this is the earlier one" : "";
      this.notice.textContent =
        error instanceof TooSlow
          ? `The diagram took too long to lay out${kept}. Fold a part of it.`
          : `This browser could not lay the diagram out${kept}.`;
      if (!(error instanceof TooSlow)) console.warn("HNDL could not lay out a diagram:", error);
    }
    this.node.removeAttribute("aria-busy");
  }

  /** Whether its whole width can be read beside the table, in an output this wide. */
  fitsBesideTable(room: number): boolean {
    return room >= NARROWEST_FOR_BOTH && SMALLEST_LEGIBLE * this.width <= LARGEST_SHARE * room;
  }

  /** The key of what stands for a row: its own box or frame, or that of its twin, or the closed box around it. */
  standIn(key: string): string {
    if (!this.graph || this.graph.boxes.has(key) || this.graph.frames.has(key)) return key;
    const first = Number(/^s?(\d+)/.exec(key)?.[1]);
    const gap = key.endsWith("_x") && this.outline.entries().find((entry) => entry.key === key);
    return (gap && gap.parent?.key) || (this.graph.drawnAs[first] ?? key);
  }

  /** Give a class to the elements that stand for these rows, and to the arrows at a single one. */
  mark(name: string, keys: string[], withArrows = true): void {
    const chosen = new Set(keys.map((key) => this.standIn(key)));
    for (const element of this.drawing?.querySelectorAll<SVGElement>("[data-node], [data-ends]") ?? []) {
      const { node, ends } = element.dataset;
      const own = node ? [node] : withArrows ? ends!.split(" ") : [];
      element.classList.toggle(
        `hndl-${name}`,
        own.some((key) => chosen.has(key)),
      );
    }
  }

  private show(drawing: SVGSVGElement, anchor?: string): void {
    this.reserve(drawing, !this.drawing);
    this.drawing = drawing;
    this.viewport.show(drawing, anchor);
  }

  /** The width is set once, so that the table does not shift at each fold. */
  private reserve({ width, height }: SVGSVGElement, across: boolean): void {
    if (across) this.width = parseFloat(width.baseVal.valueAsString);
    this.node.style.setProperty("--width", `${this.width}px`);
    this.node.style.setProperty("--height", `${parseFloat(height.baseVal.valueAsString)}px`);
  }
}
