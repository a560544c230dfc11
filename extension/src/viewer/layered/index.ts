/**
 * A small layout engine, for pages that cannot carry Graphviz. It keeps the spine straight, and no arrow passes
 * through a box or a shape.
 *
 * It rests on two facts about a network: its members are listed in the order in which they run, and a frame holds a
 * run of them. So each frame is laid out alone, innermost first, and is then one large box to the frame around it.
 * Within a frame:
 *
 * 1. grid.ts puts the members in rows, and gives each tensor a lane down to its last use.
 * 2. columns.ts joins what should stand in a straight line into columns.
 * 3. ordering.ts orders the columns from left to right, and columns.ts pushes them together.
 * 4. routes.ts gives the rows their heights, and leads the arrows through.
 */

import type { Arrow } from "../boxes";
import type { Graph } from "../graph";
import { MARGIN, TooSlow, type LayoutEngine } from "../layout";
import { layOutBlock } from "./block";
import { Sheet } from "./sheet";

/** It runs on the page's own thread, since not every host allows a worker. So it gives up soon. */
const TIMEOUT_MS = 2000;

export const layeredLayout: LayoutEngine = async (graph) => {
  const deadline = performance.now() + TIMEOUT_MS;
  const checkTime = () => {
    if (performance.now() > deadline) throw new TooSlow();
  };
  const labels = new Map(graph.arrows.filter(({ label }) => label).map(({ tensor, label }) => [tensor, label]));
  const job = { spine: graph.spine, weights: weigh(graph), labels, checkTime };
  const whole = layOutBlock(null, graph.members, graph.arrows, job);
  const sheet = new Sheet(whole.width + 2 * MARGIN, whole.height + 2 * MARGIN);
  whole.draw(sheet, [MARGIN, MARGIN]);
  return sheet.finish();
};

/** How much each arrow deserves to be straight: the nodes on the longest path through it. The spine beats its equals. */
function weigh({ boxes, arrows, spine }: Graph): Map<Arrow, number> {
  const upTo = new Map([...boxes].map(([key, { nodes }]) => [key, nodes]));
  const onFrom = new Map(upTo);
  const lengthen = (lengths: Map<string, number>, from: string, to: string) =>
    lengths.set(to, Math.max(lengths.get(to)!, lengths.get(from)! + boxes.get(to)!.nodes));
  // The arrows into a box come before those out of it.
  for (const { source, target } of arrows) lengthen(upTo, source, target);
  for (const { source, target } of [...arrows].reverse()) lengthen(onFrom, target, source);
  const weight = (arrow: Arrow) => upTo.get(arrow.source)! + onFrom.get(arrow.target)! + (spine.has(arrow) ? 1 : 0);
  return new Map(arrows.map((arrow) => [arrow, weight(arrow)]));
}
