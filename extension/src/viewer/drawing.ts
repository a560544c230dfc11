/** Draw a laid-out graph as SVG, with the classes of the saved diagram. */

import { svg } from "./dom";
import { BOX_HEIGHT, CHARACTER_WIDTH, CONTROL_WIDTH, textWidth, type Box, type Frame } from "./boxes";
import type { Graph } from "./graph";
import type { Layout } from "./layout";

const MARGIN = 8;
/** A label's font is 11 px, and a box's 12 px. */
const LABEL_CHARACTER_WIDTH = (CHARACTER_WIDTH * 11) / 12;
const ARROWHEAD = { length: 5, halfWidth: 2.6 };

type Point = [number, number];

const numbers = (text: string) => text.split(",").map(Number);
const tidy = (value: number) => Math.round(value * 10) / 10;
const written = (points: Point[]) => points.map((point) => point.map(tidy).join(" ")).join(" ");

export function draw(graph: Graph, layout: Layout): SVGSVGElement {
  const [, , right, top] = numbers(layout.bb);
  // Graphviz measures upwards, and SVG downwards.
  const place = ([x, y]: number[]): Point => [Math.round(x) + MARGIN, Math.round(top - y) + MARGIN];
  const width = Math.ceil(right) + 2 * MARGIN;
  const height = Math.ceil(top) + 2 * MARGIN;
  const frames = svg("g");
  const arrows = svg("g");
  const labels = svg("g", "shapes");
  const boxes = svg("g");
  for (const { name, pos, bb } of layout.objects ?? []) {
    const box = graph.boxes.get(name);
    const frame = graph.frames.get(name.replace("cluster_", ""));
    if (box && pos) boxes.append(drawBox(box, place(numbers(pos))));
    if (frame && bb) {
      const [left, bottom, right, top] = numbers(bb);
      frames.append(drawFrame(frame, place([left, top]), place([right, bottom])));
    }
  }
  for (const { id, pos, lp } of layout.edges ?? []) {
    const { source, target, label } = graph.arrows[Number(id)];
    if (pos) {
      // Graphviz writes a spline as `e,tip point point ...`.
      const words = pos.split(";")[0].split(/\s+/);
      const [tip, ...points] = words.map((word) => place(numbers(word.replace("e,", ""))));
      arrows.append(svg("g", "link", { "data-ends": `${source} ${target}` }, ...drawArrow(points, tip)));
    }
    if (label && lp) {
      const [x, y] = place(numbers(lp));
      const half = (textWidth(label) * LABEL_CHARACTER_WIDTH) / 2;
      labels.append(svg("text", "", { x: tidy(x - half), y: y + 3 }, label));
    }
  }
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
