/**
 * Put a block's members in rows, and give each tensor a lane from its source down to its last use.
 *
 * Members stand in every second row, and the rows between hold the shapes. The first row and the last are the block's
 * edges, where tensors enter and leave.
 */

import { labelWidth, type Arrow } from "../boxes";
import type { Tensor } from "../network";
import { groupBy, largest, smallest, type Cell, type Job, type Step, type Wire } from "./parts";

const FIRST_MEMBERS_ROW = 2;
const LABEL_HEIGHT = 13;
/** Between a lane and the shape beside it. */
export const LABEL_INDENT = 7;

/** An arrow between two members. `null` is outside the block. */
export interface Link {
  arrow: Arrow;
  from: Cell | null;
  to: Cell | null;
}

export class Grid {
  readonly cells: Cell[];
  readonly steps: Step[] = [];
  readonly wires: Wire[] = [];
  readonly entries = new Map<Tensor, Cell>();
  readonly exits = new Map<Tensor, Cell>();
  readonly lastRow: number;

  /** `members` are in the order in which they run. */
  constructor(
    members: Cell[],
    links: Link[],
    private readonly job: Job,
  ) {
    assignRows(members, links, job.spine);
    this.cells = [...members];
    this.lastRow = largest([0, ...members.map(({ row }) => row)]) + 2;
    for (const [tensor, own] of groupBy(links, ({ arrow }) => arrow.tensor)) {
      job.checkTime();
      this.wires.push(this.wire(tensor, own));
    }
  }

  private wire(tensor: Tensor, links: Link[]): Wire {
    const source = links[0].from ?? this.onEdge(this.entries, tensor, 0);
    const byTarget = groupBy(links, ({ to }) => to ?? this.onEdge(this.exits, tensor, this.lastRow));
    const lane: Step[] = [];
    const branches: Wire["branches"] = [];
    let end = source;
    for (const [target, own] of byTarget) {
      if (target.row <= source.row) throw new Error("an arrow leads backwards");
      while (end.row < target.row - 1) {
        lane.push(this.step(end, this.laneCell(end.row + 1), tensor));
        end = lane[lane.length - 1].lower;
      }
      const arrows = own.map(({ arrow }) => arrow);
      const along = target.row - 1 - source.row;
      const last = this.step(lane[along - 1].lower, target, tensor);
      const weight = largest(arrows.map((arrow) => this.job.weights.get(arrow)!));
      for (const step of [...lane.slice(0, along), last]) step.weight = Math.max(step.weight, weight);
      branches.push({ arrows, along, last });
    }
    // A tensor's shape is written once, under the box that makes it.
    const label = source.box && this.job.labels.get(tensor);
    if (label) Object.assign(lane[0].lower, { label, height: LABEL_HEIGHT, right: LABEL_INDENT + labelWidth(label) });
    return { lane, branches };
  }

  private onEdge(edge: Map<Tensor, Cell>, tensor: Tensor, row: number): Cell {
    if (!edge.has(tensor)) edge.set(tensor, this.laneCell(row));
    return edge.get(tensor)!;
  }

  private laneCell(row: number): Cell {
    const cell = { row, x: 0, left: 0, right: 0, height: 0 };
    this.cells.push(cell);
    return cell;
  }

  private step(upper: Cell, lower: Cell, tensor: Tensor): Step {
    const upperOffset = upper.block?.exits.get(tensor) ?? 0;
    const lowerOffset = lower.block?.entries.get(tensor) ?? 0;
    const step = { upper, lower, upperOffset, lowerOffset, weight: 0, isStraight: false };
    this.steps.push(step);
    return step;
  }
}

/** Each member goes as high as it can. What owes nothing to the spine, such as a second input, then sinks to its use. */
function assignRows(members: Cell[], links: Link[], spine: Set<Arrow>): void {
  const arriving = groupBy(links, ({ to }) => to);
  const leaving = groupBy(links, ({ from }) => from);
  const sinking = new Set<Cell | null>();
  for (const member of members) {
    const inputs = arriving.get(member) ?? [];
    member.row = largest([FIRST_MEMBERS_ROW, ...inputs.map(({ from }) => (from?.row ?? 0) + 2)]);
    const leadsSpine = leaving.get(member)?.some(({ arrow }) => spine.has(arrow));
    if (!leadsSpine && inputs.every(({ from }) => sinking.has(from))) sinking.add(member);
  }
  for (const member of [...members].reverse()) {
    const uses = (leaving.get(member) ?? []).flatMap(({ to }) => (to ? [to.row] : []));
    if (sinking.has(member) && uses.length) member.row = smallest(uses) - 2;
  }
}
