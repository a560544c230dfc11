/** The column of notes at the ends of the lines. */

import { countColumn, EditorState, MapMode, StateEffect, StateField } from "@codemirror/state";
import { Decoration, EditorView, WidgetType } from "@codemirror/view";

import { element } from "./dom";

/** Notes line up this far right at most, so that one long line does not push them all out of sight. */
const FARTHEST_COLUMN = 56;
const GAP = 3;

export interface Note {
  line: number;
  kind: "shape" | "error" | "warning" | "notice";
  text: string;
  /** Follows the text, and is cut off where the editor ends. */
  aside?: string;
  title?: string;
}

interface Notes {
  /** By the offset of their line's start, which follows the edits. */
  placed: { at: number; note: Note }[];
  stale: boolean;
}

export const setNotes = StateEffect.define<Note[]>();

class NoteWidget extends WidgetType {
  constructor(
    readonly note: Note,
    readonly margin: string,
  ) {
    super();
  }

  override eq(other: NoteWidget): boolean {
    const same = (["kind", "text", "aside", "title"] as const).every((key) => this.note[key] === other.note[key]);
    return same && this.margin === other.margin;
  }

  toDOM(): HTMLElement {
    const { kind, text, aside, title } = this.note;
    const made = element("span", `hndl-note hndl-note-${kind}`);
    if (text) {
      made.append(element("span", "hndl-note-text", text));
    }
    made.append(element("span", "hndl-note-aside", aside ?? ""));
    made.style.marginLeft = this.margin;
    made.title = title ?? "";
    made.setAttribute("aria-hidden", "true");
    return made;
  }

  override ignoreEvent(): boolean {
    return false;
  }
}

const notes = StateField.define<Notes>({
  create: () => ({ placed: [], stale: false }),
  update(value, { changes, docChanged, effects, newDoc }) {
    for (const effect of effects) {
      if (effect.is(setNotes)) {
        const fitting = effect.value.filter((note) => note.line <= newDoc.lines);
        return { placed: fitting.map((note) => ({ at: newDoc.line(note.line).from, note })), stale: false };
      }
    }
    if (!docChanged) {
      return value;
    }
    const moved = value.placed.map(({ at, note }) => ({ at: changes.mapPos(at, 1, MapMode.TrackAfter) ?? -1, note }));
    return { placed: moved.filter(({ at }) => at >= 0), stale: true };
  },
});

function decorate(state: EditorState) {
  const byLine = new Map(state.field(notes).placed.map(({ at, note }) => [state.doc.lineAt(at).number, note]));
  const rows = [...byLine].map(([number, note]) => {
    const line = state.doc.line(number);
    return { end: line.to, width: countColumn(line.text, state.tabSize), note };
  });
  const column = rows.reduce((most, { width }) => (width <= FARTHEST_COLUMN ? Math.max(most, width) : most), 0);
  const longest = rows.reduce((most, { note }) => Math.max(most, note.text.length), 0);
  const widgets = rows.map(({ end, width, note }) => {
    // In a narrow editor the column moves left, as far as each line lets it.
    const room = `100% - ${width + longest + GAP}ch`;
    const margin = `clamp(${GAP - 1}ch, ${room}, ${Math.max(0, column - width) + GAP}ch)`;
    return Decoration.widget({ widget: new NoteWidget(note, margin), side: 1 }).range(end);
  });
  return Decoration.set(widgets, true);
}

export const hints = [
  notes,
  EditorView.decorations.compute([notes], decorate),
  EditorView.editorAttributes.compute([notes], (state) => ({
    class: state.field(notes).stale ? "hndl-editor hndl-stale" : "hndl-editor",
  })),
];
