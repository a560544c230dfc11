/** Help for what is under the pointer. It opens downwards, clear of earlier shapes. */

import { forEachDiagnostic } from "@codemirror/lint";
import { hoverTooltip } from "@codemirror/view";

import { element, prose } from "./dom";
import { askAt } from "./host";
import { Card } from "./protocol";

function drawCard({ title, paragraphs, rows, reasons = [] }: Card): HTMLElement {
  const facts = rows.flatMap(([key, value]) => [element("dt", "", key), element("dd", "", value)]);
  const why = reasons.flatMap(({ title, steps }) => [
    element("dt", "", title),
    element("dd", "", ...steps.map((step) => element("div", "", step))),
  ]);
  return element(
    "div",
    "hndl-card",
    element("p", "hndl-card-title", title),
    ...paragraphs.map((text) => element("p", "", ...prose(text))),
    ...(facts.length ? [element("dl", "", ...facts)] : []),
    ...(why.length ? [element("dl", "hndl-card-reasons", ...why)] : []),
  );
}

export const hover = hoverTooltip(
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
