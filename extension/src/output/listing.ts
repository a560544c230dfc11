/** Search and sorting. Either one looks at every node, folded or not, and turns the table into a flat list. */

import * as figures from "./figures";
import type { Cost, Layer } from "./format";
import type { Leaf } from "./outline";

export interface Column {
  title: string;
  /** What it sorts by. `null` goes last in both directions. */
  value: (layer: Layer) => string | number | null;
  /** A column of figures: how a row writes its own. */
  figure?: (cost: Cost) => string;
  /** The figure that its bars show. */
  bar?: number;
}

function figureColumn(title: string, index: number, write: (value: number | null) => string, bar = false): Column {
  return {
    title,
    value: ({ cost }) => cost[index],
    figure: (cost) => (cost[index] === 0 ? "" : write(cost[index])),
    bar: bar ? index : undefined,
  };
}

const writtenArguments = (layer: Layer) => figures.statedArguments(layer).map(({ text }) => text);

export const COLUMNS: Column[] = [
  { title: "Name", value: ({ id }) => id },
  { title: "Operation", value: ({ operator }) => operator },
  { title: "Arguments", value: (layer) => writtenArguments(layer).join(" ") || null },
  { title: "Output", value: (layer) => figures.shapeOf(layer).join(" ") },
  figureColumn("Parameters", figures.PARAMETERS, figures.exact, true),
  {
    title: "Trains",
    value: ({ cost: [all, trainable] }) => (all && trainable !== null ? trainable / all : null),
    figure: figures.training,
  },
  figureColumn("MACs", figures.MACS, figures.rounded, true),
  figureColumn("Weights", figures.WEIGHTS, figures.bytes),
  figureColumn("Activations", figures.ACTIVATIONS, figures.bytes),
];

export interface Order {
  column: Column;
  descending: boolean;
}

/** Figures start with the largest and texts with the first; the third click gives the config's order back. */
export function nextOrder(order: Order | null, column: Column): Order | null {
  const descending = Boolean(column.figure);
  if (order?.column !== column) return { column, descending };
  return order.descending === descending ? { column, descending: !descending } : null;
}

const collator = new Intl.Collator("en", { numeric: true });

export function sorted(leaves: Leaf[], order: Order | null): Leaf[] {
  if (!order) return leaves;
  const sign = order.descending ? -1 : 1;
  return leaves
    .map((leaf) => ({ leaf, value: order.column.value(leaf.layer) }))
    .sort(({ value: a }, { value: b }) => {
      if (a === null || b === null) return Number(a === null) - Number(b === null);
      return sign * (typeof a === "number" ? a - Number(b) : collator.compare(a, String(b)));
    })
    .map(({ leaf }) => leaf);
}

const searchable = new WeakMap<Layer, string>();
const tight = (text: string) => text.toLowerCase().replace(/\s*([,=])\s*/g, "$1");

function ownText(layer: Layer): string {
  if (!searchable.has(layer)) {
    const states = [
      figures.training(layer.cost) === "frozen" ? "frozen" : "",
      figures.isInferred(layer) ? "inferred" : "",
      layer.status === "resolved" ? "" : layer.status,
    ];
    const parts = [layer.id, layer.operator, ...writtenArguments(layer), ...figures.shapeOf(layer), ...states];
    searchable.set(layer, tight(parts.join("\n")));
  }
  return searchable.get(layer)!;
}

/** What the table calls the blocks around a node, as in `bottleneck()`. */
function blocksAround(leaf: Leaf): string[] {
  const titles = [];
  for (let section = leaf.parent; section; section = section.parent) {
    if (section.group.repeats === null) titles.push(section.group.title.toLowerCase());
  }
  return titles;
}

/**
 * The nodes that have every word of the query in their name, operation, arguments, shape or state, or stand in a block
 * of that name. Part of a block's name counts only if no node has it, so that `conv` does not find all of `conv_bn`.
 */
export function matching(leaves: Leaf[], query: string): Leaf[] {
  let found = leaves;
  for (const word of tight(query).split(/\s+/)) {
    const has = ({ layer }: Leaf) => ownText(layer).includes(word);
    const partCounts = !leaves.some(has);
    const names = (title: string) => (partCounts ? title.includes(word) : title === `${word}()`);
    found = found.filter((leaf) => has(leaf) || blocksAround(leaf).some(names));
  }
  return found;
}
