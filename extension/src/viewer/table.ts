/** The table's pane. The focus stays on the table as a whole, and the selected row is its active descendant. */

import { cellText, columnsFor, SOURCE, type Column } from "./columns";
import { html, icon, type Child } from "./dom";
import { counted, exact, isFrozen, MARKS, placeText, shapeOf, shorten, statedArguments } from "./figures";
import { Narrowing } from "./narrowing";
import type { Cost, Field, Layer, Network, Place } from "./network";
import { laterPasses, type Entry, type Gap, type Item, type Leaf, type Section } from "./sections";
import type { Order } from "./sorting";

/** The row at the end of a flat list that shows more of it. */
export const MORE = "more";
// Where a path and a name may wrap.
const IN_PATH = /(?<=\w\/)(?=\w)/;
const IN_NAME = /(?<=[^_][_.])(?=[^_])/;

let tables = 0;

export class Table {
  readonly node: HTMLElement;
  readonly grid: HTMLTableElement;
  readonly columns: Column[];
  readonly narrowing: Narrowing;
  private readonly body = html("tbody");
  private readonly headings: HTMLElement[];
  private readonly id = `hndl-table-${tables++}`;
  private rows = new Map<string, HTMLElement>();
  /** For each column with bars, the figure that fills its cell. */
  private fullBars = new Map<Column, number>();

  constructor(
    private readonly network: Network,
    sort: (column: Column) => void,
  ) {
    this.columns = columnsFor(network);
    this.headings = this.columns.map((column, index) => {
      const control = html("button", "sort", { type: "button", title: `Sort by ${column.title}` }, column.title);
      control.addEventListener("click", () => sort(column));
      const classes = column.figure?.hasBar ? "barred" : "";
      const mayHide = column.figure || column.field || column === SOURCE;
      return html(
        "th",
        column === SOURCE ? "source" : classes,
        { scope: "col", "data-column": mayHide ? index : null },
        control,
      );
    });
    const head = html("thead", "", {}, html("tr", "", {}, ...this.headings));
    this.grid = html("table", "", { role: "treegrid", "aria-label": "Layers", tabindex: 0 }, head, this.body);
    this.node = html("div", "rows", { tabindex: -1 }, this.grid);
    this.narrowing = new Narrowing(this.node, this.columns);
  }

  dispose(): void {
    this.narrowing.dispose();
  }

  get keys(): string[] {
    return [...this.rows.keys()];
  }

  showOutline(entries: Entry[]): void {
    this.scaleBars(entries);
    const inputs = this.network.inputs.map(({ name, shape }, index) => {
      const cells = [html("td", "", {}, name), html("td", "", {}, html("b", "", {}, "input")), html("td")];
      return this.row(`i${index}`, "input grey", 0, [...cells, ...this.results([shape], null, null)]);
    });
    this.fill([...inputs, ...entries.map((entry) => this.entry(entry))], null);
  }

  showList(leaves: Leaf[], most: number, order: Order | null): void {
    this.scaleBars(leaves);
    const rows = leaves.slice(0, most).map((leaf) => this.layerRow(leaf, leaf.layer, true));
    if (leaves.length > most) rows.push(this.link(MORE, 0, counted(leaves.length - most, "more node")));
    this.fill(rows, order);
    if (!leaves.length) this.body.append(html("tr", "empty", {}, this.wideCell("No node matches.")));
  }

  mark(name: string, key: string | null): void {
    for (const [own, row] of this.rows) row.classList.toggle(`hndl-${name}`, own === key);
    if (name !== "selected") return;
    for (const [own, row] of this.rows) row.setAttribute("aria-selected", String(own === key));
    const active = key && this.rows.get(key);
    if (active) this.grid.setAttribute("aria-activedescendant", active.id);
    else this.grid.removeAttribute("aria-activedescendant");
  }

  rowOf(key: string): HTMLElement | undefined {
    return this.rows.get(key);
  }

  /** Scroll the table, and with `page` also what is around it, until a row shows. */
  reveal(key: string, page = false): void {
    const row = this.rows.get(key);
    if (!row) return;
    const paneTop = this.node.getBoundingClientRect().top;
    const { top, bottom } = row.getBoundingClientRect();
    const roomAbove = top - paneTop - this.grid.tHead!.offsetHeight;
    const overhang = Math.max(0, bottom - paneTop - this.node.clientHeight);
    this.node.scrollTop += Math.min(roomAbove, overhang);
    if (page) row.scrollIntoView({ block: "nearest" });
  }

