/** The parts of an outline: nodes, the loops and blocks around them, and the gaps where some are hidden. */

import type { Cost, Group, Layer } from "./network";

interface Stretch {
  /**
   * What links a row to its box, as in the saved HTML: `7` for a node, `s7_0` for a section and `s7_x` for a gap.
   * The network's inputs and outputs are `i0` and `o0`.
   */
  key: string;
  /** It stands for `count` nodes from the position `first`. */
  first: number;
  count: number;
  depth: number;
  parent: Section | null;
  cost: Cost;
}

export interface Leaf extends Stretch {
  type: "node";
  layer: Layer;
  hidden: boolean;
}

export interface Section extends Stretch {
  type: "section";
  group: Group;
  children: Item[];
  closed: boolean;
  hidden: boolean;
}

/** Hidden neighbours, which one row stands for. */
export interface Gap extends Stretch {
  type: "gap";
  items: Item[];
  /** Whether they are all the passes of a loop but its first, which then stands for them in the diagram. */
  areLaterPasses: boolean;
}

export type Item = Leaf | Section;
export type Entry = Item | Gap;

/** What a loop holds after its first pass, if all its passes are alike. */
export function laterPasses({ group, children }: Section): Item[] {
  const { first, period } = group;
  return period ? children.filter((item) => item.first >= first + period) : [];
}

export function showsOnePass(section: Section): boolean {
  const later = laterPasses(section);
  const hidden = section.children.filter((item) => item.hidden);
  return later.length > 0 && hidden.length === later.length && hidden[0] === later[0];
}

/** The rows that these items take as they are folded now, without those of gaps. */
export function countRows(items: Item[]): number {
  let rows = 0;
  for (const item of items) {
    if (item.hidden) continue;
    rows += 1;
    if (item.type === "section" && !item.closed) rows += countRows(item.children);
  }
  return rows;
}

/** The source line to point at. */
export function lineOf(entry: Entry): number | null {
  if (entry.type === "node") return entry.layer.line;
  const section = entry.type === "gap" ? entry.parent : entry;
  return section?.group.line ?? null;
}
