/** What the text around a position is, as far as brackets, quotes and comments tell. It need not parse. */

import { EditorState } from "@codemirror/state";

const CLOSERS: Record<string, string> = { "(": ")", "[": "]", "{": "}" };
const TOKEN = /#.*|"(?:[^"\\\n]|\\.)*(")?|'(?:[^'\\\n]|\\.)*(')?|[()[\]{}]/g;

export interface Unclosed {
  /** The brackets that would close the open ones, innermost first. */
  brackets: string;
  /** The quote of the string that the text ends in, if any. */
  quote: string;
  inComment: boolean;
}

export function unclosed(text: string): Unclosed {
  const open = { brackets: "", quote: "", inComment: false };
  for (const match of text.matchAll(TOKEN)) {
    const mark = match[0][0];
    const reachesEnd = match.index + match[0].length === text.length;
    if (mark === "#") {
      open.inComment = reachesEnd;
    } else if (mark === '"' || mark === "'") {
      open.quote = reachesEnd && !match[1] && !match[2] ? mark : "";
    } else if (mark in CLOSERS) {
      open.brackets = CLOSERS[mark] + open.brackets;
    } else {
      open.brackets = open.brackets.slice(1);
    }
  }
  return open;
}

export function lineBefore(state: EditorState, position: number): string {
  return state.sliceDoc(state.doc.lineAt(position).from, position);
}

export function lineAfter(state: EditorState, position: number): string {
  return state.sliceDoc(position, state.doc.lineAt(position).to);
}

export function openQuote(state: EditorState, position: number): string {
  return unclosed(lineBefore(state, position)).quote;
}

/** Whether there is a cursor with something before it on its line. Elsewhere Tab and Shift+Tab indent. */
export function followsText(state: EditorState): boolean {
  const { head, empty } = state.selection.main;
  return empty && lineBefore(state, head).trim() !== "";
}
