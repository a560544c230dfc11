/** Ties the table, the diagram and the details to one selection, one search and one folding. */

import { POINT_AT_LINE, type LinePointer } from "../events";
import { Details } from "./details";
import { Diagram } from "./diagram";
import { dataAt, html } from "./dom";
import { save, toCsv } from "./downloads";
import { counted, exact } from "./figures";
import type { Network } from "./format";
import { handleKey } from "./keyboard";
import { matching, nextOrder, sorted, type Order } from "./listing";
import { Outline, PAGE, type Entry, type Leaf } from "./outline";
import { toSvg } from "./picture";
import { MORE, Table } from "./table";
import { legend, Toolbar } from "./toolbar";

/** About what fits without scrolling. */
const FITTING = { rows: 20, pixels: 620 };

export class Explorer {
  readonly node: HTMLElement;
  readonly toolbar: Toolbar;
  readonly table: Table;
  readonly diagram: Diagram;
  /** Settles when the first diagram is drawn, or given up. */
  readonly ready: Promise<void>;
  private readonly details: Details;
  private readonly outline: Outline;
  private entries = new Map<string, Entry>();
  private order: Order | null = null;
  private found: Leaf[] | null = null;
  private listed = PAGE;
  private selected: string | null = null;
  private hovered: string | null = null;
  private pointed: number | null = null;
  private clickedSection: string | null = null;
  // Moving a pane changes heights, which must not happen while the browser is still reporting sizes.
  private readonly observer = new ResizeObserver(() => requestAnimationFrame(() => this.arrange()));

  /** `name` is for downloaded files. Throws if the network's parts do not fit together. */
  constructor(
    private readonly network: Network,
    name: () => string,
    savedDiagram: SVGSVGElement | null,
  ) {
    const outline = (this.outline = new Outline(network));
    const actions = {
      search: () => this.relist(),
      // A flat list has no folds, so both go back to the outline. A search may stay, since it lists every match.
      expandAll: () => {
        this.sort(null);
        this.refold(() => outline.expandAll());
      },
      foldAll: () => {
        this.toolbar.search.text = "";
        this.sort(null);
        this.refold(() => outline.foldAll());
      },
      toggleHeight: () =>
        this.toolbar.height.setAttribute("aria-pressed", `${this.node.classList.toggle("hndl-tall")}`),
      saveCsv: () => save(toCsv(network), `${name()}.csv`),
      saveSvg: () => this.diagram.drawing && save(toSvg(this.diagram.drawing), `${name()}.svg`),
    };
    this.table = new Table(network, (column) => this.sort(nextOrder(this.order, column)));
    const folds = outline.sections.length > 0 || outline.leaves.some(({ hidden }) => hidden);
    this.toolbar = new Toolbar(actions, folds, this.table.columns.button);
    this.diagram = new Diagram(network, outline, savedDiagram);
    this.details = new Details(network, () => this.select(null));
    const left = html("div", "left", {}, this.table.node, legend(network), this.details.node);
    this.node = html(
      "div",
      "explorer",
      { tabindex: -1 },
      this.toolbar.node,
      html("div", "panes", {}, left, this.diagram.node),
    );

    this.node.addEventListener("keydown", (event) => handleKey(this, event));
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
    this.table.columns.all = earlier.table.columns.all;
    this.order = earlier.order;
    this.relist();
    if (earlier.node.classList.contains("hndl-tall")) this.toolbar.height.click();
    const before = earlier.entry(earlier.selected);
    const same = before?.type === "node" && this.outline.leaves.find(({ layer }) => layer.id === before.layer.id);
    if (same) this.select(same.key);
    this.diagram.viewport.follow(earlier.diagram.viewport);
  }

  /** Move the selection through the table's rows. */
  step(rows: number, wrap = false): void {
    const { keys } = this.table;
    const index = keys.indexOf(this.selected ?? "");
    const next = wrap ? (index + rows) % keys.length : Math.max(0, Math.min(keys.length - 1, index + rows));
    if (!keys.length) return;
    this.hovered = null;
    this.select(keys[next]);
    if (!this.diagram.node.contains(document.activeElement)) this.scrollToRow(keys[next]);
  }

  /** Fold, unfold or toggle a row, the selected one by default. */
  act(action: string, key = this.selected): void {
    const entry = this.entry(key);
    if (key === MORE && action !== "fold") {
      const next = this.listed;
      this.listed += PAGE;
      this.showTable();
      if (this.selected === MORE) this.select(this.table.keys[next]);
    } else if (entry?.type === "gap" && action !== "fold") {
      const anchor = entry.twins ? entry.parent!.key : this.table.keys[this.table.keys.indexOf(entry.key) - 1];
      const follows = this.selected === key;
      this.refold(() => this.outline.unfold(entry), anchor);
      if (follows) this.select(entry.items[0].key);
    } else if (entry?.type === "section" && !(action === "fold" && entry.closed)) {
      const change = () => {
        if (action === "toggle") entry.closed = !entry.closed;
        else if (action === "fold") this.outline.fold(entry);
        else this.outline.unfold(entry);
      };
      this.refold(change, entry.key);
    } else if (action === "fold" && entry?.parent && !this.flat) {
      this.select(entry.parent.key);
    }
  }

  /** Drop the search, else the selection. Returns whether there was either. */
  clear(): boolean {
    const { search } = this.toolbar;
    if (search.text) {
      search.text = "";
      if (this.selected !== null) this.scrollToRow(this.selected);
    } else if (this.selected !== null) {
      this.select(null);
    } else {
      return false;
    }
    return true;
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

  private get flat(): boolean {
    return this.found !== null || this.order !== null;
  }

  private entry(key: string | null): Entry | undefined {
    return key === null ? undefined : (this.entries.get(key) ?? this.outline.leaves[Number(key)]);
  }

  private click(event: MouseEvent): void {
    const [key, action, jump] = ["node", "action", "jump"].map((name) => dataAt(event, name));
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
    if (this.details.node.contains(document.activeElement)) this.table.grid.focus({ preventScroll: true });
    this.selected = key;
    const [entry, index] = [this.entry(key), Number(key?.slice(1))];
    const [input, output] = [this.network.inputs[index], this.network.outputs[index]];
    if (entry) this.details.showEntry(entry);
    else if (key?.startsWith("i") && input) this.details.showPort(input.name, input, true);
    else if (key?.startsWith("o") && output?.tensor) this.details.showPort(output.name, output.tensor, false);
    else this.details.hide();
    this.mark();
    if (key === null) return;
    this.table.reveal(key);
    this.diagram.viewport.reveal(this.diagram.standIn(key));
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
    this.point(
      (entry?.type === "node" ? entry.layer : entry?.type === "gap" ? entry.parent?.group : entry?.group)?.line ?? null,
    );
  }

  private point(line: number | null): void {
    if (line === this.pointed) return;
    this.pointed = line;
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
    const [query, { leaves }] = [this.toolbar.search.text.trim(), this.outline];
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
