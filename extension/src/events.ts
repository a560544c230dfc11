/** DOM events by which outputs and widgets reach the notebook around them. All of them bubble. */

import type { MemoryAnswer, MemoryQuestion } from "./viewer/memory";

/** Marks a source line in the cell that the event comes from. `null` removes the mark. */
export const POINT_AT_LINE = "hndl:point-at-line";

export interface LinePointer {
  /** Counted from 1, as in the cell's margin. */
  line: number;
  /** What the line said when the cell ran, so that an edited cell is not marked in the wrong place. */
  text: string;
}

/**
 * Inserts `detail`, a string, as a code cell below the one that the event comes from, and then cancels the event.
 * A notebook that listens has the attribute `data-hndl-inserts-cells`.
 */
export const INSERT_CELL = "hndl:insert-cell";

/** Asks the kernel for an output's memory estimate. A notebook that listens and has a kernel sets `answer`. */
export const ASK_MEMORY = "hndl:ask-memory";

export interface MemoryExchange {
  question: MemoryQuestion;
  answer?: Promise<MemoryAnswer>;
}
