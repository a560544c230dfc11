/** Choose which arrows Graphviz keeps upright. hndl/render/diagram.py does the same for the saved diagram. */

import type { Arrow, Box } from "./boxes";

// Each frame around an arrow pulls it sideways with 128.
const SPINE_WEIGHT = 3000;
const BRANCH_WEIGHT = 300;

/** The arrows on the path that passes the most nodes. Of equal branches to several ends, it takes the middle. */
export function spineOf(boxes: Map<string, Box>, arrows: Arrow[]): Set<Arrow> {
  const lengths = new Map([...boxes].map(([key, { nodes }]) => [key, nodes]));
  const arrivals = new Map<string, Arrow>();
  // The arrows into a box come before those out of it.
  for (const arrow of arrows) {
    const length = lengths.get(arrow.source)! + boxes.get(arrow.target)!.nodes;
    if (length > lengths.get(arrow.target)!) {
      lengths.set(arrow.target, length);
      arrivals.set(arrow.target, arrow);
    }
  }
  const longest = Math.max(...lengths.values());
  const ends = [...lengths.keys()].filter((key) => lengths.get(key) === longest);
  const spine = new Set<Arrow>();
  let arrow = arrivals.get(ends[Math.floor((ends.length - 1) / 2)]);
  while (arrow && !spine.has(arrow)) {
    spine.add(arrow);
    arrow = arrivals.get(arrow.source);
  }
  return spine;
}

/** A weight for each arrow, which keeps the spine straight, and each branch straight beside it. */
export function weights(boxes: Map<string, Box>, arrows: Arrow[], spine: Set<Arrow>): number[] {
  const onSpine = new Set([...spine].flatMap(({ source, target }) => [source, target]));
  const order = new Map([...boxes.keys()].map((key, index) => [key, index]));
  return arrows.map((arrow) => {
    const { source, target } = arrow;
    if (spine.has(arrow)) return SPINE_WEIGHT;
    const neighbours = order.get(target) === order.get(source)! + 1;
    return neighbours && !onSpine.has(source) && !onSpine.has(target) ? BRANCH_WEIGHT : 1;
  });
}
