/** The table's pane. The focus stays on the table as a whole, and the selected row is its active descendant. */

import { Columns } from "./columns";
import { html, icon, type Child } from "./dom";
import { counted, exact, MARKS, shapeOf, shorten, statedArguments } from "./figures";
import type { Cost, Layer, Network } from "./format";
import { COLUMNS, type Column, type Order } from "./listing";
import { laterPasses, type Entry, type Gap, type Leaf, type Section } from "./outline";

/** The row at the end of a flat list that shows more of it. */
export const MORE = "more";
// Where a path and a name may wrap.
const IN_PATH = /(?<=\w\/)(?=\w)/;
const IN_NAME = /(?<=[^_]_)(?=[^_])/;

let tables = 0;

export class Table {
  readonly node: HTMLElement;
  readonly grid: HTMLTableElement;
  readonly columns: Columns;
  private readonly body = html("tbody");
  private readonly headings: HTMLElement[];
  private readonly id = `hndl-table-${tables++}`;
  private rows = new Map<string, HTMLElement>();
  private largest: number[] = [];

  constructor(
    private readonly network: Network,
    sort: (column: Column) => void,
  ) {
    this.headings = COLUMNS.map((column) => {
      const control = html("button", "sort", { type: "button", title: `Sort by ${column.title}` }, column.title);
      control.addEventListener("click", () => sort(column));
      return html("th", "", { scope: "col" }, control);
    });
    const head = html("thead", "", {}, html("tr", "", {}, ...this.headings));
    this.grid = html("table", "", { role: "treegrid", "aria-label": "Layers", tabindex: 0 }, head, this.body);
    this.node = html("div", "rows", { tabindex: -1 }, this.grid);
    this.columns = new Columns(this.node);
  }

  dispose(): void {
    this.columns.dispose();
  }

  get keys(): string[] {
    return [...this.rows.keys()];
  }

  showOutline(entries: Entry[]): void {
    this.scale(entries, null);
    const inputs = this.network.inputs.map(({ name, shape }, index) => {
      const cells = [[name], [html("b", "", {}, "input")], []].map((content) => html("td", "", {}, ...content));
      return this.row(`i${index}`, "input grey", 0, cells, [shape], null);
    });
    const rest = entries.map((entry) =>
      entry.type === "node"
        ? this.leaf(entry, entry.depth)
        : entry.type === "gap"
          ? this.gap(entry)
          : this.section(entry),
    );
    this.fill([...inputs, ...rest], null);
  }

  showList(leaves: Leaf[], most: number, order: Order | null): void {
    this.scale(leaves, order);
    const rows = leaves.slice(0, most).map((leaf) => this.leaf(leaf, 0, true));
    if (leaves.length > most) rows.push(this.link(MORE, 0, counted(leaves.length - most, "more node")));
    this.fill(rows, order);
    if (!leaves.length) this.body.append(html("tr", "empty", {}, html("td", "", { colspan: 9 }, "No node matches.")));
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
    const [outer, inner] = [this.node.getBoundingClientRect(), row.getBoundingClientRect()];
    const above = inner.top - outer.top - this.grid.tHead!.offsetHeight;
    this.node.scrollTop += Math.min(above, Math.max(0, inner.bottom - outer.top - this.node.clientHeight));
    if (page) row.scrollIntoView({ block: "nearest" });
  }

  private scale(entries: Entry[], order: Order | null): void {
    const drawn = entries.filter((entry) => entry.type !== "gap" || !entry.twins);
    this.largest = COLUMNS.map(({ bar }) => drawn.reduce((most, { cost }) => Math.max(most, cost[bar ?? 0] ?? 0), 1));
    this.headings.forEach((heading, index) => {
      const direction = order?.descending ? "descending" : "ascending";
      heading.setAttribute("aria-sort", order?.column === COLUMNS[index] ? direction : "none");
    });
  }

  private fill(rows: HTMLElement[], order: Order | null): void {
    this.rows = new Map(rows.map((row) => [row.dataset.node!, row]));
    this.body.replaceChildren(...rows);
    this.columns.fit(order?.column ?? null);
  }

