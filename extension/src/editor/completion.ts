/** The completion list. It takes the place of JupyterLab's own, which knows nothing of the language. */

import {
  acceptCompletion,
  autocompletion,
  closeCompletion,
  Completion,
  CompletionContext,
  CompletionResult,
  currentCompletions,
  insertCompletionText,
  moveCompletionSelection,
  selectedCompletion,
  startCompletion,
} from "@codemirror/autocomplete";
import { Prec } from "@codemirror/state";
import { EditorView, KeyBinding, keymap } from "@codemirror/view";

import { askAt } from "./host";

const RANK: Record<string, number> = { value: 4, argument: 3, tensor: 2, constant: 2, block: 2, option: 1 };

/** The latest patient request. They queue behind a running cell, so the next waits here, where it can be dropped. */
let waiting: Promise<unknown> = Promise.resolve();

/** Operators and blocks bring their brackets, with the cursor between them. */
function insertCall(view: EditorView, { label }: Completion, from: number, to: number): void {
  const text = view.state.sliceDoc(to, to + 1) === "(" ? label : `${label}()`;
  const selection = { anchor: from + label.length + 1 };
  view.dispatch({ ...insertCompletionText(view.state, text, from, to), selection });
}

async function source(context: CompletionContext): Promise<CompletionResult | null> {
  const begun = context.matchBefore(/(?:[\p{L}_][\p{L}\p{N}_]*|[=(,]\s*["'][^"']*|\s--?|@)$/u);
  if (!context.explicit && !begun && !context.matchBefore(/\w=$/)) {
    return null;
  }
  let reply = await askAt(context.state, "complete", context.pos);
  if (reply && !reply.items) {
    await waiting;
    reply = context.aborted ? null : await (waiting = askAt(context.state, "complete", context.pos, true));
  }
  // After a bare "=" the list opens by itself only where the argument has a few values to choose from.
  if (!reply?.items?.some(({ kind }) => context.explicit || begun || kind === "value")) {
    return null;
  }
  const options = reply.items.map(({ text, kind, detail }, index) => ({
    label: text,
    type: kind,
    detail: detail.replaceAll("`", ""),
    boost: RANK[kind] ?? 0,
    sortText: [kind === "operator" && reply.word ? text.length : 0, index].map((n) => `${n}`.padStart(6, "0")).join(),
    apply: kind === "operator" || kind === "block" ? insertCall : undefined,
  }));
  const from = context.pos - reply.word!.length;
  const quoted = /["']/.test(context.state.sliceDoc(from - 1, from));
  return { from, options, validFor: quoted ? /^[^"']*$/ : /^-{0,2}[\p{L}_][\p{L}\p{N}_-]*$/u };
}

/** Tab completes, except where it indents. */
function tab(view: EditorView): boolean {
  const { state } = view;
  if (currentCompletions(state).length) {
    if (!selectedCompletion(state)) {
      moveCompletionSelection(true)(view);
    }
    acceptCompletion(view);
    return true;
  }
  const { from, empty } = state.selection.main;
  return empty && !!state.sliceDoc(state.doc.lineAt(from).from, from).trim() && startCompletion(view);
}

const keys: KeyBinding[] = [
  { key: "Tab", run: tab },
  { key: "Ctrl-Space", run: startCompletion },
  { key: "Enter", run: acceptCompletion },
  { key: "Escape", run: (view) => !!currentCompletions(view.state).length && closeCompletion(view) },
  { key: "ArrowDown", run: moveCompletionSelection(true) },
  { key: "ArrowUp", run: moveCompletionSelection(false) },
  { key: "PageDown", run: moveCompletionSelection(true, "page") },
  { key: "PageUp", run: moveCompletionSelection(false, "page") },
];

export const completion = [
  autocompletion({
    override: [source],
    defaultKeymap: false,
    selectOnOpen: false, // so that Enter starts a new line unless an entry was chosen
    interactionDelay: 0,
    tooltipClass: () => "hndl-completions",
    activateOnCompletion: ({ type }) => type === "argument" || type === "option",
  }),
  Prec.highest(keymap.of(keys.map((binding) => ({ ...binding, stopPropagation: true })))),
];
