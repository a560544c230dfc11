/** Where an editor gets its answers: a notebook's kernel, or the one that serves files. */

import { EditorState, Facet } from "@codemirror/state";

import { Answers, Reply, Request } from "./protocol";

export interface Host {
  ask<Kind extends keyof Answers>(request: Request<Kind>): Promise<Reply<Kind>>;
  /** Calls `listener` whenever the answers may have changed, until the returned function is called. */
  watch(listener: () => void): () => void;
  /** Called when the text has rested and is fit for slow work. */
  settled?(text: string): void;
}

export const host = Facet.define<Host, Host>({ combine: (hosts) => hosts[0] });

/** Ask about the text around a position. Help that cannot be had is simply not shown. */
export async function askAt<Kind extends keyof Answers>(
  state: EditorState,
  kind: Kind,
  position: number,
  patient = false,
): Promise<Reply<Kind> | null> {
  const request = { kind, before: state.sliceDoc(0, position), after: state.sliceDoc(position), patient };
  return state
    .facet(host)
    .ask(request)
    .catch(() => null);
}
