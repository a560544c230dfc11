/** Collects what the blocks draw. An arrow that crosses frames comes in pieces, which are joined at the end. */

import type { Arrow } from "../boxes";
import type { Layout, Point } from "../layout";

const CORNER_RADIUS = 7;
/** The last curve stops this far from the tip. */
const ARROWHEAD_ROOM = 5;

export class Sheet {
  readonly layout: Layout;
  private readonly points = new Map<Arrow, Point[]>();
  private readonly tips = new Map<Arrow, Point>();

  constructor(width: number, height: number) {
    this.layout = { width, height, boxes: [], frames: [], arrows: [], labels: [] };
  }

  /** Add points that an arrow passes while it is upright, and its tip if this piece has it. */
  extend(arrow: Arrow, points: Point[], tip?: Point): void {
    this.points.set(arrow, [...(this.points.get(arrow) ?? []), ...points]);
    if (tip) this.tips.set(arrow, tip);
  }

  finish(): Layout {
    for (const [arrow, points] of this.points) {
      // An arrow only ever goes down, which gives the order of its pieces.
      points.sort(([, a], [, b]) => a - b);
      const tip = this.tips.get(arrow)!;
      this.layout.arrows.push({ arrow, spline: spline(points, tip), tip });
    }
    return this.layout;
  }
}

function spline(points: Point[], [tipX, tipY]: Point): Point[] {
  const [x] = points[points.length - 1];
  if (x === tipX) return upright([...points, [x, tipY - ARROWHEAD_ROOM]]);
  const corner: Point = [x, tipY];
  const afterCorner: Point = [x + Math.sign(tipX - x) * CORNER_RADIUS, tipY];
  return [...upright([...points, [x, tipY - CORNER_RADIUS]]), corner, corner, afterCorner];
}

/** Curves that are upright at each of the points. */
function upright([start, ...rest]: Point[]): Point[] {
  const curves = [start];
  for (const [x, y] of rest) {
    const [fromX, fromY] = curves[curves.length - 1];
    const middle = (fromY + y) / 2;
    curves.push([fromX, middle], [x, middle], [x, y]);
  }
  return curves;
}
