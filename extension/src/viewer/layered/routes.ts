/** Give the rows of a packed grid their heights, and lead the arrows through. Arrows bend only between rows. */

import { BOX_HEIGHT } from "../boxes";
import type { Point } from "../layout";
import type { Grid } from "./grid";
import { groupBy, isLane, largest, lowerX, upperX, type Cell, type Job, type Step } from "./parts";
import type { Sheet } from "./sheet";

/** The straight run above a member, which holds the arrowhead. */
const APPROACH = 7;
const LEAST_GAP = 3;
/** Keeps the last shape in a frame off its edge. */
const FOOT = 2;
/** A bend grows with the distance that it covers. */
const BEND = { least: 10, most: 36, slope: 0.08 };
/** What an arrow needs to turn in to the side of a box. */
const TURNING_ROOM = 12;
const BETWEEN_TIPS = 9;

/** A stretch of a row that something takes. */
interface Taken {
  start: number;
  end: number;
  by: Cell;
}

export class Routes {
  readonly height: number;
  private readonly tops: number[] = [];
  private readonly bottoms: number[] = [];
  /** The steps that end at the side of a box. */
  private readonly sideways = new Set<Step>();

  /** `titleHeight` is `null` for the top level, which has no edges to reach. */
  constructor(
    private readonly grid: Grid,
    titleHeight: number | null,
  ) {
    const rows = groupBy(grid.cells, ({ row }) => row);
    const gaps = groupBy(grid.steps, ({ upper }) => upper.row);
    for (const [row, steps] of gaps) this.chooseEnds(steps, rows.get(row + 1)!);

    const first = titleHeight === null ? 2 : 0;
    const last = grid.lastRow - first;
    let y = 0;
    for (let row = first; row <= last; row++) {
      const least = row === 0 ? titleHeight! : 0;
      this.tops[row] = y;
      this.bottoms[row] = y + largest([least, ...(rows.get(row) ?? []).map(({ height }) => height)]);
      y = this.bottoms[row] + this.bendHeight(gaps.get(row) ?? []) + this.approach(row + 1);
    }
    this.height = (this.bottoms[last] ?? 0) + (titleHeight === null ? 0 : FOOT);
  }

  topOf({ row }: Cell): number {
    return this.tops[row];
  }

  draw(sheet: Sheet, [left, top]: Point, job: Job): void {
    const placed = ([x, y]: Point): Point => [left + x, top + y];
    for (const { lane, branches } of this.grid.wires) {
      job.checkTime();
      const source = lane[0].upper;
      const start: Point = [upperX(lane[0]), this.topOf(source) + source.height];
      for (const { arrows, along, last } of branches) {
        const bends = [...lane.slice(0, along), last].flatMap((step) => this.bend(step));
        const points = (source.box ? [start, ...bends] : bends).map(placed);
        const tip = last.lower.box && placed(this.tip(last));
        for (const arrow of arrows) sheet.extend(arrow, points, tip);
      }
    }
  }

  /** A box's straight input takes its top. The others come in from the side if the way is free, else beside that one. */
  private chooseEnds(steps: Step[], row: Cell[]): void {
    const taken = row
      .filter((cell) => !isLane(cell))
      .map((by) => ({ start: by.x - by.left, end: by.x + by.right, by }));
    const hasStraightInput = new Set(steps.filter(({ isStraight }) => isStraight).map(({ lower }) => lower));
    for (const step of steps) {
      const { lower } = step;
      if (step.isStraight || !lower.box || !hasStraightInput.has(lower)) continue;
      const distance = upperX(step) - lower.x;
      const way: Taken = { start: Math.min(upperX(step), lower.x), end: Math.max(upperX(step), lower.x), by: lower };
      const isInTheWay = ({ start, end, by }: Taken) => by !== lower && start - 4 < way.end && way.start < end + 4;
      const meetsAnotherLane = row.some((cell) => isLane(cell) && this.isAnotherLaneAt(cell, step, steps));
      if (Math.abs(distance) >= lower.left + TURNING_ROOM && !taken.some(isInTheWay) && !meetsAnotherLane) {
        this.sideways.add(step);
        taken.push(way);
      } else {
        step.lowerOffset = Math.sign(distance) * Math.min(BETWEEN_TIPS, lower.left - 5);
      }
    }
  }

  /** Going on down into the next row, a step must not run along a lane that belongs to another tensor. */
  private isAnotherLaneAt(cell: Cell, step: Step, steps: Step[]): boolean {
    if (Math.abs(cell.x - upperX(step)) > 4) return false;
    return !steps.some(({ upper, lower }) => upper === step.upper && lower === cell);
  }

  private approach(row: number): number {
    return row % 2 === 0 && row < this.grid.lastRow ? APPROACH : 0;
  }

  private bendHeight(steps: Step[]): number {
    const bending = steps.filter((step) => !this.sideways.has(step));
    const distance = largest([0, ...bending.map((step) => Math.abs(upperX(step) - lowerX(step)))]);
    return distance ? Math.min(BEND.most, Math.round(BEND.least + BEND.slope * distance)) : LEAST_GAP;
  }

  /** Where a step starts and ends to bend, or nothing if it does not. */
  private bend(step: Step): Point[] {
    if (upperX(step) === lowerX(step) || this.sideways.has(step)) return [];
    const { row } = step.lower;
    return [
      [upperX(step), this.bottoms[row - 1]],
      [lowerX(step), this.tops[row] - this.approach(row)],
    ];
  }

  private tip(step: Step): Point {
    const { lower } = step;
    const top = this.topOf(lower);
    if (!this.sideways.has(step)) return [lowerX(step), top];
    return [lower.x + Math.sign(upperX(step) - lower.x) * lower.left, top + BOX_HEIGHT / 2];
  }
}
