/** Help for the call being typed and for what is under the pointer. It opens downwards, clear of earlier shapes. */

import { forEachDiagnostic } from "@codemirror/lint";
import { Prec, StateEffect, StateField } from "@codemirror/state";
import { EditorView, hoverTooltip, keymap, showTooltip, Tooltip, ViewPlugin, ViewUpdate } from "@codemirror/view";

import { element, prose } from "./dom";
import { askAt } from "./host";
import { Card, Signature } from "./protocol";

const DEBOUNCE_MS = 120;

function drawSignature({ name, parameters, active, help }: Signature): HTMLElement {
  const parts = parameters.flatMap((text, index) => [
    index ? ", " : "",
    index === active ? element("b", "hndl-active", text) : text,
  ]);
  const title = element("p", "hndl-card-title", element("b", "", name), "(", ...parts, ")");
  return element("div", "hndl-card hndl-signature", title, ...(help ? [element("p", "", ...prose(help))] : []));
}

function drawCard({ title, paragraphs, rows }: Card): HTMLElement {
  const facts = rows.flatMap(([key, value]) => [element("dt", "", key), element("dd", "", value)]);
  return element(
    "div",
    "hndl-card",
    element("p", "hndl-card-title", title),
    ...paragraphs.map((text) => element("p", "", ...prose(text))),
    ...(facts.length ? [element("dl", "", ...facts)] : []),
  );
}

const setSignature = StateEffect.define<Tooltip | null>();

const signature = StateField.define<Tooltip | null>({
  create: () => null,
  update(value, { changes, effects }) {
    const effect = effects.filter((effect) => effect.is(setSignature)).pop();
    return effect ? effect.value : value && { ...value, pos: changes.mapPos(value.pos) };
  },
  provide: (field) => showTooltip.from(field),
});

/** Typing opens the signature. It then follows the cursor until that leaves the call. */
class Signatures {
  private timer = 0;
  private version = 0;

  constructor(private readonly view: EditorView) {}

  update(update: ViewUpdate): void {
    const typed = update.transactions.some((step) => step.isUserEvent("input"));
    const moved = update.docChanged || update.selectionSet || update.focusChanged;
    if (typed || (moved && (this.timer || update.state.field(signature)))) {
      this.schedule();
    }
  }

  schedule(): void {
    this.destroy();
    this.timer = window.setTimeout(() => void this.show(), DEBOUNCE_MS);
  }

  destroy(): void {
    clearTimeout(this.timer);
    [this.timer, this.version] = [0, this.version + 1];
  }

  private async show(): Promise<void> {
    const { version, view } = this;
    const { head } = view.state.selection.main;
    const line = view.state.doc.lineAt(head);
    const inCall = /^\s+\S|\(/.test(view.state.sliceDoc(line.from, head));
    const card = view.hasFocus && inCall ? (await askAt(view.state, "signature", head))?.card : null;
    if (version === this.version) {
      this.timer = 0;
      const pos = line.from + Math.max(0, card ? line.text.lastIndexOf(`${card.name}(`, head - line.from) : 0);
      const tooltip = card ? { pos, create: () => ({ dom: drawSignature(card) }) } : null;
      view.dispatch({ effects: setSignature.of(tooltip) });
    }
  }
}

const signatures = ViewPlugin.fromClass(Signatures);

function openSignature(view: EditorView): boolean {
  const { from, empty } = view.state.selection.main;
  const afterCode = empty && !!view.state.sliceDoc(view.state.doc.lineAt(from).from, from).trim();
  if (afterCode) {
    view.plugin(signatures)?.schedule();
  }
  return afterCode; // elsewhere the key dedents
}

function closeSignature(view: EditorView): boolean {
  const open = !!view.state.field(signature);
  view.plugin(signatures)?.destroy();
  view.dispatch({ effects: setSignature.of(null) });
  return open;
}

const hover = hoverTooltip(
  async (view, position) => {
    const { state } = view;
    const found: { pos: number; end: number; dom: Node }[] = [];
    forEachDiagnostic(state, ({ renderMessage }, pos, end) => {
      if (renderMessage && pos <= position && position <= end) {
        found.push({ pos, end, dom: renderMessage(view) });
      }
    });
    if (found.length) {
      return { ...found[0], create: () => ({ dom: element("div", "", ...found.map(({ dom }) => dom)) }) };
    }
    const word = state.wordAt(position);
    const card = word && (await askAt(state, "hover", word.to))?.card;
    return card ? { pos: word.from, end: word.to, create: () => ({ dom: drawCard(card) }) } : null;
  },
  { hideOnChange: true, hoverTime: 300 },
);

export const cards = [
  signature,
  signatures,
  hover,
  Prec.highest(
    keymap.of([
      { key: "Shift-Tab", run: openSignature, stopPropagation: true },
      { key: "Escape", run: closeSignature, stopPropagation: true },
    ]),
  ),
];