  private scaleBars(entries: Entry[]): void {
    const withFigures = entries.filter((entry) => entry.type !== "gap" || !entry.areLaterPasses);
    for (const column of this.columns) {
      if (!column.figure?.hasBar) continue;
      const { position } = column.figure;
      const largest = withFigures.reduce((most, { cost }) => Math.max(most, cost[position] ?? 0), 1);
      this.fullBars.set(column, largest);
    }
  }

  private fill(rows: HTMLElement[], order: Order | null): void {
    const direction = order?.descending ? "descending" : "ascending";
    this.headings.forEach((heading, index) => {
      heading.setAttribute("aria-sort", order?.column === this.columns[index] ? direction : "none");
    });
    this.rows = new Map(rows.map((row) => [row.dataset.node!, row]));
    this.body.replaceChildren(...rows);
    this.narrowing.fit(order?.column ?? null);
  }

  private row(key: string, classes: string, depth: number, cells: HTMLElement[]): HTMLElement {
    const attributes = { id: `${this.id}-${key}`, "data-node": key, "aria-level": depth + 1 };
    const row = html("tr", classes, attributes, ...cells);
    row.style.setProperty("--depth", `${depth}`);
    return row;
  }

  /** A row's last cells: its output, its figures, its receptive field and its source. */
  private results(shapes: string[], cost: Cost | null, field: Field | null, place: Place | null = null): HTMLElement[] {
    const cells: HTMLElement[] = [html("td", "shape", {}, ...shapes.map((shape) => html("div", "", {}, shape)))];
    this.columns.forEach((column, index) => {
      if (column === SOURCE) cells.push(sourceCell(place, index));
      if (column.field) cells.push(html("td", "", { "data-column": index }, field?.[column.field]));
      if (!column.figure) return;
      const text = cost ? cellText(column.figure, cost) : "";
      const cell = html("td", "", { "data-column": index }, text === "frozen" ? html("em", "", {}, text) : text);
      const value = cost?.[column.figure.position];
      const full = this.fullBars.get(column);
      if (value && full) cell.style.setProperty("--bar", `max(1px, ${((100 * value) / full).toFixed(1)}%)`);
      cells.push(cell);
    });
    return cells;
  }

  private wideCell(content: Child): HTMLElement {
    return html("td", "", { colspan: this.columns.length }, content);
  }

  private entry(entry: Entry): HTMLElement {
    if (entry.type === "node") return this.layerRow(entry, entry.layer);
    return entry.type === "gap" ? this.gap(entry) : this.section(entry);
  }

  /** In a flat list it has its whole name, and no row above it that it could follow from. */
  private layerRow(item: Item, layer: Layer, flat = false, toggle?: HTMLElement): HTMLElement {
    const name = flat ? layer.id : localName(layer.id, item.parent);
    const sources = flat ? "" : this.sources(layer);
    const words = statedArguments(layer).map(({ text, inferred }) =>
      html(inferred ? "i" : "span", "", {}, ...wrappable(shorten(text, 88), IN_PATH), inferred && "*"),
    );
    const listed = [...(sources ? [html("span", "", {}, sources)] : []), ...words].flatMap((word) => [word, " "]);
    const mark = MARKS[layer.status] && html("span", "mark", { title: layer.status }, ` ${MARKS[layer.status]}`);
    const cells = [
      html("td", "", {}, html("span", "id", {}, toggle, ...wrappable(name, IN_NAME))),
      html("td", "", {}, html("b", "", {}, layer.operator, mark)),
      html("td", "", {}, ...listed),
    ];
    const classes = ["node", layer.status === "failed" ? "red" : layer.colour, layer.status];
    if (isFrozen(layer.cost)) classes.push("frozen");
    return this.row(item.key, classes.join(" "), flat ? 0 : item.depth, [
      ...cells,
      ...this.results(shapeOf(layer), layer.cost, layer.field, layer.place),
    ]);
  }

