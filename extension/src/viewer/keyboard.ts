/** What keys do inside an output, and which of them the program around it still gets. */

import { ZOOM_STEP } from "./diagram";
import type { SearchBox } from "./search-box";
import type { Viewport } from "./viewport";

export type RowAction = "fold" | "unfold" | "toggle";

/** What the keys work on. */
export interface Controls {
  search: SearchBox;
  viewport: Viewport;
  /** The elements in which the arrow keys move the selection. */
  panes: HTMLElement[];
  step(rows: number, wrap?: boolean): void;
  act(action: RowAction): void;
  escape(): void;
}

type Action = (() => void) | undefined;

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

/** The key as a shortcut names it. JupyterLab goes by the key code, which is a Latin letter whatever the alphabet. */
function shortcutKey({ key, keyCode }: KeyboardEvent): string {
  if (keyCode >= 65 && keyCode <= 90) return String.fromCharCode(keyCode);
  return key === "_" ? "-" : key;
}

const isChord = ({ ctrlKey, metaKey, altKey }: KeyboardEvent) => ctrlKey || metaKey || altKey;

/** Saving, running the cell and the like work from an output as from anywhere else. */
export function isForHost(event: KeyboardEvent): boolean {
  if (/^F\d+$/.test(event.key)) return true;
  if (!isChord(event)) return event.shiftKey && event.key === "Enter";
  const key = shortcutKey(event);
  if (EDITING.test(key) || (key === "C" && !event.shiftKey)) return false;
  // Many keyboards type brackets with Option or AltGr.
  return !(event.altKey && event.key.length === 1 && event.target instanceof HTMLInputElement);
}

export function handleKey(controls: Controls, event: KeyboardEvent): void {
  if (isForHost(event)) return;
  event.stopPropagation();
  if (event.isComposing) return;
  if (event.key === "Escape") controls.escape();
  const action = actionFor(controls, event);
  if (action) {
    event.preventDefault();
    action();
  }
}

function actionFor(controls: Controls, event: KeyboardEvent): Action {
  if (isChord(event)) return chord(controls, event);
  return event.target === controls.search.input ? inSearch(controls, event) : elsewhere(controls, event);
}

function chord({ search }: Controls, event: KeyboardEvent): Action {
  const key = event.altKey ? "" : shortcutKey(event);
  if (key === "Y" || (key === "Z" && event.shiftKey)) return () => search.redo();
  return key === "Z" ? () => search.undo() : undefined;
}

function inSearch({ step }: Controls, { key }: KeyboardEvent): Action {
  if (key === "Enter") return () => step(1, true);
  if (key === "ArrowDown") return () => step(1);
  return key === "ArrowUp" ? () => step(-1) : undefined;
}

function elsewhere({ search, viewport, panes, step, act }: Controls, { key, shiftKey, target }: KeyboardEvent): Action {
  const anywhere: Record<string, () => void> = {
    "/": () => search.input.select(),
    "+": () => viewport.zoom(ZOOM_STEP),
    "=": () => viewport.zoom(ZOOM_STEP),
    "-": () => viewport.zoom(1 / ZOOM_STEP),
    "0": () => viewport.fit(),
  };
  const inPanes: Record<string, () => void> = {
    ArrowDown: () => step(1),
    ArrowUp: () => step(-1),
    PageDown: () => step(PAGE_ROWS),
    PageUp: () => step(-PAGE_ROWS),
    End: () => step(Infinity),
    Home: () => step(-Infinity),
    ArrowLeft: () => act("fold"),
    ArrowRight: () => act("unfold"),
    Enter: () => act("toggle"),
    " ": () => act("toggle"),
  };
  if (shiftKey && key in DIRECTIONS) {
    const [x, y] = DIRECTIONS[key];
    return () => viewport.pan(x * PAN_STEP, y * PAN_STEP);
  }
  const inPane = panes.includes(target as HTMLElement);
  return anywhere[key] ?? (inPane ? inPanes[key] : undefined);
}
