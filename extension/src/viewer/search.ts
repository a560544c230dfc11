/** Searching, which looks at every node, folded or not, and turns the table into a flat list. */

import { argumentTexts, isFrozen, isInferred, placeText, shapeOf } from "./figures";
import type { Layer } from "./network";
import type { Leaf } from "./sections";

const searchableTexts = new WeakMap<Layer, string>();

/**
 * The nodes that have every word of the query in their name, operation, arguments, shape or state, or stand in a block
 * of that name. Part of a block's name counts only if no node has it, so that `conv` does not find all of `conv_bn`.
 */
export function matching(leaves: Leaf[], query: string): Leaf[] {
  let found = leaves;
  for (const word of normalised(query).split(/\s+/)) {
    const hasWord = (leaf: Leaf) => withOpened(leaf).some((layer) => searchableText(layer).includes(word));
    const partCounts = !leaves.some(hasWord);
    const isNamed = (title: string) => (partCounts ? title.includes(word) : title === `${word}()`);
    found = found.filter((leaf) => hasWord(leaf) || blocksAround(leaf).some(isNamed));
  }
  return found;
}

/** A layer inside a node, such as a checkpoint, is also found by what that node is. */
function withOpened({ layer, parent }: Leaf): Layer[] {
  let section = parent;
  while (section && !section.group.layer) section = section.parent;
  return section?.group.layer ? [layer, section.group.layer] : [layer];
}

/** Without the spaces that would split `B, 8` or `stride = 2` into words. */
function normalised(text: string): string {
  return text.toLowerCase().replace(/\s*([,=])\s*/g, "$1");
}

function searchableText(layer: Layer): string {
  let text = searchableTexts.get(layer);
  if (text === undefined) {
    const parts = [layer.id, layer.operator, ...argumentTexts(layer), ...shapeOf(layer)];
    if (layer.place) parts.push(placeText(layer.place).replace(/.*\//, ""));
    if (isFrozen(layer.cost)) parts.push("frozen");
    if (isInferred(layer)) parts.push("inferred");
    if (layer.status !== "resolved") parts.push(layer.status);
    text = normalised(parts.join("\n"));
    searchableTexts.set(layer, text);
  }
  return text;
}

/** What the table calls the blocks around a node, as in `bottleneck()`. */
function blocksAround(leaf: Leaf): string[] {
  const titles = [];
  for (let section = leaf.parent; section; section = section.parent) {
    if (section.group.repeats === null) titles.push(section.group.title.toLowerCase());
  }
  return titles;
}
