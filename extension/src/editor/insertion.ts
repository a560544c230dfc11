/** Write an accepted completion, with the punctuation that belongs to it. */

import { Completion, insertCompletionText, pickedCompletion } from "@codemirror/autocomplete";
import { EditorSelection, EditorState, StateEffect } from "@codemirror/state";
import { EditorView } from "@codemirror/view";

import { Item } from "./protocol";
import { supplyBrackets, supplyMark } from "./punctuation";
import { lineAfter, openQuote, unclosed } from "./text";

interface Insertion {
  text: string;
  /** How many characters after the cursor it replaces. */
  overwrites: number;
  /** The mark that it ends with, which a typist may not expect and type again. */
  mark?: string;
  /** A `)` is written after the cursor. */
  closesCall?: boolean;
}

/** The length of the rest of the word after the cursor, if `text` ends that way too, as `_pool` in `av|_pool`. */
function sharedEnd(text: string, after: string): number {
  const rest = /^[\p{L}\p{N}_]*/u.exec(after)![0];
  return text.endsWith(rest) ? rest.length : 0;
}

/** Write `text` and then `mark`, unless that stands there already. */
function withMark(text: string, mark: string, after: string): Insertion {
  const shared = sharedEnd(text, after);
  const present = after.startsWith(mark, shared);
  return { text: text + mark, overwrites: present ? shared + 1 : shared, mark, closesCall: mark === "(" && !present };
}

/** A value takes the place of the whole string, which it closes. */
function asString(text: string, quote: string, after: string): Insertion {
  const isClosed = !unclosed(quote + after).quote;
  return { text: text + quote, overwrites: isClosed ? after.indexOf(quote) + 1 : 0, mark: quote };
}

function insertionOf({ text, kind, needs_arguments }: Item, state: EditorState, position: number): Insertion {
  const after = lineAfter(state, position);
  const quote = openQuote(state, position);
  if (quote) {
    return asString(text, quote, after);
  } else if (kind === "operator" || kind === "block") {
    return withMark(text, "(", after);
  } else if (text.endsWith("=")) {
    return withMark(text.slice(0, -1), "=", after);
  } else if (kind === "option" && needs_arguments) {
    return withMark(text, " ", after);
  }
  return { text, overwrites: sharedEnd(text, after) };
}

export function insert(view: EditorView, item: Item, completion: Completion, from: number, to: number): void {
  const { state } = view;
  const { text, overwrites, mark, closesCall } = insertionOf(item, state, to);
  const closer = closesCall ? ")" : "";
  const edit = insertCompletionText(state, text + closer, from, to + overwrites);
  const { ranges, mainIndex } = state.update(edit).newSelection;
  const selection = EditorSelection.create(
    ranges.map(({ head }) => EditorSelection.cursor(head - closer.length)),
    mainIndex,
  );
  const cursor = selection.main.head;
  const effects: StateEffect<unknown>[] = mark ? [supplyMark.of(mark)] : [];
  if (closesCall) {
    effects.push(supplyBrackets.of({ open: cursor - 1, close: cursor, needsArguments: !!item.needs_arguments }));
  }
  view.dispatch({ ...edit, selection, effects, annotations: pickedCompletion.of(completion) });
}
