/** The table as CSV, and the saving of a file. */

import { hasFields, isTraced } from "./columns";
import { html } from "./dom";
import { placeText, statedArguments } from "./figures";
import type { Network } from "./network";

const TEXT_HEADINGS = ["name", "operation", "line", "inputs", "arguments", "inferred", "output", "status"];

/** A spreadsheet would run a text that starts like a formula, quoted or not, so that gains an apostrophe. */
function field(value: string | number | null): string {
  if (typeof value !== "string") return value === null ? "" : BigInt(value).toString();
  // The escapes are the full-width forms of the four signs.
  return `"${value.replace(/^(?=\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])/, "'").replaceAll('"', '""')}"`;
}

/** Every node, folded or not. The byte order mark tells Excel that this is UTF-8. */
export function toCsv(network: Network): Blob {
  const { layers, columns, sizes } = network;
  const hasSource = isTraced(network);
  // The sizes that MACs and activations assume stand in each row, because a line of comment would break CSV readers.
  const headings = [...TEXT_HEADINGS, ...columns.map(({ figure }) => figure.replace(/\W/g, "_")), "sizes"];
  const withFields = hasFields(network);
  if (withFields) headings.push("receptive_field", "stride");
  if (hasSource) headings.push("source", "code");
  const rows = layers.map((layer) => {
    const stated = statedArguments(layer);
    const lists = [
      layer.inputs.map(({ tensor }) => tensor?.name ?? "?"),
      stated.filter(({ inferred }) => !inferred).map(({ text }) => text),
      stated.filter(({ inferred }) => inferred).map(({ text }) => text),
      layer.outputs.map(({ shape }) => shape),
    ].map((parts) => parts.join(", "));
    const figures = columns.map(({ position }) => layer.cost[position]);
    const source = hasSource ? [layer.place && placeText(layer.place), layer.place?.text ?? null] : [];
    const sees = withFields ? [layer.field?.size ?? null, layer.field?.stride ?? null] : [];
    return [layer.id, layer.operator, layer.line, ...lists, layer.status, ...figures, sizes, ...sees, ...source].map(
      field,
    );
  });
  const lines = [headings, ...rows].map((fields) => `${fields.join(",")}\r\n`);
  return new Blob(["\ufeff", ...lines], { type: "text/csv" });
}

export function save(file: Blob, name: string): void {
  const href = URL.createObjectURL(file);
  html("a", "", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
