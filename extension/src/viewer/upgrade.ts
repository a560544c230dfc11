/**
 * What the first release did not store with an output: its header, columns, captions and folding.
 * Newer outputs have them from hndl/render/, which is where to change any of these rules.
 */

import { isInferred, shorten } from "./figures";
import type { DrawnHeader } from "./header";
import type { FigureColumn, Group, Layer } from "./network";
import { countRows, laterPasses, showsOnePass, type Item, type Section } from "./sections";

const COMFORTABLE_ROWS = 60;
const MOST_ROWS = 150;
const SHORT_LOOP = 6;
const CONTEXT = 3;
const NAME_END = 18;

export const FIRST_COLUMNS: FigureColumn[] = [
  { title: "Parameters", figure: "parameters", position: 0, format: "exact", hasBar: true, dropOrder: 0 },
  { title: "Trains", figure: "trainable_parameters", position: 1, format: "training", hasBar: false, dropOrder: 3 },
  { title: "MACs", figure: "macs", position: 2, format: "rounded", hasBar: true, dropOrder: 5 },
  { title: "Weights", figure: "parameter_bytes", position: 3, format: "bytes", hasBar: false, dropOrder: 1 },
  { title: "Activations", figure: "activation_bytes", position: 4, format: "bytes", hasBar: false, dropOrder: 1 },
];

/** All of the saved HTML but its table and diagram. */
export function savedHeader(saved: HTMLElement): DrawnHeader {
  const body = saved.querySelector(".hndl-body");
  const parts = [...saved.childNodes].filter((part) => part !== body);
  return { name: saved.querySelector(".hndl-name")?.textContent ?? "", parts };
}

export function sizesIn(note: string): string {
  return / are for ([^.]+)\./.exec(note)?.[1] ?? "";
}

export function addCaptions(layers: Layer[], groups: Group[]): void {
  // Outer groups come first, so each node ends up with the name of its innermost block.
  const blockNames = layers.map(() => "");
  for (const group of groups) {
    if (group.repeats !== null) {
      group.caption = `×${group.repeats.toLocaleString("en-US")}`;
      continue;
    }
    group.caption = localName(group.name, blockNames[group.first]);
    blockNames.fill(group.name, group.first, group.first + group.count);
  }
  for (const layer of layers) {
    const isAutomatic = /(^|_)n\d+$/.test(layer.id);
    const name = localName(layer.id, blockNames[layer.index]);
    layer.nameCaption = isAutomatic || name === layer.operator ? "" : name;
    layer.operatorCaption = shorten(layer.operator, 28) + (isInferred(layer) ? "*" : "");
  }
}

function localName(name: string, blockName: string): string {
  const prefix = blockName ? `${blockName}_` : "";
  const characters = [...(name.startsWith(prefix) ? name.slice(prefix.length) : name)];
  if (characters.length > 2 * NAME_END + 1) characters.splice(NAME_END, characters.length - 2 * NAME_END, "…");
  return characters.join("");
}

/** Fold an outline in which everything shows. A node that has a diagnostic is never hidden. */
export function foldToFit(top: Item[], sections: Section[], layers: Layer[]): void {
  const marks = layers.filter(({ problems }) => problems.length).map(({ index }) => index);
  const isMarked = ({ first, count }: Item) => marks.some((index) => index >= first && index < first + count);
  for (const section of sections) {
    const later = laterPasses(section);
    if (section.count > SHORT_LOOP && !later.some(isMarked)) later.forEach((item) => (item.hidden = true));
  }
  const deepestFirst = [...sections].sort((a, b) => b.depth - a.depth);
  for (let depth = deepestFirst[0]?.depth ?? -1; depth >= 0 && countRows(top) > COMFORTABLE_ROWS; depth--) {
    for (const section of sections) {
      if (section.depth === depth) section.closed = !showsOnePass(section) && !isMarked(section);
    }
  }
  for (const section of deepestFirst) leaveOutMiddle(section.children, isMarked);
  leaveOutMiddle(top, isMarked);
}

function leaveOutMiddle(all: Item[], isMarked: (item: Item) => boolean): void {
  const length = countRows(all);
  if (length <= MOST_ROWS) return;
  const items = all.filter(({ hidden }) => !hidden);
  const marks = items.map(isMarked);
  let end = 0;
  items.forEach((item, index) => {
    end += countRows([item]);
    const isInMiddle = index > 0 && end > MOST_ROWS / 4 && length - end >= MOST_ROWS / 8;
    const isNearMark = marks.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1).includes(true);
    item.hidden = isInMiddle && !isNearMark;
  });
}