  /** Where the inputs come from, unless it is just the row above. */
  private sources({ index, inputs }: Layer): string {
    const { layers } = this.network;
    let previous = index - 1;
    while (previous >= 0 && !layers[previous].outputs.length) previous--; // it is a part that did not run
    const above = previous < 0 ? this.network.inputs.slice(-1) : layers[previous].outputs;
    const follows = inputs.length === 1 && above.length === 1 && inputs[0].tensor === above[0];
    if (follows || inputs.every(({ tensor }) => !tensor)) return "";
    const names = inputs.map(({ tensor }) => tensor?.name ?? "?");
    return `← ${(names.length <= 6 ? names : [...names.slice(0, 5), "…"]).join(", ")}`;
  }

  private section(section: Section): HTMLElement {
    const { key, group, depth, closed, first, count, cost } = section;
    const label =
      group.repeats === null ? html("b", "", {}, localName(group.name, section.parent)) : repeatsBadge(section);
    const toggle = html(
      "span",
      "toggle",
      { "data-action": "toggle", title: closed ? "Expand" : "Fold" },
      icon("chevron"),
    );
    if (group.layer) {
      const row = this.layerRow(section, group.layer, false, toggle);
      row.setAttribute("aria-expanded", String(!closed));
      return row;
    }
    const layers = this.network.layers.slice(first, first + count);
    const failed = closed && layers.some(({ status }) => status === "failed");
    const size = closed && html("span", "quiet", {}, ` ${counted(count, "node")}${failed ? " ✗" : ""}`);
    const cell = html("td", "", { colspan: 3 }, toggle, label, " ", group.title, size);
    const results = this.results(shapeOf(layers[count - 1]), cost, layers[count - 1].field, group.place);
    const row = this.row(key, "section grey", depth, [cell, ...results]);
    row.setAttribute("aria-expanded", String(!closed));
    return row;
  }

  private gap({ key, depth, first, count, cost, parent, areLaterPasses }: Gap): HTMLElement {
    if (areLaterPasses) {
      const passes = Math.round(count / parent!.group.period!);
      return this.link(key, depth, `and ${counted(passes, "more pass", "more passes")} like this`);
    }
    const cell = html("td", "", { colspan: 3 }, this.opener(counted(count, "more node")));
    const last = this.network.layers[first + count - 1];
    const row = this.row(key, "gap grey", depth, [cell, ...this.results(shapeOf(last), cost, last.field)]);
    row.setAttribute("aria-expanded", "false");
    return row;
  }

  private link(key: string, depth: number, text: string): HTMLElement {
    const row = this.row(key, "folded", depth, [this.wideCell(this.opener(text))]);
    row.setAttribute("aria-expanded", "false");
    row.dataset.action = "unfold";
    return row;
  }

  private opener(text: string): HTMLElement {
    return html("span", "opener", { "data-action": "unfold" }, icon("expand"), text);
  }
}

/** A click on it switches between one pass and all of them, if they are alike. */
function repeatsBadge(section: Section): HTMLElement {
  const badge = html("b", "repeats", {}, `×${exact(section.group.repeats)}`);
  const later = laterPasses(section);
  if (later.length && !section.closed) {
    const isUnrolled = later.some(({ hidden }) => !hidden);
    badge.dataset.action = isUnrolled ? "fold" : "unfold";
    badge.title = isUnrolled ? "Show one pass" : "Show every pass";
  }
  return badge;
}

/** A submodule's path without that of the block above it. A bare number keeps its container's name, as in `layer1.0`. */
function localName(path: string, parent: Section | null): string {
  while (parent && !parent.group.name) parent = parent.parent;
  const prefix = `${parent?.group.name.replace(/#\d+$/, "")}.`;
  if (!parent || !path.startsWith(prefix)) return path;
  const name = path.slice(prefix.length);
  return /^\d/.test(name) ? `${prefix.split(".").slice(-2)[0]}.${name}` : name;
}

/** The file's folders and the code are in the tooltip, and in the details. */
function sourceCell(place: Place | null, column: number): HTMLElement {
  const title = place && `${placeText(place)}\n${place.text}`;
  return html("td", "source", { "data-column": column, title }, place && placeText(place).replace(/.*\//, ""));
}

function wrappable(text: string, places: RegExp): Child[] {
  return text.split(places).flatMap((part, index) => (index ? [html("wbr"), part] : [part]));
}
