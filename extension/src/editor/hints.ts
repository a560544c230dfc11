/** The column of notes at the ends of the lines. */

import { countColumn, EditorState, MapMode, StateEffect, StateField } from "@codemirror/state";
import { Decoration, DecorationSet, EditorView, ViewPlugin, ViewUpdate, WidgetType } from "@codemirror/view";

import { element } from "./dom";
import { WAITING_FOR_CELL } from "./host";
import { typingOverLines } from "./typing";

/** Notes line up this far right at most, so that one long line does not push them all out of sight. */
const FARTHEST_COLUMN = 56;
const GAP = 3;
const FADE_AFTER_MS = 500;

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
  /** Notes are stale from an edit until the kernel's reply, and fade if that takes long. */
  age: "fresh" | "stale" | "faded";
}

/** Says why shapes or completions are late. It stands on the line that was edited last. */
interface Delay {
  of: "shapes" | "completions";
  reason: string | null;
  at: number;
}

export const setNotes = StateEffect.define<Note[]>();
export const setDelay = StateEffect.define<Delay>();
const fade = StateEffect.define<null>();

/** Text that never becomes source: neither the browser's editing nor CodeMirror looks into a shadow root. */
function uneditable(className: string, text: string): HTMLElement {
  const made = element("span", className);
  made.attachShadow({ mode: "open" }).append(text);
  return made;
}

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
      made.append(uneditable("hndl-note-text", text));
    }
    made.append(uneditable("hndl-note-aside", aside ?? ""));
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
  create: () => ({ placed: [], age: "fresh" }),
  update(value, { changes, docChanged, effects, newDoc }) {
    for (const effect of effects) {
      if (effect.is(setNotes)) {
        const fitting = effect.value.filter((note) => note.line <= newDoc.lines);
        return { placed: fitting.map((note) => ({ at: newDoc.line(note.line).from, note })), age: "fresh" };
      } else if (effect.is(fade)) {
        return { ...value, age: "faded" };
      }
    }
    if (!docChanged) {
      return value;
    }
    const moved = value.placed.map(({ at, note }) => ({ at: changes.mapPos(at, 1, MapMode.TrackAfter) ?? -1, note }));
    return { placed: moved.filter(({ at }) => at >= 0), age: value.age === "faded" ? "faded" : "stale" };
  },
});

const delays = StateField.define<Delay[]>({
  create: () => [],
  update(value, { docChanged, effects, newSelection }) {
    if (docChanged && value.length) {
      value = value.map((delay) => ({ ...delay, at: newSelection.main.head }));
    }
    for (const effect of effects) {
      if (effect.is(setDelay)) {
        const others = value.filter(({ of }) => of !== effect.value.of);
        value = effect.value.reason ? [...others, effect.value] : others;
      }
    }
    return value;
  },
});

export function waitsForCell(state: EditorState): boolean {
  return state.field(delays).some(({ reason }) => reason?.endsWith(WAITING_FOR_CELL));
}

function notesByLine(state: EditorState): Map<number, Note> {
  const byLine = new Map(state.field(notes).placed.map(({ at, note }) => [state.doc.lineAt(at).number, note]));
  for (const { at, reason } of state.field(delays)) {
    const line = state.doc.lineAt(at).number;
    byLine.set(line, { line, kind: "notice", text: byLine.get(line)?.text ?? "", aside: `${reason}…` });
  }
  return byLine;
}

function decorate(state: EditorState): DecorationSet {
  const rows = [...notesByLine(state)].map(([number, note]) => {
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

/** By a timer. A delayed CSS transition would give every note a layer of its own at each key, which is slow to draw. */
class Fading {
  private timer = 0;

  update({ view, state }: ViewUpdate): void {
    if (state.field(notes).age !== "stale") {
      this.destroy();
    } else if (!this.timer) {
      this.timer = window.setTimeout(() => view.dispatch({ effects: fade.of(null) }), FADE_AFTER_MS);
    }
  }

  destroy(): void {
    clearTimeout(this.timer);
    this.timer = 0;
  }
}

const CLASSES = { fresh: "hndl-editor", stale: "hndl-editor hndl-stale", faded: "hndl-editor hndl-stale hndl-faded" };

export const hints = [
  ViewPlugin.fromClass(Fading),
  notes,
  delays,
  typingOverLines,
  EditorView.decorations.compute([notes, delays], decorate),
  EditorView.editorAttributes.compute([notes], (state) => ({ class: CLASSES[state.field(notes).age] })),
];
