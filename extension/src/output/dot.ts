/** Write a graph as DOT, and read Graphviz's answer. */

import { labelWidth, textWidth, type Arrow, type Box, type Frame } from "../viewer/boxes";
import type { Graph } from "../viewer/graph";
import { MARGIN, type Layout, type Point } from "../viewer/layout";

// Each frame around an arrow pulls it sideways with 128.
const SPINE_WEIGHT = 3000;
const BRANCH_WEIGHT = 300;

/** The part of Graphviz's JSON that a drawing needs. */
export interface GraphvizJson {
  bb: string;
  objects?: { name: string; pos?: string; bb?: string }[];
  edges?: { id: string; pos?: string; lp?: string }[];
}

/** Only keys and sizes go to Graphviz. Texts are drawn afterwards, in the room that placeholders keep for them. */
export function writeDot(graph: Graph): string {
  const room = (columns: number) => `"${"M".repeat(columns)}"`;
  const write = (member: Box | Frame): string => {
    if (!("members" in member)) return `"${member.key}"[width=${(member.width / 72).toFixed(2)}]`;
    const controls = member.unfolds ? 2 : 1;
    const label = room(textWidth(member.title) + 3 * controls);
    return `subgraph cluster_${member.key}{label=${label};${member.members.map(write).join(";")}}`;
  };
  const pulls = weights(graph.boxes, graph.arrows, graph.spine);
  const arrows = graph.arrows.map(({ source, target, label }, index) => {
    const attributes = [`id=${index}`, `weight=${pulls[index]}`];
    if (label) attributes.push(`label=${room(textWidth(label) + 2)}`);
    return `"${source}"->"${target}"[${attributes.join(",")}]`;
  });
  // A large graph settles for a rougher layout, which ends in time.
  const effort = graph.arrows.length > 200 ? "nslimit=4;mclimit=0.3;" : "";
  return `digraph{${effort}ranksep=0.17;nodesep=0.3;fontname=Courier;fontsize=11;labeljust=r;
    node[shape=box,fixedsize=true,height=0.31,label=""];edge[arrowsize=0.5,fontname=Courier,fontsize=11];
    ${[...graph.members.map(write), ...arrows].join(";")}}`;
}

/** A weight for each arrow, which keeps the spine straight, and each branch straight beside it. */
function weights(boxes: Map<string, Box>, arrows: Arrow[], spine: Set<Arrow>): number[] {
  const onSpine = new Set([...spine].flatMap(({ source, target }) => [source, target]));
  const order = new Map([...boxes.keys()].map((key, index) => [key, index]));
  return arrows.map((arrow) => {
    const { source, target } = arrow;
    if (spine.has(arrow)) return SPINE_WEIGHT;
    const neighbours = order.get(target) === order.get(source)! + 1;
    return neighbours && !onSpine.has(source) && !onSpine.has(target) ? BRANCH_WEIGHT : 1;
  });
}

const numbers = (text: string) => text.split(",").map(Number);

export function readLayout(graph: Graph, json: GraphvizJson): Layout {
  const [, , right, top] = numbers(json.bb);
  // Graphviz measures upwards, and SVG downwards.
  const place = ([x, y]: number[]): Point => [Math.round(x) + MARGIN, Math.round(top - y) + MARGIN];
  const width = Math.ceil(right) + 2 * MARGIN;
  const height = Math.ceil(top) + 2 * MARGIN;
  const layout: Layout = { width, height, boxes: [], frames: [], arrows: [], labels: [] };
  for (const { name, pos, bb } of json.objects ?? []) {
    const box = graph.boxes.get(name);
    const frame = graph.frames.get(name.replace("cluster_", ""));
    if (box && pos) layout.boxes.push({ box, centre: place(numbers(pos)) });
    if (frame && bb) {
      const [left, bottom, right, top] = numbers(bb);
      layout.frames.push({ frame, topLeft: place([left, top]), bottomRight: place([right, bottom]) });
    }
  }
  for (const { id, pos, lp } of json.edges ?? []) {
    const arrow = graph.arrows[Number(id)];
    if (pos) {
      // Graphviz writes a spline as `e,tip point point ...`.
      const words = pos.split(";")[0].split(/\s+/);
      const [tip, ...spline] = words.map((word) => place(numbers(word.replace("e,", ""))));
      layout.arrows.push({ arrow, spline, tip });
    }
    if (arrow.label && lp) {
      const [x, y] = place(numbers(lp));
      layout.labels.push({ text: arrow.label, start: [x - labelWidth(arrow.label) / 2, y + 3] });
    }
  }
  return layout;
}
