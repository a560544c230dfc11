/**
 * The search box. It keeps its own history, because the browser has one for the whole page: an undo past the start of
 * the search would go on into the cell's source.
 */

import { html } from "./dom";

export class SearchBox {
  readonly input = html("input", "", {
    type: "text",
    role: "searchbox",
    placeholder: "Find a name, operation or shape",
    "aria-label": "Find nodes",
    spellcheck: false,
  });
  private history = [""];
  private position = 0;
  /** The kind of the last edit. A run of typing, or of deleting, is undone at once. */
  private lastEdit = "";

  constructor(private readonly changed: () => void) {
    this.input.addEventListener("input", (event) => {
      const { inputType = "" } = event as InputEvent;
      const continues =
        inputType === this.lastEdit && /^(insertText|insertCompositionText|deleteContent)/.test(inputType);
      this.record(continues);
      this.lastEdit = inputType;
    });
    this.input.addEventListener("blur", () => (this.lastEdit = ""));
    // The browser's own menus.
    this.input.addEventListener("beforeinput", (event) => {
      if (!event.inputType.startsWith("history")) return;
      event.preventDefault();
      if (event.inputType === "historyUndo") this.undo();
      else this.redo();
    });
  }

  get text(): string {
    return this.input.value;
  }

  set text(value: string) {
    if (value === this.text) return;
    this.input.value = value;
    this.lastEdit = "";
    this.record(false);
  }

  undo(): void {
    this.goTo(this.position - 1);
  }

  redo(): void {
    this.goTo(this.position + 1);
  }

  private record(replacesLast: boolean): void {
    if (!replacesLast) this.position++;
    this.history = [...this.history.slice(0, this.position), this.text];
    this.changed();
  }

  private goTo(position: number): void {
    if (position < 0 || position >= this.history.length) return;
    this.position = position;
    this.lastEdit = "";
    this.input.value = this.history[position];
    this.changed();
  }
}
