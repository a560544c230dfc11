/** Marks the line that an output points at. */

import { StateEffect, StateField, Text } from "@codemirror/state";
import { Decoration, DecorationSet, EditorView } from "@codemirror/view";

import { LinePointer } from "../events";

const point = StateEffect.define<LinePointer | null>();
const mark = Decoration.line({ class: "hndl-pointed" });

/** The line may have moved since the cell ran, so the nearest one that still says the same is taken. */
function find(doc: Text, { line, text }: LinePointer): number | undefined {
  for (let distance = 0; distance <= doc.lines + line; distance++) {
    for (const number of [line + distance, line - distance]) {
      if (number >= 1 && number <= doc.lines && doc.line(number).text.trim() === text.trim()) {
        return doc.line(number).from;
      }
    }
  }
  return undefined;
}

export const pointer = StateField.define<DecorationSet>({
  create: () => Decoration.none,
  update(marks, { docChanged, effects, newDoc }) {
    const effect = effects.filter((effect) => effect.is(point)).pop();
    if (!effect) {
      return docChanged ? Decoration.none : marks;
    }
    const start = effect.value ? find(newDoc, effect.value) : undefined;
    return start === undefined ? Decoration.none : Decoration.set(mark.range(start));
  },
  provide: (field) => EditorView.decorations.from(field),
});

/** Handle a `POINT_AT_LINE` event for the editor inside `container`. */
export function pointAt(container: Element, event: Event): void {
  const dom = container.querySelector<HTMLElement>(".hndl-editor");
  const { detail } = event as CustomEvent<LinePointer | null>;
  const sound = detail && typeof detail.text === "string" && Number.isInteger(detail.line) && detail.line < 1e6;
  if (dom) {
    EditorView.findFromDOM(dom)?.dispatch({ effects: point.of(sound ? detail : null) });
  }
}
