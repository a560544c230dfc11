/** Ties the table, the diagram and the details to one selection, one search and one folding. */

import { POINT_AT_LINE, type LinePointer } from "../events";
import { Details } from "./details";
import { Diagram } from "./diagram";
import { dataAt, holdsFocus, html } from "./dom";
import { save, toCsv } from "./downloads";
import { counted, exact } from "./figures";
import type { Network } from "./network";
import { handleKey, type Controls, type RowAction } from "./keyboard";
import type { LayoutEngine } from "./layout";
import { Outline, PAGE } from "./outline";
import { toSvg } from "./picture";
import { matching } from "./search";
import { lineOf, type Entry, type Gap, type Leaf, type Section } from "./sections";
import { nextOrder, sorted, type Order } from "./sorting";
import { MORE, Table } from "./table";
import { legend, Toolbar, type Actions } from "./toolbar";

/** About what fits without scrolling. */
const FITTING = { rows: 20, pixels: 620 };

export interface Surroundings {
  /** For downloaded files, without a suffix. */
  fileName(): string;
  /** Give the keyboard's focus up. */
  leave(): void;
  layOut: LayoutEngine;
  /** The diagram of the static output, which stands in if the browser cannot lay one out. */
  savedDiagram: SVGSVGElement | null;
}

export class Explorer {
  readonly node: HTMLElement;
  /** Settles when the first diagram is drawn, or given up. */
  readonly ready: Promise<void>;
  private readonly toolbar: Toolbar;
  private readonly table: Table;
  private readonly diagram: Diagram;
  private readonly details: Details;
  private readonly outline: Outline;
  private entries = new Map<string, Entry>();
  private order: Order | null = null;
  /** What the search matches, or `null` if there is no search. */
  private found: Leaf[] | null = null;
  /** How many rows of a flat list show. */
  private listed = PAGE;
  private selected: string | null = null;
  private hovered: string | null = null;
  private pointedLine: number | null = null;
  private clickedSection: string | null = null;
  // Moving a pane changes heights, which must not happen while the browser is still reporting sizes.
  private readonly observer = new ResizeObserver(() => requestAnimationFrame(() => this.arrange()));

  /** Throws if the network's parts do not fit together. */
  constructor(
    private readonly network: Network,
    private readonly surroundings: Surroundings,
  ) {
    this.outline = new Outline(network);
    this.table = new Table(network, (column) => this.sort(nextOrder(this.order, column)));
    const canFold = this.outline.sections.length > 0 || this.outline.leaves.some(({ hidden }) => hidden);
    this.toolbar = new Toolbar(this.toolbarActions(), canFold, this.table.narrowing.button);
    this.diagram = new Diagram(network, this.outline, surroundings.layOut, surroundings.savedDiagram);
    this.details = new Details(network, () => this.select(null));
    const left = html("div", "left", {}, this.table.node, legend(network), this.details.node);
    const panes = html("div", "panes", {}, left, this.diagram.node);
    this.node = html("div", "explorer", { tabindex: -1 }, this.toolbar.node, panes);

    const controls = this.keyboardControls();
    this.node.addEventListener("keydown", (event) => handleKey(controls, event));
    this.node.addEventListener("click", (event) => this.click(event));
    this.node.addEventListener("pointermove", (event) =>
      this.hover(dataAt(event, "node") ?? dataAt(event, "jump"), event),
    );
    this.node.addEventListener("pointerleave", () => this.hover(null));
    this.observer.observe(this.node);
    this.showTable();
    this.ready = this.showDiagram();
  }

  dispose(): void {
    this.point(null);
    this.observer.disconnect();
    this.table.dispose();
    this.diagram.dispose();
  }

  /** Carry the reader's search, order, zoom and selection over from an earlier state of the same network. */
  resume(earlier: Explorer): void {
    this.arrange();
    this.toolbar.search.text = earlier.toolbar.search.text;
    this.table.narrowing.showsAll = earlier.table.narrowing.showsAll;
    const column = this.table.columns.find(({ title }) => title === earlier.order?.column.title);
    this.order = earlier.order && column ? { ...earlier.order, column } : null;
    this.relist();
    if (earlier.node.classList.contains("hndl-tall")) this.toolbar.height.click();
    const before = earlier.entry(earlier.selected);
    const same = before?.type === "node" && this.outline.leaves.find(({ layer }) => layer.id === before.layer.id);
    if (same) this.select(same.key);
    this.diagram.viewport.follow(earlier.diagram.viewport);
  }

