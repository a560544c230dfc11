/** The nodes arranged by their loops and blocks, and what is folded. The table and the diagram both draw this. */

import { total } from "./figures";
import type { Cost, Group, Layer, Network } from "./format";

const COMFORTABLE_ROWS = 60;
const MOST_ROWS = 150;
const MOST_EXPANDED_ROWS = 400;
const SHORT_LOOP = 6;
const CONTEXT = 3;
const DEEPEST = 32;
/** How many rows one step of unfolding adds. */
export const PAGE = 100;

interface Place {
  key: string;
  /** The stretch of nodes that it stands for. */
  first: number;
  count: number;
  depth: number;
  parent: Section | null;
  cost: Cost;
}

export interface Leaf extends Place {
  type: "node";
  layer: Layer;
  hidden: boolean;
}

export interface Section extends Place {
  type: "section";
  group: Group;
  children: Item[];
  closed: boolean;
  hidden: boolean;
}

/** Hidden neighbours. If they are a loop's later passes, `twins` is true and its first pass stands for them. */
export interface Gap extends Place {
  type: "gap";
  items: Item[];
  twins: boolean;
}

export type Item = Leaf | Section;
export type Entry = Item | Gap;

export class Outline {
  readonly leaves: Leaf[] = [];
  readonly sections: Section[] = [];
  private readonly top: Item[] = [];

  /** Throws if the groups do not nest. */
  constructor(private readonly network: Network) {
    const { groups, layers } = network;
    let parent: Section | null = null;
    let next = 0;
    for (const layer of layers) {
      const first = layer.index;
      while (parent && first >= parent.first + parent.count) parent = parent.parent;
      for (; groups[next]?.first === first; next++) {
        const group = groups[next];
        const depth: number = parent ? parent.depth + 1 : 0;
        const end = parent ? parent.first + parent.count : layers.length;
        if (!group.count || first + group.count > end || depth > DEEPEST) break;
        const cost = total(layers.slice(first, first + group.count));
        const place = { key: `s${first}_${depth}`, first, count: group.count, depth, parent, cost, hidden: false };
        const section: Section = { ...place, type: "section", group, children: [], closed: false };
        (parent?.children ?? this.top).push(section);
        this.sections.push(section);
        parent = section;
      }
      const place = { key: `${first}`, first, count: 1, depth: parent ? parent.depth + 1 : 0, parent };
      const leaf: Leaf = { ...place, type: "node", layer, cost: layer.cost, hidden: false };
      (parent?.children ?? this.top).push(leaf);
      this.leaves.push(leaf);
    }
    if (next < groups.length) throw new TypeError("the saved groups do not nest");
    this.foldToFit();
  }

  /** What shows directly inside a section, or at the top. */
  inside(parent: Section | null): Entry[] {
    const entries: Entry[] = [];
    let run: Item[] = [];
    const endRun = () => {
      if (!run.length) return;
      const [{ first, depth }, last] = [run[0], run[run.length - 1]];
      const count = last.first + last.count - first;
      const cost = total(this.network.layers.slice(first, first + count));
      const twins = parent !== null && this.showsOnePass(parent);
      entries.push({ type: "gap", key: `s${first}_x`, first, count, depth, parent, cost, items: run, twins });
      run = [];
    };
    for (const item of parent?.children ?? this.top) {
      if (item.hidden) {
        run.push(item);
      } else {
        endRun();
        entries.push(item);
      }
    }
    endRun();
    return entries;
  }

  /** All that shows, in order. */
  entries(parent: Section | null = null): Entry[] {
    return this.inside(parent).flatMap((entry) =>
      entry.type === "section" && !entry.closed ? [entry, ...this.entries(entry)] : [entry],
    );
  }

  showsOnePass(section: Section): boolean {
    const later = laterPasses(section);
    return later.length > 0 && section.children.every((item) => item.hidden === item.first >= later[0].first);
  }

