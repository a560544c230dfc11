/** The nodes arranged by their loops and blocks, and what is folded. The table and the diagram both draw this. */

import { total } from "./figures";
import type { Folding, Group, Layer, Network } from "./network";
import {
  countRows,
  laterPasses,
  showsOnePass,
  type Entry,
  type Gap,
  type Item,
  type Leaf,
  type Section,
} from "./sections";
import { foldToFit } from "./upgrade";

/** How many rows one step of unfolding adds. */
export const PAGE = 100;
/** "Expand all" stops at a size that still lays out quickly. */
const MOST_EXPANDED_ROWS = 400;
/** The neighbours that are revealed on each side of a hidden node. */
const CONTEXT = 3;
const DEEPEST = 32;

export class Outline {
  readonly leaves: Leaf[] = [];
  /** One for each of the network's groups. */
  readonly sections: Section[] = [];
  private readonly top: Item[] = [];

  /** Throws if the groups do not nest. */
  constructor(private readonly network: Network) {
    const { groups, layers } = network;
    let parent: Section | null = null;
    for (const layer of layers) {
      while (parent && layer.index >= parent.first + parent.count) parent = parent.parent;
      while (groups[this.sections.length]?.first === layer.index) {
        parent = this.addSection(groups[this.sections.length], parent);
      }
      this.addLeaf(layer, parent);
    }
    if (this.sections.length < groups.length) throw new TypeError("the saved groups are out of order");
    // Inner sections come later. One that opens a node costs what that node does, without its inner activations.
    for (const section of [...this.sections].reverse()) {
      section.cost = section.group.layer?.cost ?? total(section.children);
    }
    this.foldAsAtFirst();
  }

  /** What shows directly inside a section, or at the top. */
  inside(parent: Section | null): Entry[] {
    const entries: Entry[] = [];
    let hidden: Item[] = [];
    for (const item of this.childrenOf(parent)) {
      if (item.hidden) {
        hidden.push(item);
        continue;
      }
      if (hidden.length) entries.push(this.gap(hidden));
      hidden = [];
      entries.push(item);
    }
    if (hidden.length) entries.push(this.gap(hidden));
    return entries;
  }

  /** All that shows, in order. */
  entries(parent: Section | null = null): Entry[] {
    return this.inside(parent).flatMap((entry) =>
      entry.type === "section" && !entry.closed ? [entry, ...this.entries(entry)] : [entry],
    );
  }

  /** One step towards showing more: open a section, then show its other passes, a page at a time. */
  unfold(entry: Entry): void {
    if (entry.type === "gap") {
      showPage(entry);
    } else if (entry.type === "section" && entry.closed) {
      entry.closed = false;
    } else if (entry.type === "section") {
      const gap = this.inside(entry).find(({ type }) => type === "gap");
      if (gap) this.unfold(gap);
    }
  }

  /** One step back: to a loop's first pass, then to a single row. */
  fold(section: Section): void {
    const later = laterPasses(section);
    if (later.some(({ hidden }) => !hidden)) later.forEach((item) => (item.hidden = true));
    else section.closed = true;
  }

  foldAll(): void {
    this.foldAsAtFirst();
    this.sections.forEach((section) => (section.closed = true));
  }

  /** Sections open before further passes are shown. */
  expandAll(): void {
    for (;;) {
      const entries = this.entries();
      const closed = entries.filter((entry) => entry.type === "section" && entry.closed);
      const folded = closed.length ? closed : entries.filter(({ type }) => type === "gap");
      let room = MOST_EXPANDED_ROWS - entries.length;
      if (!folded.length || room <= 0) return;
      for (const entry of folded) {
        if (room <= 0) break;
        const items = entry.type === "gap" ? entry.items : [entry];
        const before = countRows(items);
        this.unfold(entry);
        room -= countRows(items) - before;
      }
    }
  }

  /** Unfold just enough for an item to show. Returns whether anything changed. */
  reveal(target: Item): boolean {
    let changed = false;
    for (let item: Item | null = target; item; item = item.parent) {
      if (item.hidden) {
        const siblings = this.childrenOf(item.parent);
        const index = siblings.indexOf(item);
        const neighbours = siblings.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1);
        neighbours.forEach((neighbour) => (neighbour.hidden = false));
        changed = true;
      }
      if (item.parent?.closed) {
        item.parent.closed = false;
        changed = true;
      }
    }
    return changed;
  }

  private childrenOf(parent: Section | null): Item[] {
    return parent?.children ?? this.top;
  }

  private addSection(group: Group, parent: Section | null): Section {
    const { layers } = this.network;
    const { first, count } = group;
    const depth = parent ? parent.depth + 1 : 0;
    const end = parent ? parent.first + parent.count : layers.length;
    if (!count || first + count > end || depth > DEEPEST) throw new TypeError("the saved groups do not nest");
    const stretch = { key: `s${first}_${depth}`, first, count, depth, parent, cost: [] };
    const section: Section = { ...stretch, type: "section", group, children: [], closed: false, hidden: false };
    this.childrenOf(parent).push(section);
    this.sections.push(section);
    return section;
  }

  private addLeaf(layer: Layer, parent: Section | null): void {
    const depth = parent ? parent.depth + 1 : 0;
    const stretch = { key: `${layer.index}`, first: layer.index, count: 1, depth, parent, cost: layer.cost };
    const leaf: Leaf = { ...stretch, type: "node", layer, hidden: false };
    this.childrenOf(parent).push(leaf);
    this.leaves.push(leaf);
  }

  private gap(items: Item[]): Gap {
    const { first, depth, parent } = items[0];
    const count = items.reduce((sum, item) => sum + item.count, 0);
    const cost = total(items);
    const areLaterPasses = parent !== null && showsOnePass(parent);
    return { type: "gap", key: `s${first}_x`, first, count, depth, parent, cost, items, areLaterPasses };
  }

  private foldAsAtFirst(): void {
    for (const item of [...this.leaves, ...this.sections]) item.hidden = false;
    for (const section of this.sections) section.closed = false;
    const { folding, layers } = this.network;
    if (folding) this.apply(folding);
    else foldToFit(this.top, this.sections, layers);
  }

  private apply({ closed, hidden }: Folding): void {
    for (const index of closed) this.sections[index].closed = true;
    for (const { first, count, depth } of hidden) {
      for (const leaf of this.leaves.slice(first, first + count)) {
        let item: Item = leaf;
        while (item.parent && item.depth > depth) item = item.parent;
        item.hidden = true;
      }
    }
  }
}

/** Show about a page of a gap's items. It ends with a whole pass, unless one pass is longer than a page. */
function showPage(gap: Gap): void {
  const { first = 0, period = null } = gap.parent?.group ?? {};
  let room = PAGE;
  for (const item of gap.items) {
    const mayStop = !period || period > PAGE || (item.first - first) % period === 0;
    if (room <= 0 && mayStop) break;
    item.hidden = false;
    room -= countRows([item]);
  }
}
