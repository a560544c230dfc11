/** Choose which arrows a layout keeps upright. hndl/render/diagram.py does the same for the saved diagram. */

import type { Arrow, Box } from "./boxes";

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
