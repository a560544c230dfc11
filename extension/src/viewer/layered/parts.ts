/** What the steps of the layout hand to each other. */

import type { Arrow, Box } from "../boxes";
import type { Point } from "../layout";
import type { Tensor } from "../network";
import type { Sheet } from "./sheet";

/** What holds for the whole graph. */
export interface Job {
  spine: Set<Arrow>;
  weights: Map<Arrow, number>;
  /** The shapes that are written. */
  labels: Map<Tensor, string>;
  /** Throws when the time is up. */
  checkTime(): void;
}

/** A frame, or the whole diagram, once its inside is laid out. */
export interface Block {
  width: number;
  height: number;
  /** Where each tensor crosses its top edge and its bottom edge, measured from the left. */
  entries: Map<Tensor, number>;
  exits: Map<Tensor, number>;
  draw(sheet: Sheet, topLeft: Point): void;
}

/** What takes room in a row: a box, a block, or else the stretch of a lane that passes the row. */
export interface Cell {
  row: number;
  /** The middle of a box, the left edge of a block, or the line of a lane. */
  x: number;
  /** How far it reaches to each side of `x`. */
  left: number;
  right: number;
  height: number;
  box?: Box;
  block?: Block;
  /** The shape that is written beside a lane. */
  label?: string;
}

/** A tensor's step from a cell to one in the next row. */
export interface Step {
  upper: Cell;
  lower: Cell;
  /** Where it leaves and arrives, measured from each cell's `x`. */
  upperOffset: number;
  lowerOffset: number;
  weight: number;
  /** Whether it joins its cells into one column. */
  isStraight: boolean;
}

/** The way of one tensor through a block. Its arrows share one lane, and each turns off above its target. */
export interface Wire {
  lane: Step[];
  /** `last` leaves the lane for the target, after the first `along` steps of the lane. */
  branches: { arrows: Arrow[]; along: number; last: Step }[];
}

export const upperX = ({ upper, upperOffset }: Step) => upper.x + upperOffset;
export const lowerX = ({ lower, lowerOffset }: Step) => lower.x + lowerOffset;
export const isLane = ({ box, block }: Cell) => !box && !block;

/** `Map.groupBy`, which Safari has only since 17.4. */
export function groupBy<Key, Item>(items: Iterable<Item>, keyOf: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key)!.push(item);
  }
  return groups;
}

/** `Math.max`, for more values than a call can take as arguments. */
export function largest(values: number[]): number {
  return values.reduce((most, value) => Math.max(most, value), -Infinity);
}

export function smallest(values: number[]): number {
  return values.reduce((least, value) => Math.min(least, value), Infinity);
}
