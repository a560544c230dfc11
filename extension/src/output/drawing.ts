/** Draw a laid-out graph as SVG, with the classes of the saved diagram. */

import { svg } from "./dom";
import { BOX_HEIGHT, CHARACTER_WIDTH, CONTROL_WIDTH, textWidth, type Box, type Frame, type Graph } from "./graph";
import type { Layout } from "./layout";

const MARGIN = 8;

type Point = [number, number];

const numbers = (text: string) => text.split(",").map(Number);
const tidy = (value: number) => Math.round(value * 10) / 10;
const written = (points: Point[]) => points.map((point) => point.map(tidy).join(" ")).join(" ");

export function draw(graph: Graph, layout: Layout): SVGSVGElement {
  const [, , right, top] = numbers(layout.bb);
  const place = ([x, y]: number[]): Point => [Math.round(x) + MARGIN, Math.round(top - y) + MARGIN];
  const [width, height] = [Math.ceil(right) + 2 * MARGIN, Math.ceil(top) + 2 * MARGIN];
  const [frames, arrows, labels, boxes] = [svg("g"), svg("g"), svg("g", "shapes"), svg("g")];
  for (const { name, pos, bb } of layout.objects ?? []) {
    const [box, frame] = [graph.boxes.get(name), graph.frames.get(name.replace("cluster_", ""))];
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
      const half = (textWidth(label) * CHARACTER_WIDTH * 11) / 24;
      labels.append(svg("text", "", { x: tidy(x - half), y: y + 3 }, label));
    }
  }
  const attributes = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Network diagram" };
  const [spine] = graph.spine;
  return svg("svg", "", { ...attributes, "data-spine": spine?.source }, frames, arrows, labels, boxes);
}

function drawBox({ key, classes, title, detail, width, unfolds }: Box, [x, y]: Point): SVGElement {
  const rx = classes.includes("port") ? BOX_HEIGHT / 2 : 5;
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

function drawArrow(points: Point[], [x, y]: Point): SVGElement[] {
  const [u, v] = points[points.length - 1];
  const length = Math.hypot(x - u, y - v) || 1;
  const [dx, dy] = [(x - u) / length, (y - v) / length];
  const corners = [1, -1].map((side): Point => [x - 5 * dx + side * 2.6 * dy, y - 5 * dy - side * 2.6 * dx]);
  const line = `M${written(points.slice(0, 1))}C${written(points.slice(1))}L${written([[x - 4 * dx, y - 4 * dy]])}`;
  return [svg("path", "arrow", { d: line }), svg("path", "head", { d: `M${x} ${y}L${written(corners)}Z` })];
}