  private toolbarActions(): Actions {
    const { fileName } = this.surroundings;
    return {
      search: () => this.relist(),
      // A flat list has no folds, so both go back to the outline. A search may stay, since it lists every match.
      expandAll: () => {
        this.sort(null);
        this.refold(() => this.outline.expandAll());
      },
      foldAll: () => {
        this.toolbar.search.text = "";
        this.sort(null);
        this.refold(() => this.outline.foldAll());
      },
      toggleHeight: () => {
        const isTall = this.node.classList.toggle("hndl-tall");
        this.toolbar.height.setAttribute("aria-pressed", String(isTall));
      },
      saveCsv: () => save(toCsv(this.network), `${fileName()}.csv`),
      saveSvg: () => {
        if (this.diagram.drawing) save(toSvg(this.diagram.drawing), `${fileName()}.svg`);
      },
    };
  }

  private keyboardControls(): Controls {
    const { viewport } = this.diagram;
    return {
      search: this.toolbar.search,
      viewport,
      panes: [this.table.grid, this.table.node, viewport.node],
      step: (rows, wrap) => this.step(rows, wrap),
      act: (action) => this.act(action, this.selected),
      escape: () => this.escape(),
    };
  }

  /** Move the selection through the table's rows. */
  private step(rows: number, wrap = false): void {
    const { keys } = this.table;
    if (!keys.length) return;
    const wanted = keys.indexOf(this.selected ?? "") + rows;
    const next = keys[wrap ? wanted % keys.length : Math.max(0, Math.min(keys.length - 1, wanted))];
    this.hovered = null;
    this.select(next);
    if (!holdsFocus(this.diagram.node)) this.scrollToRow(next);
  }

  /** Folding what cannot be folded further goes to the section around it, as in a file browser. */
  private act(action: RowAction, key: string | null): void {
    const entry = this.entry(key);
    if (key === MORE && action !== "fold") {
      this.listMore();
    } else if (entry?.type === "gap" && action !== "fold") {
      this.openGap(entry);
    } else if (entry?.type === "section" && !(action === "fold" && entry.closed)) {
      this.refold(() => this.changeSection(entry, action), entry.key);
    } else if (action === "fold" && entry?.parent && !this.flat) {
      this.select(entry.parent.key);
    }
  }

  private listMore(): void {
    const firstNew = this.listed;
    this.listed += PAGE;
    this.showTable();
    if (this.selected === MORE) this.select(this.table.keys[firstNew]);
  }

  private openGap(gap: Gap): void {
    const { keys } = this.table;
    const anchor = gap.areLaterPasses ? gap.parent!.key : keys[keys.indexOf(gap.key) - 1];
    const wasSelected = this.selected === gap.key;
    this.refold(() => this.outline.unfold(gap), anchor);
    if (wasSelected) this.select(gap.items[0].key);
  }

  private changeSection(section: Section, action: RowAction): void {
    if (action === "toggle") section.closed = !section.closed;
    else if (action === "fold") this.outline.fold(section);
    else this.outline.unfold(section);
  }

  /** Drop the search, else the selection, else the focus. */
  private escape(): void {
    const { search } = this.toolbar;
    if (search.text) {
      search.text = "";
      if (this.selected !== null) this.scrollToRow(this.selected);
    } else if (this.selected !== null) {
      this.select(null);
    } else {
      this.surroundings.leave();
    }
  }

  private scrollToRow(key: string): void {
    this.table.reveal(key, true);
    this.details.uncover(this.table.rowOf(key));
  }

  private sort(order: Order | null): void {
    if (order === this.order) return;
    this.order = order;
    this.relist();
  }

  /** Put the diagram beside the table, or above it where it would be cut. */
  private arrange(): void {
    const room = this.node.clientWidth;
    if (room) this.node.classList.toggle("hndl-stacked", this.diagram.goesAbove(room));
  }

  /** Whether the table is a list of nodes, without their loops and blocks. */
  private get flat(): boolean {
    return this.found !== null || this.order !== null;
  }

  private entry(key: string | null): Entry | undefined {
    return key === null ? undefined : (this.entries.get(key) ?? this.outline.leaves[Number(key)]);
  }

  private click(event: MouseEvent): void {
    const key = dataAt(event, "node");
    const action = dataAt(event, "action") as RowAction | null;
    const jump = dataAt(event, "jump");
    // The first click of a double one opens the details, which may move the section from under the pointer.
    const section = this.clickedSection;
    this.clickedSection = action === null && key?.startsWith("s") ? key : null;
    if (event.detail === 2 && section !== null) {
      this.act("toggle", section);
    } else if (jump !== null) {
      const entry = this.entry(jump);
      if (entry?.type === "node" && !this.flat && !this.entries.has(jump)) {
        this.refold(() => this.outline.reveal(entry), jump);
      }
      this.hovered = null;
      this.select(jump);
    } else if (action !== null) {
      this.act(action, key);
    } else if (key !== null) {
      this.select(key);
      this.details.uncover((event.target as Element).closest("tr, .hndl-box"));
    }
  }

