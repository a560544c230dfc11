/** The diagram's pane: it lays the outline out, and marks boxes. */

import { button, html, icon } from "./dom";
import { draw } from "./drawing";
import type { Network } from "./network";
import { Graph } from "./graph";
import { TooSlow, type LayoutEngine } from "./layout";
import type { Outline } from "./outline";
import { Viewport } from "./viewport";

export const ZOOM_STEP = 1.25;
/** The share of an output's width that the diagram likes beside the table, and how far it shrinks for that. */
const USUAL_SHARE = 0.38;
const SMALLEST_BESIDE = 0.7;
/** The tallest drawing that can be read whole above the table. */
const TALLEST_ABOVE = 620;
const NARROWEST_FOR_BOTH = 680;

export class Diagram {
  readonly viewport = new Viewport();
  readonly node: HTMLElement;
  drawing: SVGSVGElement | null = null;
  private opening = { width: 0, height: 0 };
  private graph: Graph | null = null;
  private latest: Graph | null = null;
  private readonly notice = html("p", "notice", { role: "status" });

  /** `saved` is the diagram of the static output, which stands in if the browser cannot lay one out. */
  constructor(
    private readonly network: Network,
    private readonly outline: Outline,
    private readonly layOut: LayoutEngine,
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
    const graph = new Graph(this.network, this.outline);
    this.latest = graph;
    const wanted = () => this.latest === graph;
    this.node.setAttribute("aria-busy", "true");
    try {
      const layout = await this.layOut(graph, wanted);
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

  /**
   * Whether it goes above the table, in an output this wide. A tall diagram stays beside the table and takes more of
   * the width, because a row and its box could not be seen together otherwise.
   */
  goesAbove(room: number): boolean {
    const { width, height } = this.opening;
    const tooWide = SMALLEST_BESIDE * width > USUAL_SHARE * room;
    return room < NARROWEST_FOR_BOTH || (tooWide && height <= TALLEST_ABOVE);
  }

  /** The key of what stands for a row: its own box or frame, or its like in a loop's first pass, or the closed box around it. */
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
      const isMarked = node ? chosen.has(node) : withArrows && ends!.split(" ").some((key) => chosen.has(key));
      element.classList.toggle(`hndl-${name}`, isMarked);
      // Arrows may share a line, of which the one that is drawn last shows.
      if (isMarked && ends) element.parentNode!.append(element);
    }
  }

  private show(drawing: SVGSVGElement, anchor?: string): void {
    this.reserve(drawing, !this.drawing);
    this.drawing = drawing;
    this.viewport.show(drawing, anchor);
  }

  /** The pane's place and width are set once, so that the table does not shift at each fold. */
  private reserve(drawing: SVGSVGElement, first: boolean): void {
    const width = parseFloat(drawing.width.baseVal.valueAsString);
    const height = parseFloat(drawing.height.baseVal.valueAsString);
    if (first) this.opening = { width, height };
    this.node.style.setProperty("--width", `${this.opening.width}px`);
    this.node.style.setProperty("--height", `${height}px`);
  }
}
