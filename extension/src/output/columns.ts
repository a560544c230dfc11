/** Fit the table's columns to its pane, and offer those that are left out. */

import { html, icon } from "./dom";
import { counted } from "./figures";
import { COLUMNS, type Column } from "./listing";

/** The steps by which the table narrows, the least telling columns first. table.css has a rule for each word. */
const STEPS = ["weights activations", "tight", "trains", "arguments", "macs"];

const wordFor = ({ title }: Column) => title.toLowerCase();

export class Columns {
  readonly button = html("button", "button columns", { type: "button", "aria-pressed": false, hidden: "" });
  private steps = 0;
  private width = 0;
  private sorted: Column | null = null;
  // Dropping columns changes heights, which must not happen while the browser is still reporting sizes.
  private readonly observer = new ResizeObserver(() => {
    if (this.pane.offsetWidth !== this.width) requestAnimationFrame(() => this.fit());
  });

  constructor(private readonly pane: HTMLElement) {
    this.observer.observe(pane);
    this.button.addEventListener("click", () => (this.all = !this.all));
  }

  dispose(): void {
    this.observer.disconnect();
  }

  /** Whether the reader asked for every column. The table then has the whole width, and scrolls if that is too little. */
  get all(): boolean {
    return this.button.getAttribute("aria-pressed") === "true";
  }

  set all(value: boolean) {
    this.button.setAttribute("aria-pressed", String(value));
    this.steps = 0;
    this.fit();
  }

  /**
   * Leave columns out until the rest fit, but never the one that the rows are `sorted` by.
   * They return only with a new width, so that they do not come and go while the reader folds and searches.
   */
  fit(sorted = this.sorted): void {
    const { pane } = this;
    if (pane.offsetWidth !== this.width) this.steps = 0;
    this.width = pane.offsetWidth;
    this.sorted = sorted;
    let words = this.narrow();
    while (!this.all && this.steps < STEPS.length && pane.scrollWidth > pane.clientWidth) {
      this.steps++;
      words = this.narrow();
    }
    this.offer(COLUMNS.filter((column) => words.includes(wordFor(column))));
  }

  private narrow(): string[] {
    const taken = STEPS.slice(0, this.steps).flatMap((step) => step.split(" "));
    const words = this.all ? ["tight"] : taken.filter((word) => !this.sorted || word !== wordFor(this.sorted));
    this.pane.dataset.narrow = words.join(" ");
    return words;
  }

  private offer(missing: Column[]): void {
    const label = this.all ? "Fewer columns" : counted(missing.length, "more column");
    const titles = missing.map(({ title }) => title).join(", ");
    this.button.hidden = !this.all && !missing.length;
    this.button.title = this.all ? "Show only the columns that fit" : `Show ${titles}`;
    if (this.button.textContent !== label) this.button.replaceChildren(icon("columns"), html("span", "", {}, label));
  }
}
