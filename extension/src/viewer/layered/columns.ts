/** Join cells into straight columns, and push the columns together once they have an order. */

import type { Grid } from "./grid";
import { isLane, largest, lowerX, upperX, type Cell, type Step } from "./parts";

const BETWEEN_BOXES = 16;
const BESIDE_A_LANE = 12;

/** Cells in consecutive rows, from the top. Until it is packed, their `x` is measured from the column's own line. */
export interface Column {
  cells: Cell[];
  /** The steps between it and other columns, heaviest first. */
  bends: Bend[];
}

export interface Bend {
  step: Step;
  /** Whether the step starts in this column. */
  isLeaving: boolean;
  other: Column;
}

/** The heaviest steps become straight first. The columns come heaviest first too, so the spine's leads. */
export function formColumns({ cells, steps }: Grid): Column[] {
  const heaviestFirst = [...steps].sort((a, b) => b.weight - a.weight);
  const down = new Map<Cell, Step>();
  const continued = new Set<Cell>();
  for (const step of heaviestFirst) {
    if (down.has(step.upper) || continued.has(step.lower)) continue;
    step.isStraight = true;
    down.set(step.upper, step);
    continued.add(step.lower);
  }

  const columnOf = new Map<Cell, Column>();
  for (const top of cells.filter((cell) => !continued.has(cell))) {
    const column: Column = { cells: [top], bends: [] };
    for (let step = down.get(top); step; step = down.get(step.lower)) {
      step.lower.x = upperX(step) - step.lowerOffset;
      column.cells.push(step.lower);
    }
    for (const cell of column.cells) columnOf.set(cell, column);
  }

  const columns = new Set<Column>();
  for (const step of heaviestFirst) {
    const from = columnOf.get(step.upper)!;
    const to = columnOf.get(step.lower)!;
    columns.add(from).add(to);
    if (step.isStraight) continue;
    from.bends.push({ step, isLeaving: true, other: to });
    to.bends.push({ step, isLeaving: false, other: from });
  }
  return [...new Set([...columns, ...columnOf.values()])];
}

/** The spine stays where it is. The columns to each side come as close to it as they can. */
export function pack(ordered: Column[], spine: Column): void {
  const middle = ordered.indexOf(spine);
  const placed = new Set([spine]);
  packSide(ordered.slice(0, middle).reverse(), -1, spine, placed);
  packSide(ordered.slice(middle + 1), 1, spine, placed);
}

/** `side` is -1 for the left. Distances are measured outwards, so that one rule serves both sides. */
function packSide(columns: Column[], side: -1 | 1, spine: Column, placed: Set<Column>): void {
  const outerEdge = ({ x, left, right }: Cell) => side * x + (side > 0 ? right : left);
  const innerEdge = ({ x, left, right }: Cell) => side * x - (side > 0 ? left : right);
  const outermost = new Map(spine.cells.map((cell) => [cell.row, cell]));
  const leastMove = (cell: Cell) => {
    const neighbour = outermost.get(cell.row);
    // Past the spine's ends, each side keeps to its own half.
    if (!neighbour) return BETWEEN_BOXES / 2 - innerEdge(cell);
    const space = isLane(cell) || isLane(neighbour) ? BESIDE_A_LANE : BETWEEN_BOXES;
    return outerEdge(neighbour) + space - innerEdge(cell);
  };
  for (const column of columns) {
    // It goes further out if that makes a bend straight, as under the place where a tensor leaves a frame.
    const straightening = column.bends
      .filter(({ other }) => placed.has(other))
      .map(({ step, isLeaving }) => side * (upperX(step) - lowerX(step)) * (isLeaving ? -1 : 1));
    const move = Math.ceil(largest([...column.cells.map(leastMove), ...straightening]));
    for (const cell of column.cells) {
      cell.x += side * move;
      outermost.set(cell.row, cell);
    }
    placed.add(column);
  }
}
