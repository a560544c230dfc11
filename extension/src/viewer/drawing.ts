/** Draw a laid-out graph as SVG, with the classes of the saved diagram. */

import { svg } from "./dom";
import { BOX_HEIGHT, CONTROL_WIDTH, type Box, type Frame } from "./boxes";
import type { Graph } from "./graph";
import type { Layout, Point } from "./layout";

const ARROWHEAD = { length: 5, halfWidth: 2.6 };

const tidy = (value: number) => Math.round(value * 10) / 10;
const written = (points: Point[]) => points.map((point) => point.map(tidy).join(" ")).join(" ");

export function draw(graph: Graph, layout: Layout): SVGSVGElement {
  const { width, height } = layout;
  const frames = svg("g");
  const arrows = svg("g");
  const labels = svg("g", "shapes");
  const boxes = svg("g");
  for (const { frame, topLeft, bottomRight } of layout.frames) frames.append(drawFrame(frame, topLeft, bottomRight));
  for (const { arrow, spline, tip } of layout.arrows) {
    arrows.append(svg("g", "link", { "data-ends": `${arrow.source} ${arrow.target}` }, ...drawArrow(spline, tip)));
  }
  for (const { text, start } of layout.labels) labels.append(svg("text", "", { x: tidy(start[0]), y: start[1] }, text));
  for (const { box, centre } of layout.boxes) boxes.append(drawBox(box, centre));
  const attributes = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Network diagram" };
  const [spine] = graph.spine;
  return svg("svg", "", { ...attributes, "data-spine": spine?.source }, frames, arrows, labels, boxes);
}

function drawBox({ key, classes, title, detail, width, unfolds }: Box, [x, y]: Point): SVGElement {
  const rx = /\b(port|joint)\b/.test(classes) ? BOX_HEIGHT / 2 : 5;
  const outline = { x: tidy(x - width / 2), y: y - BOX_HEIGHT / 2, width: tidy(width), height: BOX_HEIGHT, rx };
  const text = { x: x - (unfolds ? CONTROL_WIDTH / 2 - 2 : 0), y: y + 4 };
  return svg(
    "g",
    `box ${classes}`,
    { "data-node": key },
    svg("rect", "", outline),
    svg("text", "", text, title, detail && svg("tspan", "", {}, ` ${detail}`)),
    unfolds && control("unfold", tidy(x + width / 2 - 13), y),
  );
}

function drawFrame({ key, title, unfolds }: Frame, [x, y]: Point, [right, bottom]: Point): SVGElement {
  const last = right - 13;
  return svg(
    "g",
    "frame",
    { "data-node": key },
    svg("rect", "", { x, y, width: right - x, height: bottom - y, rx: 8 }),
    svg("text", "", { x: last - 11 - (unfolds ? CONTROL_WIDTH : 0), y: y + 16 }, title),
    unfolds && control("unfold", last - CONTROL_WIDTH, y + 12),
    control("fold", last, y + 12),
  );
}

function control(action: "fold" | "unfold", x: number, y: number): SVGElement {
  const d = `M${x - 3.5} ${y}h7${action === "unfold" ? `M${x} ${y - 3.5}v7` : ""}`;
  const label = svg("title", "", {}, action === "fold" ? "Fold" : "Expand");
  const parts = [label, svg("circle", "", { cx: x, cy: y, r: 7.5 }), svg("path", "", { d })];
  return svg("g", "control", { "data-action": action }, ...parts);
}

/** `points` are those of a Bézier spline, which stops short of the tip. */
function drawArrow(points: Point[], [x, y]: Point): SVGElement[] {
  const [endX, endY] = points[points.length - 1];
  const distance = Math.hypot(x - endX, y - endY) || 1;
  const dx = (x - endX) / distance;
  const dy = (y - endY) / distance;
  const behindTip = (back: number, aside = 0): Point => [x - back * dx + aside * dy, y - back * dy - aside * dx];

  const { length, halfWidth } = ARROWHEAD;
  const [start, ...curves] = points;
  const line = `M${written([start])}C${written(curves)}L${written([behindTip(length - 1)])}`;
  const head = `M${x} ${y}L${written([behindTip(length, halfWidth), behindTip(length, -halfWidth)])}Z`;
  return [svg("path", "arrow", { d: line }), svg("path", "head", { d: head })];
}
