/** The search box and the buttons above the table, and the legend below it. */

import { button, html, icon } from "./dom";
import { isInferred } from "./figures";
import type { Network } from "./network";
import { SearchBox } from "./search-box";

export interface Actions {
  search(): void;
  expandAll(): void;
  foldAll(): void;
  toggleHeight(): void;
  saveCsv(): void;
  saveSvg(): void;
}

export class Toolbar {
  readonly node: HTMLElement;
  readonly status = html("span", "status", { role: "status" });
  readonly height: HTMLButtonElement;
  readonly search: SearchBox;

  constructor(actions: Actions, folds: boolean, columns: HTMLElement) {
    const label = (text: string) => html("span", "", {}, text);
    this.search = new SearchBox(actions.search);
    this.height = button("Show at full height", actions.toggleHeight, icon("tall"));
    this.height.setAttribute("aria-pressed", "false");
    this.node = html(
      "div",
      "toolbar",
      {},
      html("label", "search", {}, icon("search"), this.search.input),
      this.status,
      columns,
      folds && button("Expand all", actions.expandAll, icon("expand")),
      folds && button("Fold all", actions.foldAll, icon("fold")),
      this.height,
      button("Download the table as CSV", actions.saveCsv, icon("download"), label("CSV")),
      button("Download the diagram as SVG", actions.saveSvg, icon("download"), label("SVG")),
    );
  }
}

const KEYS = [
  ["↑ ↓", "select"],
  ["← →", "fold"],
  ["/", "find"],
  ["+ − 0", "zoom, fit"],
  ["Shift+arrows", "pan"],
  ["Esc", "clear"],
];

/** The keys take the place of the notes while the keyboard is in use. */
export function legend({ layers, note }: Network): HTMLElement {
  const has = (wanted: string) => layers.some(({ status }) => status === wanted);
  const notes = [
    layers.some(isInferred) && "* inferred.",
    has("failed") && "✗ failed.",
    has("warned") && "! warning.",
    has("open") && "? unknown.",
    note,
  ];
  const keys = KEYS.map(([key, what]) => html("span", "", {}, html("kbd", "", {}, key), ` ${what}`));
  const parts = [html("span", "notes", {}, notes.filter(Boolean).join(" ")), html("span", "keys", {}, ...keys)];
  return html("p", "legend", {}, ...parts);
}