  /** One step towards showing more: open a section, then show its other passes, a page at a time. */
  unfold(entry: Entry): void {
    if (entry.type === "gap") {
      let room = PAGE;
      const { first = 0, period = null } = entry.parent?.group ?? {};
      for (const item of entry.items) {
        const startsPass = !period || period > PAGE || (item.first - first) % period === 0;
        if (room <= 0 && startsPass) break;
        item.hidden = false;
        room -= rows([item]);
      }
    } else if (entry.type === "section") {
      const gap = this.inside(entry).find(({ type }) => type === "gap");
      if (entry.closed) entry.closed = false;
      else if (gap) this.unfold(gap);
    }
  }

  /** One step back: to a loop's first pass, then to a single row. */
  fold(section: Section): void {
    const later = laterPasses(section);
    if (later.some(({ hidden }) => !hidden)) later.forEach((item) => (item.hidden = true));
    else section.closed = true;
  }

  foldAll(): void {
    this.foldToFit();
    this.sections.forEach((section) => (section.closed = true));
  }

  /** Open sections before showing further passes, and stop at a size that still lays out quickly. */
  expandAll(): void {
    for (;;) {
      const entries = this.entries();
      const closed = entries.filter((entry) => entry.type === "section" && entry.closed);
      const folded = closed.length ? closed : entries.filter(({ type }) => type === "gap");
      let room = MOST_EXPANDED_ROWS - entries.length;
      if (!folded.length || room <= 0) return;
      for (const entry of folded) {
        const items = entry.type === "gap" ? entry.items : [entry];
        const before = rows(items);
        if (room > 0) this.unfold(entry);
        room -= rows(items) - before;
      }
    }
  }

  /** Unfold just enough for an item to show. Returns whether anything changed. */
  reveal(target: Item): boolean {
    let changed = false;
    for (let item: Item | null = target; item; item = item.parent) {
      if (item.hidden) {
        const siblings: Item[] = item.parent?.children ?? this.top;
        const index = siblings.indexOf(item);
        siblings.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1).forEach((near) => (near.hidden = false));
        changed = true;
      }
      if (item.parent?.closed) [item.parent.closed, changed] = [false, true];
    }
    return changed;
  }

  /** The folding that a network opens with. A node that has a diagnostic is never hidden. */
  private foldToFit(): void {
    const marks = this.network.layers.filter(({ problems }) => problems.length).map(({ index }) => index);
    const marked = ({ first, count }: Place) => marks.some((index) => index >= first && index < first + count);
    for (const item of [...this.leaves, ...this.sections]) item.hidden = false;
    for (const section of this.sections) {
      const later = laterPasses(section);
      section.closed = false;
      if (section.count > SHORT_LOOP && !later.some(marked)) later.forEach((item) => (item.hidden = true));
    }
    const deepestFirst = [...this.sections].sort((a, b) => b.depth - a.depth);
    for (let depth = deepestFirst[0]?.depth ?? -1; depth >= 0 && rows(this.top) > COMFORTABLE_ROWS; depth--) {
      for (const section of this.sections) {
        if (section.depth === depth && !this.showsOnePass(section) && !marked(section)) section.closed = true;
      }
    }
    for (const section of deepestFirst) abridge(section.children, marked);
    abridge(this.top, marked);
  }
}

export function laterPasses({ group, children }: Section): Item[] {
  const { first, period } = group;
  return period ? children.filter((item) => item.first >= first + period) : [];
}

function rows(items: Item[]): number {
  const own = (item: Item) => (item.hidden ? 0 : item.type === "node" || item.closed ? 1 : 1 + rows(item.children));
  return items.reduce((sum, item) => sum + own(item), 0);
}

/** Keep both ends of a long list, and what stands around each marked node. */
function abridge(all: Item[], marked: (item: Item) => boolean): void {
  const [items, length] = [all.filter(({ hidden }) => !hidden), rows(all)];
  if (length <= MOST_ROWS) return;
  const marks = items.map(marked);
  let end = 0;
  items.forEach((item, index) => {
    end += rows([item]);
    const nearMark = marks.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1).includes(true);
    item.hidden = index > 0 && end > MOST_ROWS / 4 && length - end >= MOST_ROWS / 8 && !nearMark;
  });
}
