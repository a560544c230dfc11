/** The signature of the call being typed, on a card that keeps clear of the shapes. */

import { Prec, StateEffect, StateField } from "@codemirror/state";
import {
  EditorView,
  keymap,
  Rect,
  repositionTooltips,
  showTooltip,
  Tooltip,
  TooltipView,
  ViewPlugin,
  ViewUpdate,
} from "@codemirror/view";

import { element, prose } from "./dom";
import { askAt } from "./host";
import { Signature } from "./protocol";
import { followsText, lineBefore } from "./text";

const DEBOUNCE_MS = 120;
/** In pixels. */
const GAP = 8;
const WIDEST = 640;
const NARROWEST = 200;

function draw({ name, parameters, active, help }: Signature): HTMLElement {
  const parts = parameters.flatMap((text, index) => [
    index ? ", " : "",
    index === active ? element("b", "hndl-active", text) : text,
  ]);
  const title = element("p", "hndl-card-title", element("b", "", name), "(", ...parts, ")");
  return element("div", "hndl-card hndl-signature", title, ...(help ? [element("p", "", ...prose(help))] : []));
}

/** The part of the page in which the editor's lines can be seen. */
function visibleBand(view: EditorView): { top: number; bottom: number } {
  const band = { top: 0, bottom: window.innerHeight };
  const panel = view.dom.closest(".jp-Notebook, .jp-FileEditor")?.getBoundingClientRect();
  return panel ? { top: Math.max(band.top, panel.top), bottom: Math.min(band.bottom, panel.bottom) } : band;
}

/** How far right the shapes in view reach. */
function shapesEnd(view: EditorView, { top, bottom }: { top: number; bottom: number }): number {
  const boxes = [...view.contentDOM.querySelectorAll(".hndl-note-text")].map((shape) => shape.getBoundingClientRect());
  return Math.max(0, ...boxes.filter((box) => box.bottom > top && box.top < bottom).map((box) => box.right));
}

/**
 * Where the card hangs: under the last line or, if there is no room there, to the right of the shapes. A long and
 * narrow editor has neither place, and the card lies along the edge of the view that is farther from the cursor.
 */
function anchor(view: EditorView, card: HTMLElement, position: number): Rect | null {
  const call = view.coordsAtPos(position);
  const band = visibleBand(view);
  if (!call || call.bottom < band.top || call.top > band.bottom) {
    return null;
  }
  const at = (left: number, y: number) => ({ left, right: left, top: y, bottom: y });
  const editor = view.scrollDOM.getBoundingClientRect();
  const textEnd = view.documentTop + view.lineBlockAt(view.state.doc.length).bottom + GAP;

  card.style.maxWidth = `${Math.max(NARROWEST, Math.min(WIDEST, editor.right - call.left))}px`;
  const height = card.offsetHeight;
  if (textEnd + height <= band.bottom) {
    return at(call.left, textEnd);
  }
  const left = Math.max(call.left, shapesEnd(view, band) + GAP);
  const room = window.innerWidth - GAP - left;
  if (room >= NARROWEST) {
    card.style.maxWidth = `${Math.min(WIDEST, room)}px`;
    const fitsBelow = call.bottom + card.offsetHeight <= band.bottom;
    return at(left, fitsBelow ? call.bottom : call.top - card.offsetHeight);
  }
  const inUpperHalf = call.top < (band.top + band.bottom) / 2;
  return at(call.left, inUpperHalf ? band.bottom - height : band.top);
}

function tooltip(pos: number, signature: Signature): Tooltip {
  function create(view: EditorView): TooltipView {
    const dom = draw(signature);
    return {
      dom,
      overlap: true,
      resize: false,
      getCoords: (position) => anchor(view, dom, position)!, // CodeMirror hides a tooltip that has none
      update: ({ transactions }) => transactions.length && repositionTooltips(view), // new shapes may be wider
    };
  }
  return { pos, create, strictSide: true, clip: false };
}

const setCard = StateEffect.define<Tooltip | null>();

const card = StateField.define<Tooltip | null>({
  create: () => null,
  update(value, { changes, effects }) {
    const effect = effects.filter((effect) => effect.is(setCard)).pop();
    return effect ? effect.value : value && { ...value, pos: changes.mapPos(value.pos) };
  },
  provide: (field) => showTooltip.from(field),
});

/** Typing opens the signature. It then follows the cursor until that leaves the call. */
class Signatures {
  private timer = 0;
  private version = 0;
  private request: Promise<unknown> = Promise.resolve();

  constructor(private readonly view: EditorView) {}

  update(update: ViewUpdate): void {
    const typed = update.transactions.some((step) => step.isUserEvent("input"));
    const moved = update.docChanged || update.selectionSet || update.focusChanged;
    if (typed || (moved && (this.timer || update.state.field(card)))) {
      this.schedule();
    }
  }

  schedule(): void {
    this.destroy();
    this.timer = window.setTimeout(() => void this.show(), DEBOUNCE_MS);
  }

  destroy(): void {
    clearTimeout(this.timer);
    this.timer = 0;
    this.version++;
  }

  /** One request is out at a time, so a slow kernel is never handed a backlog. */
  private async ask(position: number): Promise<Signature | null> {
    const { version } = this;
    await this.request;
    if (version !== this.version) {
      return null;
    }
    const request = askAt(this.view.state, "signature", position);
    this.request = request;
    return (await request)?.card ?? null;
  }

  private async show(): Promise<void> {
    const { version, view } = this;
    const { head } = view.state.selection.main;
    const before = lineBefore(view.state, head);
    const inCall = /^\s+\S|\(/.test(before);
    const found = view.hasFocus && inCall ? await this.ask(head) : null;
    if (version === this.version) {
      this.timer = 0;
      const column = found ? Math.max(0, before.lastIndexOf(`${found.name}(`)) : 0;
      view.dispatch({ effects: setCard.of(found ? tooltip(head - before.length + column, found) : null) });
    }
  }
}

const signatures = ViewPlugin.fromClass(Signatures);

function open(view: EditorView): boolean {
  if (!followsText(view.state)) {
    return false;
  }
  view.plugin(signatures)?.schedule();
  return true;
}

function close(view: EditorView): boolean {
  const wasOpen = !!view.state.field(card);
  view.plugin(signatures)?.destroy();
  view.dispatch({ effects: setCard.of(null) });
  return wasOpen;
}

export const signature = [
  card,
  signatures,
  Prec.highest(
    keymap.of([
      { key: "Shift-Tab", run: open, stopPropagation: true },
      { key: "Escape", run: close, stopPropagation: true },
    ]),
  ),
];
