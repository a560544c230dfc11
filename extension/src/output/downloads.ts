/** The table as CSV, and the diagram as an SVG file that needs nothing else. */

import { html, svg } from "./dom";
import { statedArguments } from "./figures";
import type { Network } from "./format";

const HEADINGS =
  "name,operation,line,inputs,arguments,inferred,output,status," +
  "parameters,trainable_parameters,macs,parameter_bytes,activation_bytes";

/** On white, whatever the theme, because a file goes into papers and slides. */
const PICTURE_STYLE = `
text { fill: #1f2328; font: 12px Menlo, Consolas, "DejaVu Sans Mono", monospace; white-space: pre }
tspan, .hndl-shapes text { fill: #57606a }
.hndl-shapes text, .hndl-frame text { font-size: 11px }
.hndl-box text { text-anchor: middle }
.hndl-box rect { fill-opacity: 0.15 }
.hndl-port rect { fill-opacity: 0 }
.hndl-failed rect, .hndl-closed rect { stroke-width: 2 }
.hndl-frame text { font-weight: bold; text-anchor: end }
.hndl-frame rect { fill: #f6f8fa; stroke: #8a8f98 }
.hndl-frame rect, .hndl-frozen rect, .hndl-open rect { stroke-dasharray: 4 3 }
.hndl-arrow { fill: none; stroke: #6b7280 }
.hndl-head { fill: #6b7280 }
`;

/** A spreadsheet would run a text that starts like a formula, quoted or not, so that gains an apostrophe. */
function field(value: string | number | null): string {
  if (typeof value !== "string") return value === null ? "" : BigInt(value).toString();
  return `"${value.replace(/^(?=\s*[=+\-@＝＋－＠]|[\t\r\n])/, "'").replaceAll('"', '""')}"`;
}

/** Every node, folded or not. The byte order mark tells Excel that this is UTF-8. */
export function toCsv({ layers }: Network): Blob {
  const rows = layers.map((layer) => {
    const stated = statedArguments(layer);
    const texts = [
      layer.inputs.map(({ tensor }) => tensor?.name ?? "?"),
      stated.filter(({ inferred }) => !inferred).map(({ text }) => text),
      stated.filter(({ inferred }) => inferred).map(({ text }) => text),
      layer.outputs.map(({ shape }) => shape),
    ].map((parts) => parts.join(", "));
    return [layer.id, layer.operator, layer.line, ...texts, layer.status, ...layer.cost].map(field).join(",");
  });
  return new Blob([`\ufeff${[HEADINGS, ...rows, ""].join("\r\n")}`], { type: "text/csv" });
}

/** The whole diagram as it is folded, without its controls, selection or zoom. */
export function toSvg(drawing: SVGSVGElement): Blob {
  const copy = drawing.cloneNode(true) as SVGSVGElement;
  const boxes = copy.querySelectorAll(".hndl-box > rect");
  drawing.querySelectorAll(".hndl-box > rect").forEach((box, index) => {
    const colour = getComputedStyle(box).getPropertyValue("--c").trim();
    for (const paint of ["fill", "stroke"]) boxes[index].setAttribute(paint, colour);
  });
  copy.querySelectorAll(".hndl-control").forEach((control) => control.remove());
  copy.removeAttribute("style");
  copy.prepend(svg("style", "", {}, PICTURE_STYLE), svg("rect", "", { width: "100%", height: "100%", fill: "#fff" }));
  // XML cannot hold control characters in any form.
  const text = new XMLSerializer().serializeToString(copy).replace(/[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]/g, "\ufffd");
  return new Blob([text], { type: "image/svg+xml" });
}

export function save(file: Blob, name: string): void {
  const href = URL.createObjectURL(file);
  html("a", "", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
