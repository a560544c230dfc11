/** What keys do inside an output, and which of them the notebook still gets. */

import { ZOOM_STEP } from "./diagram";
import type { Explorer } from "./explorer";

const PAN_STEP = 60;
const PAGE_ROWS = 10;
const DIRECTIONS: Record<string, [number, number]> = {
  ArrowUp: [0, 1],
  ArrowDown: [0, -1],
  ArrowLeft: [1, 0],
  ArrowRight: [-1, 0],
};

/** Saving, running the cell and the like work from an output as from anywhere else. */
function isForNotebook({ ctrlKey, metaKey, altKey, shiftKey, key }: KeyboardEvent): boolean {
  return ctrlKey || metaKey || altKey || (shiftKey && key === "Enter");
}

// One-key shortcuts cut, delete and convert cells. Notebook 7 takes them before they reach their target, so the
// attribute that turns shortcuts off is set earlier still. It must be on the focused element itself.
window.addEventListener(
  "keydown",
  (event) => {
    const { target } = event;
    if (target instanceof Element && target.closest(".hndl-explorer")) {
      target.toggleAttribute("data-lm-suppress-shortcuts", !isForNotebook(event));
    }
  },
  true,
);

export function handleKey(explorer: Explorer, event: KeyboardEvent): void {
  if (isForNotebook(event)) return;
  event.stopPropagation();
  if (event.isComposing) return;
  if (event.key === "Escape" && !explorer.clear()) explorer.node.closest<HTMLElement>(".jp-Cell")?.focus();
  const action = event.target === explorer.toolbar.search ? inSearch(explorer, event) : elsewhere(explorer, event);
  if (action) {
    event.preventDefault();
    action();
  }
}

function inSearch(explorer: Explorer, { key }: KeyboardEvent): (() => void) | undefined {
  if (key === "Enter") return () => explorer.step(1, true);
  if (key === "ArrowDown" || key === "ArrowUp") return () => explorer.step(key === "ArrowDown" ? 1 : -1);
  return undefined;
}

function elsewhere(explorer: Explorer, { key, shiftKey, target }: KeyboardEvent): (() => void) | undefined {
  const { viewport } = explorer.diagram;
  const anywhere: Record<string, () => void> = {
    "/": () => explorer.toolbar.search.select(),
    "+": () => viewport.zoom(ZOOM_STEP),
    "=": () => viewport.zoom(ZOOM_STEP),
    "-": () => viewport.zoom(1 / ZOOM_STEP),
    "0": () => viewport.fit(),
  };
  const inPanes: Record<string, () => void> = {
    ArrowDown: () => explorer.step(1),
    ArrowUp: () => explorer.step(-1),
    PageDown: () => explorer.step(PAGE_ROWS),
    PageUp: () => explorer.step(-PAGE_ROWS),
    End: () => explorer.step(Infinity),
    Home: () => explorer.step(-Infinity),
    ArrowLeft: () => explorer.act("fold"),
    ArrowRight: () => explorer.act("unfold"),
    Enter: () => explorer.act("toggle"),
    " ": () => explorer.act("toggle"),
  };
  if (shiftKey && key in DIRECTIONS) {
    const [x, y] = DIRECTIONS[key];
    return () => viewport.pan(x * PAN_STEP, y * PAN_STEP);
  }
  const inPane = [explorer.table.grid, explorer.table.node, viewport.node].includes(target as HTMLElement);
  return anywhere[key] ?? (inPane ? inPanes[key] : undefined);
}
