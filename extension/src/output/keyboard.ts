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

/**
 * The keys that edit or select text when Ctrl, Alt or ⌘ is held. With those the notebook would undo an edit of the
 * source, or merge, move or select cells.
 */
const EDITING = /^([AMVXYZ-]|Backspace|Delete|Insert|Home|End|Arrow\w+)$/;

/** The key as a shortcut names it. Lumino goes by the key code, which is a Latin letter whatever the alphabet. */
function shortcutKey({ key, keyCode }: KeyboardEvent): string {
  if (keyCode >= 65 && keyCode <= 90) return String.fromCharCode(keyCode);
  return key === "_" ? "-" : key;
}

const isChord = ({ ctrlKey, metaKey, altKey }: KeyboardEvent) => ctrlKey || metaKey || altKey;

/** Saving, running the cell and the like work from an output as from anywhere else. */
function isForNotebook(event: KeyboardEvent): boolean {
  if (!isChord(event)) return event.shiftKey && event.key === "Enter";
  const key = shortcutKey(event);
  if (EDITING.test(key) || (key === "C" && !event.shiftKey)) return false;
  // Many keyboards type brackets with Option or AltGr.
  return !(event.altKey && event.key.length === 1 && event.target instanceof HTMLInputElement);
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
  const place = event.target === explorer.toolbar.search.input ? inSearch : elsewhere;
  const action = (isChord(event) ? chord : place)(explorer, event);
  if (action) {
    event.preventDefault();
    action();
  }
}

function chord({ toolbar: { search } }: Explorer, event: KeyboardEvent): (() => void) | undefined {
  const key = event.altKey ? "" : shortcutKey(event);
  if (key === "Y" || (key === "Z" && event.shiftKey)) return () => search.redo();
  return key === "Z" ? () => search.undo() : undefined;
}

function inSearch(explorer: Explorer, { key }: KeyboardEvent): (() => void) | undefined {
  if (key === "Enter") return () => explorer.step(1, true);
  if (key === "ArrowDown" || key === "ArrowUp") return () => explorer.step(key === "ArrowDown" ? 1 : -1);
  return undefined;
}

function elsewhere(explorer: Explorer, { key, shiftKey, target }: KeyboardEvent): (() => void) | undefined {
  const { viewport } = explorer.diagram;
  const anywhere: Record<string, () => void> = {
    "/": () => explorer.toolbar.search.input.select(),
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
