/** The table as CSV, and the saving of a file. */

import { html } from "./dom";
import { statedArguments } from "./figures";
import type { Network } from "./format";

const HEADINGS =
  "name,operation,line,inputs,arguments,inferred,output,status," +
  "parameters,trainable_parameters,macs,parameter_bytes,activation_bytes,sizes";

/** A spreadsheet would run a text that starts like a formula, quoted or not, so that gains an apostrophe. */
function field(value: string | number | null): string {
  if (typeof value !== "string") return value === null ? "" : BigInt(value).toString();
  return `"${value.replace(/^(?=\s*[=+\-@＝＋－＠]|[\t\r\n])/, "'").replaceAll('"', '""')}"`;
}

/** Every node, folded or not. The byte order mark tells Excel that this is UTF-8. */
export function toCsv({ layers, note }: Network): Blob {
  // The sizes that MACs and activations assume stand in each row, because a line of comment would break CSV readers.
  const sizes = / are for ([^.]+)\./.exec(note)?.[1] ?? "";
  const rows = layers.map((layer) => {
    const stated = statedArguments(layer);
    const texts = [
      layer.inputs.map(({ tensor }) => tensor?.name ?? "?"),
      stated.filter(({ inferred }) => !inferred).map(({ text }) => text),
      stated.filter(({ inferred }) => inferred).map(({ text }) => text),
      layer.outputs.map(({ shape }) => shape),
    ].map((parts) => parts.join(", "));
    return [layer.id, layer.operator, layer.line, ...texts, layer.status, ...layer.cost, sizes].map(field).join(",");
  });
  return new Blob([`\ufeff${[HEADINGS, ...rows, ""].join("\r\n")}`], { type: "text/csv" });
}

export function save(file: Blob, name: string): void {
  const href = URL.createObjectURL(file);
  html("a", "", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
