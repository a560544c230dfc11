/** Underlines, the diagnostic that hovering shows, and its fixes. */

import { Diagnostic, forEachDiagnostic, linter } from "@codemirror/lint";
import { Text } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";

import { element } from "./dom";
import { Fix, Place, Problem } from "./protocol";

interface Underline extends Diagnostic {
  /** Applies the first fix, and says whether there was one. */
  mend(view: EditorView): boolean;
}

function offset(doc: Text, line: number, column: number): number {
  const { from, text } = doc.line(Math.min(line, doc.lines));
  return from + [...text].slice(0, column - 1).join("").length;
}

function range(doc: Text, [line, column, endLine, endColumn]: Place): { from: number; to: number } {
  return { from: offset(doc, line, column), to: offset(doc, endLine, endColumn) };
}

/** A fix was checked against one text, and is applied to no other. */
function apply(view: EditorView, doc: Text, fix: Fix | undefined): boolean {
  if (!fix || view.state.readOnly || !view.state.doc.eq(doc)) {
    return false;
  }
  const changes = fix.edits.map(({ place, text }) => ({ ...range(doc, place), insert: text }));
  view.dispatch({ changes, userEvent: "fix" });
  view.focus();
  return true;
}

function render(view: EditorView, doc: Text, problem: Problem): HTMLElement {
  const remark = (label: string, text: string) => element("p", "", element("span", "hndl-card-label", label), text);
  const buttons = problem.fixes.map((fix, index) => {
    const button = element("button", "hndl-fix", element("b", "", "Fix"), element("span", "", fix.title));
    if (!index) {
      button.append(element("kbd", "", /Mac|iP/.test(navigator.platform) ? "⌘ ." : "Ctrl ."));
    }
    button.onmousedown = (event) => event.preventDefault(); // the cell would leave edit mode
    button.onclick = () => apply(view, doc, fix);
    return button;
  });
  return element(
    "div",
    `hndl-card hndl-problem hndl-problem-${problem.severity}`,
    element("p", "", element("span", "hndl-problem-code", problem.code), problem.message),
    ...(problem.label ? [remark("here", problem.label)] : []),
    ...problem.notes.map((note) => remark("note", note)),
    ...problem.help.map((help) => remark("help", help)),
    ...buttons,
  );
}

export function underline(doc: Text, problem: Problem): Underline {
  return {
    ...range(doc, problem.place),
    severity: problem.severity,
    message: problem.message,
    renderMessage: (view) => render(view, doc, problem),
    mend: (view) => apply(view, doc, problem.fixes[0]),
  };
}

/** Apply the first fix of the problem nearest to the cursor. */
function mendNearest(view: EditorView): boolean {
  const { head } = view.state.selection.main;
  const line = view.state.doc.lineAt(head);
  const found: { distance: number; underline: Underline }[] = [];
  forEachDiagnostic(view.state, (diagnostic, from, to) => {
    if ("mend" in diagnostic) {
      const isOnOtherLine = from > line.to || to < line.from; // which counts as farther than any on this one
      const distance = Math.max(from - head, head - to, 0) + (isOnOtherLine ? line.length : 0);
      found.push({ distance, underline: diagnostic as Underline });
    }
  });
  const [nearest] = found.sort((a, b) => a.distance - b.distance);
  return nearest?.underline.mend(view) ?? false;
}

/** `hover.ts` shows the diagnostics, since the linter's own tooltip covers the lines above. */
const underlines = linter(null, { tooltipFilter: () => null as never });

export const problems = [underlines, keymap.of([{ key: "Mod-.", run: mendNearest, stopPropagation: true }])];
