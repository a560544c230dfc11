/** Keeps an editor's notes and underlines in step with its text and its kernel. */

import { completionStatus } from "@codemirror/autocomplete";
import { setDiagnostics } from "@codemirror/lint";
import { EditorState, Text } from "@codemirror/state";
import { EditorView, ViewPlugin, ViewUpdate } from "@codemirror/view";

import { Unavailable } from "./connection";
import { Note, setDelay, setNotes } from "./hints";
import { ask, host } from "./host";
import { magicLine } from "./language";
import { underline } from "./problems";
import { Problem, Reply } from "./protocol";

/** Run All ends many cells in a row, and only the last needs an answer. */
const AFTER_CELL_MS = 200;
/** A half-typed line is nearly always wrong, so its errors wait for a pause, as slow work does. */
const PAUSE_MS = 700;

/** Whether the cursor is in a checkpoint's name, which is not looked up until the cursor has left it. */
function namingCheckpoint({ doc, selection }: EditorState): boolean {
  const line = doc.lineAt(selection.main.head);
  return /["']hf:[^"']*$/.test(line.text.slice(0, selection.main.head - line.from));
}

/** The patient request that is out. */
interface SlowWork {
  /** What keeps the kernel from starting on it. */
  wait: string | null;
}

function describe(work: string, slow: SlowWork | null): string {
  return slow?.wait ? `${work}: ${slow.wait}…` : `${work}…`;
}

function notesFor(doc: Text, reply: Reply<"analyze">, problems: Problem[], slow: SlowWork | null): Note[] {
  const notes = new Map<number, Note>();
  for (const { line, value, inferred, passes } of reply.hints ?? []) {
    const title = [...passes.map((shape, index) => `${index + 1}.  ${shape}`), ...inferred].join("\n");
    notes.set(line, { line, kind: "shape", text: value, aside: inferred.join("  "), title });
  }
  for (const { line, text } of reply.waits ?? []) {
    notes.set(line, { line, kind: "notice", text: "", aside: slow ? describe(text, slow) : "…" });
  }
  if (slow?.wait && reply.pending.length && !reply.waits?.length) {
    const first = notice(doc, describe(reply.pending[0], slow));
    notes.set(first.line, { ...first, text: notes.get(first.line)?.text ?? "" });
  }
  for (const { place, severity, message } of [...problems].reverse()) {
    const [, , line] = place;
    const old = notes.get(line);
    if (severity === "error" || old?.kind !== "error") {
      notes.set(line, { line, kind: severity, text: old?.text ?? "", aside: message });
    }
  }
  return [...notes.values()];
}

class Live {
  /** The timers that wait for cells to stop ending, and for the typist to pause. 0 when they do not run. */
  private timer = 0;
  private pause = 0;
  private visible = false;
  private destroyed = false;
  /** Counts the changes of the text and of the kernel. A reply to an earlier count is dropped. */
  private version = 0;
  private asked = -1;
  /** Whether a hurried request is out. */
  private hurrying = false;
  private slow: SlowWork | null = null;
  private typing = false;
  private shown: { version: number; reply: Reply<"analyze">; settled: boolean } | null = null;
  private readonly observer: IntersectionObserver;
  private readonly unwatch: () => void;

  constructor(private readonly view: EditorView) {
    this.unwatch = view.state.facet(host).watch(() => this.askSoon());
    this.observer = new IntersectionObserver((entries) => {
      this.visible = entries[entries.length - 1].isIntersecting;
      void this.analyze();
    });
    this.observer.observe(view.dom);
  }

  update(update: ViewUpdate): void {
    if (update.docChanged) {
      this.typing = update.transactions.some((step) => step.isUserEvent("input") || step.isUserEvent("delete"));
      this.askNow();
    }
    const listChanged = completionStatus(update.state) !== completionStatus(update.startState);
    if (update.docChanged || update.selectionSet || update.focusChanged || listChanged) {
      clearTimeout(this.pause);
      this.pause = window.setTimeout(() => this.rest(), PAUSE_MS);
    }
  }

  destroy(): void {
    this.destroyed = true;
    clearTimeout(this.timer);
    clearTimeout(this.pause);
    this.observer.disconnect();
    this.unwatch();
  }

  /** A key is not debounced. Those that come while its request is out are answered together, by the next one. */
  private askNow(): void {
    this.version++;
    clearTimeout(this.timer);
    this.timer = 0;
    queueMicrotask(() => void this.analyze()); // the view has its new state only after the update
  }

  private askSoon(): void {
    this.version++;
    clearTimeout(this.timer);
    this.timer = window.setTimeout(() => this.askNow(), AFTER_CELL_MS);
  }

  /** One request is out at a time, so a slow kernel is never handed a backlog. */
  private async analyze(): Promise<void> {
    if (this.hurrying || this.timer || !this.visible || this.destroyed || this.asked === this.version) {
      return;
    }
    this.hurrying = true;
    this.asked = this.version;
    await this.request(false);
    this.hurrying = false;
    void this.analyze();
    void this.settle();
  }

  /** At a pause, show the errors that were held back. */
  private rest(): void {
    this.pause = 0;
    const held = this.typing || this.shown?.reply.problems?.some(({ unfinished }) => unfinished);
    if (held && completionStatus(this.view.state) !== "active") {
      this.typing = false;
      this.draw();
    }
    void this.settle();
  }

  /** Once the text has rested, ask for the slow work that its hurried reply left pending. */
  private async settle(): Promise<void> {
    const { shown, view } = this;
    const held = this.pause || this.slow || this.destroyed || (view.hasFocus && namingCheckpoint(view.state));
    if (held || shown?.version !== this.version || shown.settled) {
      return;
    }
    shown.settled = true;
    if (shown.reply.pending.length) {
      this.slow = { wait: null };
      this.draw();
      await this.request(true);
      this.slow = null;
    }
    if (shown.version === this.version) {
      view.state.facet(host).settled?.(view.state.sliceDoc());
    } else {
      void this.settle();
    }
  }

  private async request(patient: boolean): Promise<void> {
    const { version, view } = this;
    try {
      const request = { kind: "analyze", before: view.state.doc.toString(), patient } as const;
      const reply = await ask(view.state, request, (reason) => this.onWait(patient, reason));
      if (version === this.version) {
        this.shown = { version, reply, settled: patient };
        this.draw();
      } else if (patient) {
        this.askNow(); // what it has read serves the newer text too
      }
    } catch (error) {
      if (version === this.version && !this.destroyed) {
        this.shown = null;
        const reason = error instanceof Unavailable ? error.message : "waiting for the kernel…";
        this.dispatch([notice(view.state.doc, reason)], []);
      }
    }
  }

  private onWait(patient: boolean, reason: string | null): void {
    const { view } = this;
    if (patient) {
      this.slow = { wait: reason };
      this.draw();
    } else if (!this.destroyed) {
      const { doc, selection } = view.state;
      const at = view.hasFocus ? selection.main.head : doc.line(magicLine(doc) || 1).from;
      view.dispatch({ effects: setDelay.of({ of: "shapes", reason, at }) });
    }
  }

  private draw(): void {
    if (this.destroyed || this.shown?.version !== this.version) {
      return;
    }
    const { reply } = this.shown;
    const { doc, selection } = this.view.state;
    if (!reply.hints) {
      return this.dispatch([notice(doc, describe(reply.pending[0], this.slow))], []);
    }
    // A line that is being typed can also break the lines that depend on it, so no error is news until the pause.
    const line = doc.lineAt(selection.main.head).number;
    const atCursor = ({ place }: Problem) => place[0] <= line && line <= place[2];
    const adding = ({ place, unfinished }: Problem) => unfinished && this.view.hasFocus && line >= place[0];
    const all = reply.problems ?? [];
    const problems = this.typing && all.some(atCursor) ? [] : all.filter((problem) => !adding(problem));
    this.dispatch(notesFor(doc, reply, problems, this.slow), problems);
  }

  private dispatch(notes: Note[], problems: Problem[]): void {
    const { state } = this.view;
    const underlines = problems.map((problem) => underline(state.doc, problem));
    this.view.dispatch(setDiagnostics(state, underlines), { effects: setNotes.of(notes) });
  }
}

function notice(doc: Text, text: string): Note {
  return { line: magicLine(doc) || 1, kind: "notice", text: "", aside: text };
}

export const live = ViewPlugin.fromClass(Live);
