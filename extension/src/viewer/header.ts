/** The header and the messages above the table, with the classes that hndl/render/html.py gives them. */

import { html, separated, type Child } from "./dom";
import type { Fact, Header, Message, Network, Quotation } from "./network";

export interface DrawnHeader {
  /** The model's, or nothing. */
  name: string;
  parts: Node[];
}

/** A button among the facts, and the panel that it opens below them. */
interface Control {
  button: HTMLElement;
  panel: HTMLElement;
}

export function drawHeader(header: Header, { inputs, outputs }: Network, memory: Control | null): DrawnHeader {
  const from = inputs.map(({ name, shape }) => port(name, shape));
  const to = outputs.map(({ name }, index) => port(name, header.outputShapes[index] ?? "?"));
  const title = header.name ? [html("span", "name", {}, header.name), " "] : [];
  const flow = html("div", "flow", {}, ...title, ...separated(from, ", "), " → ", ...separated(to, ", "));
  const facts = html("div", "facts", {}, ...separated(header.facts.map(fact), " "), memory?.button);
  const parts = [
    html("div", "header", {}, flow, facts),
    ...(memory ? [memory.panel] : []),
    ...header.messages.map(message),
    ...header.remarks.map((remark) => html("div", "remark", {}, remark)),
  ];
  return { name: header.name, parts };
}

function port(name: string, shape: string): Child {
  const fragment = document.createDocumentFragment();
  fragment.append(`${name} `, html("b", "", {}, shape));
  return fragment;
}

function fact({ before, value, after }: Fact): Child {
  return html("span", "", {}, before && `${before} `, html("b", "", {}, value), after && ` ${after}`);
}

function message({ isError, heading, text, quotation, notes, remedies }: Message): Element {
  return html(
    "div",
    `message ${isError ? "red" : "yellow"}`,
    {},
    html("div", "", {}, html("b", "code", {}, heading), ` ${text}`),
    quotation && quote(quotation),
    ...notes.map((note) => html("div", "cause", {}, html("b", "", {}, "note"), ` ${note}`)),
    ...remedies.map((remedy) => html("div", "help", {}, html("b", "", {}, "help"), ` ${remedy}`)),
  );
}

function quote({ line, before, marked, after, label }: Quotation): Element {
  const number = html("span", "line", {}, `${line} |`);
  const culprit = html("b", "culprit", {}, marked || " ");
  const pointer = label ? ["  ", html("span", "label", {}, `← ${label}`)] : [];
  return html("pre", "", {}, number, ` ${before}`, culprit, after, ...pointer);
}
