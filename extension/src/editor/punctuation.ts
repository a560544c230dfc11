/**
 * The brackets, quotes and `=` that a completion writes never get in a typist's way: typing them anyway adds nothing,
 * and leaving them out loses nothing. This holds whether or not JupyterLab closes brackets itself.
 */

import { ChangeDesc, EditorState, MapMode, Prec, StateEffect, StateField } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";

import { unclosed } from "./text";

/** The offsets of a call's brackets. */
interface Brackets {
  open: number;
  close: number;
  needsArguments: boolean;
}

interface Supplied {
  /** The completed calls that the cursor is in, outermost first. */
  calls: Brackets[];
  /** What the completion ended with, until the next key. */
  mark: string | null;
  /** Where a typed `(` was taken for the supplied one, on this line. */
  skipped: number[];
}

/** Code that ends so goes on, perhaps on the next line. */
const UNFINISHED = /[,=:+\-*/%([{]$/;

export const supplyBrackets = StateEffect.define<Brackets>();
export const supplyMark = StateEffect.define<string>();
const skipMark = StateEffect.define<null>();
const restoreBracket = StateEffect.define<null>();

function mapCall(call: Brackets, changes: ChangeDesc): Brackets[] {
  const open = changes.mapPos(call.open, 1, MapMode.TrackAfter);
  const close = changes.mapPos(call.close, 1, MapMode.TrackAfter);
  return open === null || close === null ? [] : [{ ...call, open, close }];
}

const supplied = StateField.define<Supplied>({
  create: () => ({ calls: [], mark: null, skipped: [] }),
  update(value, step) {
    const { head } = step.newSelection.main;
    let { calls, mark, skipped } = value;
    if (step.docChanged || !step.newSelection.eq(step.startState.selection)) {
      const lineStart = step.newDoc.lineAt(head).from;
      calls = calls.flatMap((call) => mapCall(call, step.changes));
      calls = calls.filter(({ open, close }) => open < head && head <= close);
      mark = null;
      skipped = step.isUserEvent("input") || step.isUserEvent("delete") ? skipped : [];
      skipped = skipped.flatMap((at) => step.changes.mapPos(at, -1, MapMode.TrackBefore) ?? []);
      skipped = skipped.filter((at) => lineStart < at && at <= head);
    }
    for (const effect of step.effects) {
      if (effect.is(supplyBrackets)) {
        calls = [...calls, effect.value];
      } else if (effect.is(supplyMark)) {
        mark = effect.value;
      } else if (effect.is(skipMark)) {
        skipped = mark === "(" ? [...skipped, head] : skipped;
        mark = null;
      } else if (effect.is(restoreBracket)) {
        skipped = skipped.slice(0, -1);
      }
    }
    return { calls, mark, skipped };
  },
});

/** The position of the only cursor, or `null` for a selection or several cursors. */
function onlyCursor({ selection, readOnly }: EditorState): number | null {
  return selection.ranges.length === 1 && selection.main.empty && !readOnly ? selection.main.head : null;
}

/** Write `text` in place of a range, as if it had been typed. */
function type(view: EditorView, from: number, to: number, text: string): true {
  view.dispatch({
    changes: { from, to, insert: text },
    selection: { anchor: from + text.length },
    userEvent: "input.type",
    scrollIntoView: true,
  });
  return true;
}

/** A `)` that would close the completed call steps over the supplied one. */
function stepOver(view: EditorView, cursor: number): boolean {
  const { state } = view;
  const call = state.field(supplied).calls.at(-1);
  if (!call || state.sliceDoc(cursor, call.close).trim()) {
    return false;
  }
  const { brackets, quote, inComment } = unclosed(state.sliceDoc(call.open, cursor));
  return brackets === ")" && !quote && !inComment && type(view, cursor, call.close + 1, ")");
}

/** A `)` that closes nothing shows that the skipped `(` was meant, as in `max_pool((2, 3))`. */
function restoreSkipped(view: EditorView, cursor: number): boolean {
  const { state } = view;
  const at = state.field(supplied).skipped.at(-1);
  if (at === undefined) {
    return false;
  }
  const { brackets, quote, inComment } = unclosed(state.sliceDoc(0, cursor));
  if (brackets || quote || inComment) {
    return false;
  }
  view.dispatch({
    changes: [
      { from: at, insert: "(" },
      { from: cursor, insert: ")" },
    ],
    selection: { anchor: cursor + 2 },
    effects: restoreBracket.of(null),
    userEvent: "input.type",
  });
  return true;
}

/** The outermost completed call that is finished at the cursor, but for the closers that follow it there. */
function finishedCall(state: EditorState, cursor: number): Brackets | undefined {
  const { calls } = state.field(supplied);
  const innermost = calls.at(-1);
  if (!innermost) {
    return undefined;
  }
  const written = state.sliceDoc(innermost.open + 1, cursor).trim();
  if (written ? UNFINISHED.test(written) : innermost.needsArguments) {
    return undefined;
  }
  return calls.find(({ open, close }) => {
    const inside = state.sliceDoc(open, cursor);
    const { brackets, quote } = unclosed(inside);
    // A call of several lines is left by its `)` alone, since that often gets a line of its own.
    return !inside.includes("\n") && state.sliceDoc(cursor, close + 1) === quote + brackets;
  });
}

/** Move out of a finished call, with any spaces before the cursor, and type `text` there. */
function leave(view: EditorView, cursor: number, text: string): boolean {
  const { state } = view;
  const call = finishedCall(state, cursor);
  if (!call) {
    return false;
  }
  const inside = state.sliceDoc(call.open, cursor);
  const inString = !!unclosed(inside).quote;
  if (inString && text) {
    return false;
  }
  const spaces = inString ? "" : inside.slice(inside.trimEnd().length);
  const closers = state.sliceDoc(cursor, call.close + 1);
  return type(view, cursor - spaces.length, call.close + 1, closers + spaces + text);
}

function onInput(view: EditorView, from: number, to: number, text: string): boolean {
  const cursor = onlyCursor(view.state);
  if (from !== cursor || to !== cursor || view.composing) {
    return false;
  } else if (text === view.state.field(supplied).mark) {
    view.dispatch({ effects: skipMark.of(null) });
    return true;
  } else if (text === ")") {
    return stepOver(view, cursor) || restoreSkipped(view, cursor);
  }
  return (text === ";" || text === "#") && leave(view, cursor, text);
}

function beforeNewLine(view: EditorView): false {
  const cursor = onlyCursor(view.state);
  if (cursor !== null) {
    leave(view, cursor, "");
  }
  return false; // JupyterLab goes on to break the line
}

function deleteEmptyBrackets(view: EditorView): boolean {
  const call = view.state.field(supplied).calls.at(-1);
  if (!call || call.close !== call.open + 1 || onlyCursor(view.state) !== call.close) {
    return false;
  }
  view.dispatch({ changes: { from: call.open, to: call.close + 1 }, userEvent: "delete.backward" });
  return true;
}

export const punctuation = [
  supplied,
  Prec.highest(EditorView.inputHandler.of(onInput)),
  Prec.highest(
    keymap.of([
      { key: "Enter", run: beforeNewLine },
      { key: "Backspace", run: deleteEmptyBrackets },
    ]),
  ),
];
