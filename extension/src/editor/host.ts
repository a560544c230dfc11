/** Where an editor gets its answers: a notebook's kernel, or the one that serves files. */

import { EditorState, Facet } from "@codemirror/state";

import { Answers, Reply, Request } from "./protocol";

/** How long a request waits before the editor says so. */
const NOTICEABLE_MS = 1000;

export const WAITING_FOR_CELL = "waiting for the running cell";

export interface Host {
  /** `onStart` is called when the kernel turns to the request. */
  ask<Kind extends keyof Answers>(request: Request<Kind>, onStart?: () => void): Promise<Reply<Kind>>;
  /** Calls `listener` whenever the answers may have changed, until the returned function is called. */
  watch(listener: () => void): () => void;
  /** Whether a request would now queue behind a running cell. */
  waitsForCell?(patient: boolean): boolean;
  /** Called when the text has rested and is fit for slow work. */
  settled?(text: string): void;
}

export const host = Facet.define<Host, Host>({ combine: (hosts) => hosts[0] });

/** Is told what a request is waiting for, and `null` when it no longer is. */
export type OnWait = (reason: string | null) => void;

export async function ask<Kind extends keyof Answers>(
  state: EditorState,
  request: Request<Kind>,
  onWait?: OnWait,
): Promise<Reply<Kind>> {
  const source = state.facet(host);
  let told: string | null = null;

  function tell(reason: string | null): void {
    if (reason !== told) {
      told = reason;
      onWait?.(reason);
    }
  }

  const timer = setInterval(
    () => tell(source.waitsForCell?.(!!request.patient) ? WAITING_FOR_CELL : "waiting for the kernel"),
    NOTICEABLE_MS,
  );

  function stopWaiting(): void {
    clearInterval(timer);
    tell(null);
  }

  try {
    // Slow work has its own description. A hurried request that is slow, for whatever reason, has none but this.
    return await source.ask(request, request.patient ? stopWaiting : undefined);
  } finally {
    stopWaiting();
  }
}

/** Ask about the text around a position. Help that cannot be had is simply not shown. */
export async function askAt<Kind extends keyof Answers>(
  state: EditorState,
  kind: Kind,
  position: number,
  { patient, onWait }: { patient?: boolean; onWait?: OnWait } = {},
): Promise<Reply<Kind> | null> {
  const request = { kind, before: state.sliceDoc(0, position), after: state.sliceDoc(position), patient };
  return ask(state, request, onWait).catch(() => null);
}
