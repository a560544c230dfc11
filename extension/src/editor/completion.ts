/** The completion list. It takes the place of JupyterLab's own, which knows nothing of the language. */

import {
  acceptCompletion,
  autocompletion,
  closeCompletion,
  Completion,
  CompletionContext,
  CompletionResult,
  completionStatus,
  currentCompletions,
  moveCompletionSelection,
  selectedCompletion,
  startCompletion,
} from "@codemirror/autocomplete";
import { EditorState, Prec } from "@codemirror/state";
import { EditorView, KeyBinding, keymap } from "@codemirror/view";

import { setDelay, waitsForCell } from "./hints";
import { askAt, host, WAITING_FOR_CELL } from "./host";
import { insert } from "./insertion";
import { isFlagsLine } from "./language";
import { Item, Reply } from "./protocol";
import { punctuation } from "./punctuation";
import { followsText, lineBefore, openQuote } from "./text";
import { holdKeys, typeahead } from "./typeahead";

const BEGUN_IN_CODE = /(?:[\p{L}_][\p{L}\p{N}_]*|[=(\[,]\s*["'][^"']*)$/u;
const BEGUN_IN_FLAGS = /(?:[\p{L}_][\p{L}\p{N}_]*|\s-[\w-]*|@)$/u;
const BEFORE_VALUE = /(?:\w=|\s--[\w-]+\s)$/;
/** CodeMirror scores a whole match 100 above a prefix. This takes that back, so that `padding=` beats `pad`. */
const BELOW_KEYWORDS = -101;

/** The latest patient request. They queue behind a running cell, so the next waits here, where it can be dropped. */
let patientRequest: Promise<unknown> = Promise.resolve();

function hasBegunWord(state: EditorState, position: number): boolean {
  const before = lineBefore(state, position);
  return (isFlagsLine(before) ? BEGUN_IN_FLAGS : BEGUN_IN_CODE).test(before);
}

function opensByItself(state: EditorState, position: number): boolean {
  return hasBegunWord(state, position) || BEFORE_VALUE.test(lineBefore(state, position));
}

/** Ask for entries that take slow work, such as a checkpoint's layers, and say so on the line meanwhile. */
async function askPatiently(context: CompletionContext, work: string): Promise<Reply<"complete"> | null> {
  const view = context.view!;

  function say(reason: string | null): void {
    view.dispatch({ effects: setDelay.of({ of: "completions", reason, at: view.state.selection.main.head }) });
  }

  function onWait(reason: string | null): void {
    if (!context.aborted) {
      say(reason ? `${work}: ${reason}` : work);
    }
  }

  // CodeMirror starts no query while one is out, so this one gives way to whatever is typed next.
  context.addEventListener("abort", () => queueMicrotask(() => say(null)), { onDocChange: true });
  onWait(view.state.facet(host).waitsForCell?.(true) ? WAITING_FOR_CELL : null);
  await patientRequest;
  if (context.aborted) {
    return null;
  }
  const request = askAt(context.state, "complete", context.pos, { patient: true, onWait });
  patientRequest = request;
  const reply = await request;
  if (!context.aborted) {
    say(null);
  }
  return reply;
}

/** Entries that match equally well keep the kernel's order. */
function toCompletions(items: Item[]): Completion[] {
  const firstKeyword = items.findIndex(({ text }) => text.endsWith("="));
  return items.map((item, index) => {
    const isCall = item.kind === "operator" || item.kind === "block";
    return {
      label: item.text.replace(/^"(.+)"$/, "$1"), // so that `d` finds `"down2"`
      displayLabel: item.text,
      type: item.kind,
      detail: item.detail.replaceAll("`", ""),
      boost: isCall && firstKeyword >= 0 && firstKeyword < index ? BELOW_KEYWORDS : 0,
      sortText: `${index}`.padStart(6, "0"),
      apply: (view, completion, from, to) => insert(view, item, completion, from, to),
    };
  });
}

/** The matched ranges of a label, in the text that is displayed for it. */
function getMatch({ label, displayLabel }: Completion, matched: readonly number[] = []): number[] {
  const shift = displayLabel === label ? 0 : 1;
  return matched.map((offset) => offset + shift);
}

/** What the word may become without a new list. */
function validFor(state: EditorState, position: number, word: string): RegExp | undefined {
  if (openQuote(state, position)) {
    return /^[^"']*$/;
  } else if (word.startsWith("-")) {
    return /^-[\w-]*$/;
  }
  // The kernel orders operators for browsing until a word is begun.
  return word ? /^[\p{L}_][\p{L}\p{N}_]*$/u : undefined;
}

async function source(context: CompletionContext): Promise<CompletionResult | null> {
  const { state, pos, explicit } = context;
  if (!explicit && !opensByItself(state, pos)) {
    return null;
  }
  let reply = await askAt(state, "complete", pos);
  if (reply && !reply.items && !context.aborted) {
    reply = await askPatiently(context, reply.pending[0]);
  }
  if (!reply?.items?.length) {
    return null;
  }
  // After a bare "=" the list opens by itself only where the argument has a few values to choose from.
  if (!explicit && !hasBegunWord(state, pos) && !reply.items.some(({ kind }) => kind === "value")) {
    return null;
  }
  const word = reply.word!;
  return {
    from: pos - word.length,
    options: toCompletions(reply.items),
    validFor: validFor(state, pos, word),
    getMatch,
  };
}

/** Take the chosen entry, or else the first. Says whether there was a list. */
function accept(view: EditorView): boolean {
  if (!currentCompletions(view.state).length) {
    return false;
  }
  if (!selectedCompletion(view.state)) {
    moveCompletionSelection(true)(view);
  }
  acceptCompletion(view);
  return true;
}

/** Tab completes, except where it indents. It does the same whether or not the list has had the time to open. */
function tab(view: EditorView): boolean {
  if (accept(view)) {
    return true;
  }
  const { state } = view;
  if (!followsText(state)) {
    return false;
  }
  const isComing = (now: EditorState) => completionStatus(now) === "pending" && !waitsForCell(now);
  if (isComing(state) && opensByItself(state, state.selection.main.head)) {
    holdKeys(view, { lasts: isComing, atEnd: () => accept(view) || startCompletion(view) });
    return true;
  }
  return startCompletion(view);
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
    activateOnTypingDelay: 20, // each key restarts this delay, so it must be shorter than a fast typist's
    tooltipClass: () => "hndl-completions",
    activateOnCompletion: ({ type }) => type === "argument" || type === "option",
  }),
  Prec.highest(keymap.of(keys.map((binding) => ({ ...binding, stopPropagation: true })))),
  punctuation,
  typeahead,
];
