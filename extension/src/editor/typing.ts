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

function selectsLines({ doc, selection, readOnly }: EditorState): boolean {
  return !readOnly && doc.lineAt(selection.main.from).to < selection.main.to;
}

/**
 * To join two lines, a browser copies the rest of the last one, its note included, and CodeMirror reads the copy as
 * source. CodeMirror's own guard against that lapses after 50 ms, which a slow machine exceeds. So the browser is never
 * left to replace a selection of several lines. The keymap and the clipboard's handlers already keep it from the rest.
 */
export const typingOverLines = EditorView.domEventHandlers({
  beforeinput(event, view) {
    const handled = event.inputType === "insertText" && event.cancelable && selectsLines(view.state);
    if (handled) {
      write(view, event.data ?? "");
    }
    return handled;
  },
  compositionstart(_, view) {
    // An input method cannot be cancelled, but it can be handed an empty selection.
    if (selectsLines(view.state)) {
      view.dispatch(view.state.replaceSelection(""), { userEvent: "delete.selection" });
    }
  },
});
