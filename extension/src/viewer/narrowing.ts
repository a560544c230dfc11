/** Fit the table's columns to its pane, and offer those that are left out. */

import { ARGUMENTS, type Column } from "./columns";
import { html, icon } from "./dom";
import { counted } from "./figures";

/** At each level the columns of that `dropOrder` go. From this one on, the padding is smaller too. */
const TIGHT = 2;

export class Narrowing {
  readonly button = html("button", "button columns", { type: "button", "aria-pressed": false, hidden: "" });
  private level = 0;
  private width = 0;
  private sortedBy: Column | null = null;
  // Dropping columns changes heights, which must not happen while the browser is still reporting sizes.
  private readonly observer = new ResizeObserver(() => {
    if (this.pane.offsetWidth !== this.width) requestAnimationFrame(() => this.fit());
  });

  /** Each cell of figures in the pane has its column's position as `data-column`. */
  constructor(
    private readonly pane: HTMLElement,
    private readonly columns: Column[],
  ) {
    this.observer.observe(pane);
    this.button.addEventListener("click", () => (this.showsAll = !this.showsAll));
  }

  dispose(): void {
    this.observer.disconnect();
  }

  /** Whether the reader asked for every column. The table then has the whole width, and scrolls if that is too little. */
  get showsAll(): boolean {
    return this.button.getAttribute("aria-pressed") === "true";
  }

  set showsAll(value: boolean) {
    this.button.setAttribute("aria-pressed", String(value));
    this.level = 0;
    this.fit();
  }

  /**
   * Leave columns out until the rest fit, but never the one that the rows are sorted by.
   * They return only with a new width, so that they do not come and go while the reader folds and searches.
   */
  fit(sortedBy = this.sortedBy): void {
    const { pane } = this;
    if (pane.offsetWidth !== this.width) this.level = 0;
    this.width = pane.offsetWidth;
    this.sortedBy = sortedBy;

    const levels = [TIGHT, ...this.columns.map(({ dropOrder }) => dropOrder)].sort((a, b) => a - b);
    this.apply();
    for (const level of levels) {
      if (this.showsAll || pane.scrollWidth <= pane.clientWidth) break;
      if (level <= this.level) continue;
      this.level = level;
      this.apply();
    }
    this.offer();
  }

  private get dropped(): Column[] {
    const isDue = ({ dropOrder }: Column) => dropOrder > 0 && dropOrder <= this.level;
    return this.columns.filter((column) => isDue(column) && column !== this.sortedBy);
  }

  /** table.css has a rule for each word of `data-narrow`. */
  private apply(): void {
    const { dropped } = this;
    for (const cell of this.pane.querySelectorAll<HTMLElement>("[data-column]")) {
      cell.hidden = dropped.includes(this.columns[Number(cell.dataset.column)]);
    }
    const words = [];
    if (this.showsAll || this.level >= TIGHT) words.push("tight");
    if (dropped.includes(ARGUMENTS)) words.push("arguments");
    if (dropped.some(({ figure }) => figure?.format === "training")) words.push("trains");
    this.pane.dataset.narrow = words.join(" ");
  }

  private offer(): void {
    const { button, dropped, showsAll } = this;
    const label = showsAll ? "Fewer columns" : counted(dropped.length, "more column");
    const titles = dropped.map(({ title }) => title).join(", ");
    button.hidden = !showsAll && !dropped.length;
    button.title = showsAll ? "Show only the columns that fit" : `Show ${titles}`;
    if (button.textContent !== label) button.replaceChildren(icon("columns"), html("span", "", {}, label));
  }
}
