/** The diagram as an SVG file. It has no CSS, of which most SVG readers know only a part. */

import { svg } from "./dom";

const DASHES = { "stroke-dasharray": "4 3" };
const FONTS = "DejaVu Sans Mono, Menlo, Consolas, Courier New, monospace";

/** On white, whatever the theme, because a file goes into papers and slides. */
const PAINTS: Record<string, Record<string, string>> = {
  // The stroke, the style and the weight are stated because ImageMagick has other defaults than SVG.
  text: {
    fill: "#1f2328",
    stroke: "none",
    "font-family": FONTS,
    "font-size": "11",
    "font-style": "normal",
    "font-weight": "400",
  },
  ".hndl-shapes text": { fill: "#57606a" },
  ".hndl-box text": { "font-size": "12", "text-anchor": "middle" },
  ".hndl-port rect": { fill: "#ffffff" },
  ".hndl-failed rect, .hndl-closed rect": { "stroke-width": "2" },
  ".hndl-frozen rect, .hndl-open rect": DASHES,
  ".hndl-frame text": { "font-weight": "bold", "text-anchor": "end" },
  ".hndl-frame rect": { fill: "none", stroke: "#8a8f98", ...DASHES },
  ".hndl-arrow": { fill: "none", stroke: "#6b7280" },
  ".hndl-head": { fill: "#6b7280", stroke: "none" },
};

/** 15% of a colour, written `#rrggbb`, on white. */
function tint(colour: string): string {
  return colour.replace(/\w\w/g, (channel) => Math.round(255 - 0.15 * (255 - parseInt(channel, 16))).toString(16));
}

/** The whole diagram as it is folded, without its controls, selection or zoom. */
export function toSvg(drawing: SVGSVGElement): Blob {
  const copy = drawing.cloneNode(true) as SVGSVGElement;
  copy.querySelectorAll(".hndl-control").forEach((control) => control.remove());
  const boxes = copy.querySelectorAll(".hndl-box > rect");
  drawing.querySelectorAll(".hndl-box > rect").forEach((box, index) => {
    const colour = getComputedStyle(box).getPropertyValue("--c").trim() || "#8a8f98";
    boxes[index].setAttribute("fill", tint(colour));
    boxes[index].setAttribute("stroke", colour);
  });
  for (const [selector, paint] of Object.entries(PAINTS)) {
    for (const element of copy.querySelectorAll(selector)) {
      for (const [name, value] of Object.entries(paint)) element.setAttribute(name, value);
    }
  }
  // CairoSVG and ImageMagick misplace a tspan in centred text.
  copy.querySelectorAll("text").forEach((label) => label.replaceChildren(label.textContent ?? ""));
  for (const element of [copy, ...copy.querySelectorAll("[class]")]) element.removeAttribute("class");
  copy.removeAttribute("style");
  const size = { width: copy.getAttribute("width"), height: copy.getAttribute("height") };
  copy.prepend(svg("rect", "", { ...size, fill: "#ffffff", stroke: "none" }));
  // XML cannot hold control characters in any form.
  const text = new XMLSerializer().serializeToString(copy).replace(/[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]/g, "\ufffd");
  return new Blob([text], { type: "image/svg+xml" });
}
