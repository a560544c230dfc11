/** Everything that an HNDL editor has, for a file or for as long as a cell starts with `%%hndl`. */

import { Compartment, EditorState, Extension, Prec, StateEffect } from "@codemirror/state";
import { tooltips, ViewPlugin } from "@codemirror/view";

import { completion } from "./completion";
import { hints } from "./hints";
import { Host, host } from "./host";
import { hover } from "./hover";
import { magicLine, support } from "./language";
import { live } from "./live";
import { pointer } from "./pointer";
import { problems } from "./problems";
import { signature } from "./signature";

export function features(source: Host): Extension {
  // A cell clips what sticks out of it, so tooltips live outside.
  const outside = tooltips({ parent: document.body });
  return [
    host.of(source),
    Prec.highest(support),
    outside,
    hints,
    problems,
    live,
    completion,
    signature,
    hover,
    pointer,
  ];
}

export function cellFeatures(source: Host): Extension {
  const compartment = new Compartment();
  const all = features(source);
  const none: Extension = [];

  function adjustment(state: EditorState, doc = state.doc): { effects: StateEffect<unknown> } | null {
    const wanted = magicLine(doc) ? all : none;
    return compartment.get(state) === wanted ? null : { effects: compartment.reconfigure(wanted) };
  }

  const atStart = ViewPlugin.define((view) => {
    queueMicrotask(() => {
      const change = adjustment(view.state);
      if (change) {
        view.dispatch(change);
      }
    });
    return {};
  });
  const onEdit = EditorState.transactionExtender.of((step) =>
    step.docChanged ? adjustment(step.startState, step.newDoc) : null,
  );
  return [compartment.of(none), atStart, onEdit];
}
