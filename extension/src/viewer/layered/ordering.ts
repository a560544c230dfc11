/** Order the columns from left to right. Each in turn takes the place where the fewest lines cross. */

import type { Bend, Column } from "./columns";
import { isLane, smallest, type Job } from "./parts";

// What a place costs. Each of these outweighs any usual number of the next.
const CROSSING = 1000;
/** Shapes and titles stand on the right, so an arrow that only skips has more room on the left. */
const LANE_ON_THE_RIGHT = 100;
/** For each column between a bend's two ends. Equal branches therefore spread to both sides. */
const DISTANCE = 1;

const firstRow = ({ cells }: Column) => cells[0].row;
const lastRow = ({ cells }: Column) => cells[cells.length - 1].row;
/** Whether a column runs through the gap under a row. */
const passes = (column: Column, row: number) => firstRow(column) <= row && row < lastRow(column);
const overlap = (a: Column, b: Column) => firstRow(a) <= lastRow(b) && firstRow(b) <= lastRow(a);

/** `columns` are heaviest first. */
export function order(columns: Column[], job: Job): Column[] {
  const ordered: Column[] = [];
  for (const column of columns) {
    job.checkTime();
    const costs = costOfPlaces(column, ordered, columns[0]);
    ordered.splice(costs.indexOf(smallest(costs)), 0, column);
  }
  return ordered;
}

/** Place `i` is to the left of `ordered[i]`, and the last is to the right of all. */
function costOfPlaces(column: Column, ordered: Column[], spine: Column): number[] {
  const positions = new Map(ordered.map((other, index) => [other, index]));
  // Each charge covers a range of places, so only the changes from place to place are noted, and summed at the end.
  const changes = new Array<number>(ordered.length + 2).fill(0);
  const charge = (cost: number, first: number, last: number) => {
    changes[first] += cost;
    changes[last + 1] -= cost;
  };
  const chargeLeftOf = (cost: number, position: number) => charge(cost, 0, position);
  const chargeRightOf = (cost: number, position: number) => charge(cost, position + 1, ordered.length);

  const beside = ordered.filter((other) => overlap(column, other));
  for (const bend of column.bends) {
    const anchor = positions.get(bend.other);
    if (anchor === undefined) continue;
    // Its own bends cross the columns that they pass on their way.
    for (const other of beside) {
      const position = positions.get(other)!;
      const cost = passes(other, bend.step.upper.row) ? CROSSING : DISTANCE;
      if (position < anchor) chargeLeftOf(cost, position);
      if (position > anchor) chargeRightOf(cost, position);
    }
    const side = sideOfPort(bend);
    if (side < 0) chargeRightOf(CROSSING, anchor);
    if (side > 0) chargeLeftOf(CROSSING, anchor);
  }
  // It crosses, or lengthens, the bends of others that it stands in the way of.
  for (const other of beside) {
    for (const { step, other: end } of other.bends) {
      if (!positions.has(end)) continue;
      const ends = [positions.get(other)!, positions.get(end)!];
      const cost = passes(column, step.upper.row) ? CROSSING : DISTANCE;
      // A bend that is beside it at both ends is met twice.
      const meetings = overlap(column, end) ? 2 : 1;
      charge(cost / meetings, Math.min(...ends) + 1, Math.max(...ends));
    }
  }
  if (column !== spine && column.cells.every(isLane)) chargeRightOf(LANE_ON_THE_RIGHT, positions.get(spine)!);

  let cost = 0;
  return changes.slice(0, -1).map((change) => (cost += change));
}

/** Where a bend meets a frame in the other column: to the left of that column's line (-1), to its right (1), or on it. */
function sideOfPort({ step, isLeaving, other }: Bend): number {
  const cell = isLeaving ? step.lower : step.upper;
  if (!cell.block) return 0;
  const port = cell.x + (isLeaving ? step.lowerOffset : step.upperOffset);
  const neighbour = other.cells[cell.row - firstRow(other) + (isLeaving ? -1 : 1)];
  return neighbour ? Math.sign(port - neighbour.x) : 0;
}