  private row(key: string, classes: string, depth: number, lead: HTMLElement[], shapes: string[], cost: Cost | null) {
    const attributes = { id: `${this.id}-${key}`, "data-node": key, "aria-level": depth + 1 };
    const row = html("tr", classes, attributes, ...lead);
    row.style.setProperty("--depth", `${depth}`);
    if (lead[0].getAttribute("colspan") === "9") return row;
    row.append(html("td", "shape", {}, ...shapes.map((shape) => html("div", "", {}, shape))));
    COLUMNS.forEach(({ figure, bar }, index) => {
      if (!figure) return;
      const text = cost ? figure(cost) : "";
      const cell = row.appendChild(html("td", "", {}, text === "frozen" ? html("em", "", {}, text) : text));
      const value = bar !== undefined && cost?.[bar];
      if (value) cell.style.setProperty("--bar", `max(1px, ${((100 * value) / this.largest[index]).toFixed(1)}%)`);
    });
    return row;
  }

  private leaf({ key, layer }: Leaf, depth: number, flat = false): HTMLElement {
    const words = statedArguments(layer).map(({ text, inferred }) =>
      html(inferred ? "i" : "span", "", {}, ...wrappable(shorten(text, 88), IN_PATH), inferred && "*"),
    );
    const sources = flat ? "" : this.sources(layer);
    const listed = [...(sources ? [html("span", "", {}, sources)] : []), ...words].flatMap((word) => [word, " "]);
    const mark = MARKS[layer.status] && html("span", "mark", { title: layer.status }, ` ${MARKS[layer.status]}`);
    const cells = [
      html("td", "", {}, html("span", "id", {}, ...wrappable(layer.id, IN_NAME))),
      html("td", "", {}, html("b", "", {}, layer.operator, mark)),
      html("td", "", {}, ...listed),
    ];
    const frozen = layer.cost[0] && layer.cost[1] === 0 ? "frozen" : "";
    const classes = `node ${layer.status === "failed" ? "red" : layer.colour} ${layer.status} ${frozen}`;
    return this.row(key, classes, depth, cells, shapeOf(layer), layer.cost);
  }

  /** Where the inputs come from, unless it is just the row above. */
  private sources({ index, inputs }: Layer): string {
    const above = index ? this.network.layers[index - 1].outputs : this.network.inputs.slice(-1);
    const follows = inputs.length === 1 && above.length === 1 && inputs[0].tensor === above[0];
    if (follows || inputs.every(({ tensor }) => !tensor)) return "";
    const names = inputs.map(({ tensor }) => tensor?.name ?? "?");
    return `← ${(names.length <= 6 ? names : [...names.slice(0, 5), "…"]).join(", ")}`;
  }

  private section(section: Section): HTMLElement {
    const { key, group, depth, closed, first, count, cost } = section;
    const later = laterPasses(section);
    const unrolled = later.some(({ hidden }) => !hidden);
    const passes = { "data-action": unrolled ? "fold" : "unfold", title: `Show ${unrolled ? "one" : "every"} pass` };
    const label =
      group.repeats === null
        ? html("b", "", {}, group.name)
        : html("b", "repeats", later.length && !closed ? passes : {}, `×${exact(group.repeats)}`);
    const toggle = html(
      "span",
      "toggle",
      { "data-action": "toggle", title: closed ? "Expand" : "Fold" },
      icon("chevron"),
    );
    const layers = this.network.layers.slice(first, first + count);
    const failed = closed && layers.some(({ status }) => status === "failed");
    const size = closed && html("span", "quiet", {}, ` ${counted(count, "node")}${failed ? " ✗" : ""}`);
    const cell = html("td", "", { colspan: 3 }, toggle, label, " ", group.title, size);
    const row = this.row(key, "section grey", depth, [cell], shapeOf(layers[count - 1]), cost);
    row.setAttribute("aria-expanded", String(!closed));
    return row;
  }

  private gap({ key, depth, first, count, cost, parent, twins }: Gap): HTMLElement {
    if (twins) {
      const passes = Math.round(count / parent!.group.period!);
      return this.link(key, depth, `and ${counted(passes, "more pass", "more passes")} like this`);
    }
    const cell = html("td", "", { colspan: 3 }, this.opener(counted(count, "more node")));
    const row = this.row(key, "gap grey", depth, [cell], shapeOf(this.network.layers[first + count - 1]), cost);
    row.setAttribute("aria-expanded", "false");
    return row;
  }

  private link(key: string, depth: number, text: string): HTMLElement {
    const row = this.row(key, "folded", depth, [html("td", "", { colspan: 9 }, this.opener(text))], [], null);
    row.setAttribute("aria-expanded", "false");
    row.dataset.action = "unfold";
    return row;
  }

  private opener(text: string): HTMLElement {
    return html("span", "opener", { "data-action": "unfold" }, icon("expand"), text);
  }
}

function wrappable(text: string, places: RegExp): Child[] {
  return text.split(places).flatMap((part, index) => (index ? [html("wbr"), part] : [part]));
}
