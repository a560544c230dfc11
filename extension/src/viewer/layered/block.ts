/** Lay out the inside of one frame, or the top level of the diagram. */

import { BOX_HEIGHT, CONTROL_WIDTH, labelWidth, type Arrow, type Box, type Frame } from "../boxes";
import type { Point } from "../layout";
import { formColumns, pack } from "./columns";
import { Grid, LABEL_INDENT, type Link } from "./grid";
import { order } from "./ordering";
import { largest, smallest, type Block, type Cell, type Job } from "./parts";
import { Routes } from "./routes";
import type { Sheet } from "./sheet";

const PADDING = 8;
/** The band at the top of a frame that holds its title. */
const TITLE_HEIGHT = 17;
const TITLE_CLEARANCE = 14;
const LABEL_BASELINE = 10;

type Member = Box | Frame;

/** `arrows` are those with an end among the members. */
export function layOutBlock(frame: Frame | null, members: Member[], arrows: Arrow[], job: Job): Block {
  const { cells, links } = layOutMembers(members, arrows, job);
  const grid = new Grid(cells, links, job);
  const columns = formColumns(grid);
  pack(order(columns, job), columns[0]);

  const padding = frame ? PADDING : 0;
  const shift = padding - smallest(grid.cells.map(({ x, left }) => x - left));
  for (const cell of grid.cells) cell.x = Math.round(cell.x + shift);
  const entries = new Map([...grid.entries].map(([tensor, { x }]) => [tensor, x]));
  const exits = new Map([...grid.exits].map(([tensor, { x }]) => [tensor, x]));
  const contentEnd = largest([0, ...grid.cells.map(({ x, right }) => x + right)]) + padding;
  // The title stands to the right of all that enters.
  const titleEnd = frame ? largest([0, ...entries.values()]) + titleWidth(frame) : 0;
  const width = Math.ceil(Math.max(contentEnd, titleEnd));
  const routes = new Routes(grid, frame ? TITLE_HEIGHT : null);
  const { height } = routes;

  function draw(sheet: Sheet, [left, top]: Point): void {
    const { layout } = sheet;
    if (frame) layout.frames.push({ frame, topLeft: [left, top], bottomRight: [left + width, top + height] });
    for (const cell of grid.cells) {
      const x = left + cell.x;
      const y = top + routes.topOf(cell);
      if (cell.box) layout.boxes.push({ box: cell.box, centre: [x, y + BOX_HEIGHT / 2] });
      if (cell.label) layout.labels.push({ text: cell.label, start: [x + LABEL_INDENT, y + LABEL_BASELINE] });
      cell.block?.draw(sheet, [x, y]);
    }
    routes.draw(sheet, [left, top], job);
  }
  return { width, height, entries, exits, draw };
}

function titleWidth({ title, unfolds }: Frame): number {
  const controls = unfolds ? 2 : 1;
  return TITLE_CLEARANCE + labelWidth(title) + controls * CONTROL_WIDTH + PADDING;
}

/** A cell for each member, and the arrows that do not stay inside one. */
function layOutMembers(members: Member[], arrows: Arrow[], job: Job): { cells: Cell[]; links: Link[] } {
  const owners = new Map(members.flatMap((member, index) => boxesIn(member).map(({ key }) => [key, index])));
  const touching = members.map((): Arrow[] => []);
  for (const arrow of arrows) {
    for (const owner of new Set([owners.get(arrow.source), owners.get(arrow.target)])) {
      if (owner !== undefined) touching[owner].push(arrow);
    }
  }
  const cells = members.map((member, index): Cell => {
    if (!("members" in member)) {
      return { row: 0, x: 0, left: member.width / 2, right: member.width / 2, height: BOX_HEIGHT, box: member };
    }
    const block = layOutBlock(member, member.members, touching[index], job);
    return { row: 0, x: 0, left: 0, right: block.width, height: block.height, block };
  });
  const cellOf = (key: string) => (owners.has(key) ? cells[owners.get(key)!] : null);
  const links = arrows.map((arrow) => ({ arrow, from: cellOf(arrow.source), to: cellOf(arrow.target) }));
  return { cells, links: links.filter(({ from, to }) => from !== to) };
}

function boxesIn(member: Member): Box[] {
  return "members" in member ? member.members.flatMap(boxesIn) : [member];
}
