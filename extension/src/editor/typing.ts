/** Typing that goes to the editor's state directly, and not through the browser's editing of the page. */

import { EditorState } from "@codemirror/state";
import { EditorView } from "@codemirror/view";

/** Type `text` as CodeMirror does after the browser has, so that brackets close and completion starts. */
export function write(view: EditorView, text: string): void {
  const { state } = view;
  const { from, to } = state.selection.main;
  const plain = () => state.update(state.replaceSelection(text), { userEvent: "input.type", scrollIntoView: true });
  if (!state.readOnly && !state.facet(EditorView.inputHandler).some((take) => take(view, from, to, text, plain))) {
    view.dispatch(plain());
  }
}

function selectsLines({ doc, selection }: EditorState): boolean {
  return doc.lineAt(selection.main.from).to < selection.main.to;
}

/** What a deletion of this input type would take, if that includes a line break. */
function deletedLines(state: EditorState, inputType: string): { from: number; to: number } | null {
  const { from, to, empty } = state.selection.main;
  const line = state.doc.lineAt(from);
  if (!empty) {
    return selectsLines(state) ? { from, to } : null;
  } else if (inputType.endsWith("Backward") && from === line.from && from > 0) {
    return { from: from - 1, to };
  } else if (inputType.endsWith("Forward") && to === line.to && to < state.doc.length) {
    return { from, to: to + 1 };
  }
  return null;
}

function deleteLines(view: EditorView, inputType: string): boolean {
  const changes = view.state.readOnly ? null : deletedLines(view.state, inputType);
  if (changes) {
    view.dispatch({ changes, userEvent: "delete", scrollIntoView: true });
  }
  return !!changes;
}

/**
 * To join two lines, a browser copies the rest of the last one, its note included, and CodeMirror reads the copy as
 * source. CodeMirror's own guard against that lapses after 50 ms, which a slow machine exceeds. So the browser is never
 * left to join lines. CodeMirror itself takes care of Enter, the clipboard and dropping.
 */
export const typingOverLines = EditorView.domEventHandlers({
  beforeinput({ cancelable, inputType, data }, view) {
    if (cancelable && inputType === "insertText" && selectsLines(view.state)) {
      write(view, data ?? "");
      return true;
    }
    return cancelable && inputType.startsWith("delete") && deleteLines(view, inputType);
  },
  compositionstart(_, view) {
    deleteLines(view, "deleteContent"); // an input method cannot be cancelled, but it can be handed an empty selection
  },
});
