/** Get along with the notebook around an output: its colours, its shortcuts, and the room that it gives. */

import { isForHost } from "../src/viewer/keyboard";

/** Behind light text in a frame that paints no background of its own. */
const DARK_GROUND = "var(--colab-primary-surface-color, var(--vscode-editor-background, #1e1e1e))";
/** About what a browser's and a notebook's bars take of the screen. */
const SCREEN_BARS = 200;

export function settleIn(element: HTMLElement): void {
  followTheme(element);
  keepKeysOut(element);
  leaveScrollBox(element);
  // A frame takes its height from the output, so the output cannot take its own from the frame.
  if (window !== window.top) element.style.setProperty("--hndl-window", `${screen.availHeight - SCREEN_BARS}px`);
}

/** Give the keyboard's focus back to the cell, in JupyterLab or classic Notebook. */
export function leave(element: HTMLElement): void {
  (element.shadowRoot!.activeElement as HTMLElement | null)?.blur();
  element.closest<HTMLElement>(".jp-Cell, .cell")?.focus();
}

/** Notebooks name their colours in many ways, or not at all, so these are read from the page as it is painted. */
function followTheme(element: HTMLElement): void {
  const follow = () => {
    const [red, green, blue] = getComputedStyle(element)
      .color.match(/[\d.]+/g)!
      .map(Number);
    const isDark = red + green + blue > 3 * 128;
    element.style.colorScheme = isDark ? "dark" : "light";
    element.style.setProperty("--jp-layout-color0", groundBehind(element) ?? (isDark ? DARK_GROUND : "#fff"));
  };
  follow();
  element.addEventListener("transitionend", follow);
  // JupyterLab hides the page while its theme changes, and nothing that is hidden makes a transition.
  new ResizeObserver(follow).observe(element);
}

function groundBehind(element: Element): string | null {
  for (let outer = element.parentElement; outer; outer = outer.parentElement) {
    const colour = getComputedStyle(outer).backgroundColor;
    const isOpaque = colour.startsWith("rgb(");
    if (isOpaque) return colour;
  }
  return null;
}

/** One-key shortcuts cut, delete and convert cells. The explorer stops its keys from bubbling; this does the rest. */
function keepKeysOut(element: HTMLElement): void {
  // Classic Notebook would copy the cell in place of the text, and paste cells in place of a search.
  for (const type of ["copy", "cut", "paste"]) element.addEventListener(type, (event) => event.stopPropagation());
  // Adding the same listener again does nothing.
  window.addEventListener("keydown", suppressShortcuts, true);
}

/** Notebook 7 takes its shortcuts before they reach their target, unless the target has this attribute. */
function suppressShortcuts(event: KeyboardEvent): void {
  const { target } = event;
  if (target instanceof Element && target.localName.startsWith("hndl-viewer")) {
    target.toggleAttribute("data-lm-suppress-shortcuts", !isForHost(event));
  }
}

interface ClassicCell {
  element: HTMLElement[];
  output_area?: { scroll_state: boolean | "auto"; unscroll_area(): void; scroll_if_long(): void };
}

/** Notebook, classic or 7, has put a long static table into a scrolling box. The viewer is short enough without one. */
function leaveScrollBox(element: HTMLElement): void {
  // In JupyterLab, which has no `data-notebook`, the box is always the reader's choice.
  element.closest("[data-notebook] .jp-mod-outputsScrolled")?.classList.remove("jp-mod-outputsScrolled");
  if (!element.closest(".output_scroll")) return;
  const cells: ClassicCell[] = Object(window).Jupyter?.notebook?.get_cells() ?? [];
  const area = cells.find((cell) => cell.element[0].contains(element))?.output_area;
  if (area?.scroll_state !== "auto") return;
  area.unscroll_area();
  area.scroll_if_long();
}