  private select(key: string | null): void {
    // Replacing the details would drop the focus to the page, and the next key would go to the notebook.
    if (holdsFocus(this.details.node)) this.table.grid.focus({ preventScroll: true });
    this.selected = key;
    this.showDetails(key);
    this.mark();
    if (key === null) return;
    this.table.reveal(key);
    this.diagram.viewport.reveal(this.diagram.standIn(key));
  }

  private showDetails(key: string | null): void {
    const entry = this.entry(key);
    const position = Number(key?.slice(1));
    const input = key?.startsWith("i") ? this.network.inputs[position] : undefined;
    const output = key?.startsWith("o") ? this.network.outputs[position] : undefined;
    if (entry) this.details.showEntry(entry);
    else if (input) this.details.showPort(input.name, input, true);
    else if (output?.tensor) this.details.showPort(output.name, output.tensor, false);
    else this.details.hide();
  }

  /** Only the other pane moves to show what is under the pointer. */
  private hover(key: string | null, event?: PointerEvent): void {
    if (key === this.hovered || event?.buttons) return;
    this.hovered = key;
    this.mark();
    if (key === null || !event) return;
    if (!this.diagram.node.contains(event.target as Node)) this.diagram.viewport.reveal(this.diagram.standIn(key));
    // The pointer crosses a frame on its way from box to box, and the table would jump there and back.
    else if ((event.target as Element).closest(".hndl-box")) this.table.reveal(key);
  }

  private mark(): void {
    for (const [name, key] of Object.entries({ lit: this.hovered, selected: this.selected })) {
      this.table.mark(name, key);
      this.diagram.mark(name, key === null ? [] : [key]);
    }
    const entry = this.entry(this.hovered) ?? this.entry(this.selected);
    this.point(entry ? lineOf(entry) : null);
  }

  private point(line: number | null): void {
    if (line === this.pointedLine) return;
    this.pointedLine = line;
    const text = line === null ? undefined : this.network.lines.get(line);
    const detail: LinePointer | null = line === null || text === undefined ? null : { line, text };
    this.node.dispatchEvent(new CustomEvent(POINT_AT_LINE, { bubbles: true, detail }));
  }

  private markFound(): void {
    this.diagram.node.classList.toggle("hndl-searching", this.found !== null);
    this.diagram.mark("found", this.found?.map(({ key }) => key) ?? [], false);
  }

  /** After a change of the search or the order. When both are gone, the outline opens at what was selected. */
  private relist(): void {
    const query = this.toolbar.search.text.trim();
    const { leaves } = this.outline;
    this.found = query ? matching(leaves, query) : null;
    this.listed = PAGE;
    this.toolbar.status.textContent = this.found
      ? `${exact(this.found.length)} of ${counted(leaves.length, "node")}`
      : "";
    const entry = this.entry(this.selected);
    if (!this.flat && entry?.type === "node" && this.outline.reveal(entry)) void this.showDiagram(entry.key);
    this.showTable();
    this.markFound();
    this.table.node.scrollTop = 0;
    if (this.found?.length) this.diagram.viewport.reveal(this.diagram.standIn(this.table.keys[0]));
    if (!this.flat && this.selected !== null) this.table.reveal(this.selected);
  }

  /** A selection that is folded away passes to the section around it. */
  private refold(change: () => void, anchor?: string): void {
    let entry: Entry | null | undefined = this.entry(this.selected);
    change();
    this.showTable();
    if (entry && !(this.flat && entry.type === "node")) {
      while (entry && !this.entries.has(entry.key)) entry = entry.parent;
      if (entry?.key !== this.selected || entry.type === "gap") this.select(entry?.key ?? null);
    }
    void this.showDiagram(anchor);
  }

  private showTable(): void {
    const entries = this.outline.entries();
    this.entries = new Map(entries.map((entry) => [entry.key, entry]));
    if (this.flat) this.table.showList(sorted(this.found ?? this.outline.leaves, this.order), this.listed, this.order);
    else this.table.showOutline(entries);
    this.mark();
  }

  private async showDiagram(anchor?: string): Promise<void> {
    await this.diagram.update(anchor);
    this.arrange();
    const tall = this.entries.size > FITTING.rows || (this.diagram.drawing?.height.baseVal.value ?? 0) > FITTING.pixels;
    this.toolbar.height.hidden = !tall && !this.node.classList.contains("hndl-tall");
    this.mark();
    this.markFound();
  }
}
