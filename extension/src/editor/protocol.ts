/** What `hndl/notebook/editor_protocol.py` is asked and answers. The kernel does all of the analysis. */

import type { MemoryAnswer } from "../viewer";

export const TARGET = "hndl.editor";
export const PROTOCOL = 1;

/** Line, column, end line and end column. They count from 1, in code points. */
export type Place = [number, number, number, number];

export interface Hint {
  line: number;
  value: string;
  inferred: string[];
  /** The value in each pass of a loop or call of a block, where they differ. */
  passes: string[];
}

export interface Fix {
  title: string;
  edits: { place: Place; text: string }[];
}

export interface Problem {
  code: string;
  severity: "error" | "warning";
  message: string;
  place: Place;
  /** The last shape is not yet the output's, as is normal while lines are being added. */
  unfinished: boolean;
  label: string;
  notes: string[];
  help: string[];
  fixes: Fix[];
}

export interface Signature {
  name: string;
  parameters: string[];
  active: number;
  help: string;
}

export interface Card {
  title: string;
  paragraphs: string[];
  rows: [string, string][];
  /** Why each size is what it is. An older kernel sends none. */
  reasons?: { title: string; steps: string[] }[];
}

/** An entry of the completion list. */
export interface Item {
  text: string;
  kind: string;
  detail: string;
  /** A call or a flag is incomplete until something follows its name. An older kernel does not say. */
  needs_arguments?: boolean;
}

export interface Answers {
  analyze: { hints: Hint[]; problems: Problem[]; waits: { line: number; text: string }[] };
  complete: { word: string; items: Item[] };
  signature: { card: Signature | null };
  hover: { card: Card | null };
  preview: { bundle: Record<string, any> };
  /** For an output's header. The request also has the fields of a `MemoryQuestion`. */
  memory: MemoryAnswer;
}

export interface Request<Kind extends keyof Answers> {
  kind: Kind;
  before: string;
  after?: string;
  /** Lets the kernel take its time, on the main shell, where it waits for any running cell. */
  patient?: boolean;
  /** The text is a file's, so it can name no variable and no registry. */
  file?: boolean;
}

/** `pending` names the slow work that was left undone, without which the rest may be missing. */
export type Reply<Kind extends keyof Answers> = Partial<Answers[Kind]> & { pending: string[] };
