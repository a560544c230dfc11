/** The table's columns: four of text, and then those of figures that the output names. */

import { argumentTexts, bytes, exact, PARAMETERS, rounded, shapeOf, training } from "./figures";
import type { Cost, FigureColumn, Layer } from "./network";

export interface Column {
  title: string;
  /** What it sorts by. `null` goes last in both directions. */
  value: (layer: Layer) => string | number | null;
  /** When a narrow table leaves it out: 1 goes first, and 0 never. */
  dropOrder: number;
  /** What a column of figures shows. */
  figure?: FigureColumn;
}

export const ARGUMENTS: Column = {
  title: "Arguments",
  value: (layer) => argumentTexts(layer).join(" ") || null,
  dropOrder: 4,
};

const TEXT_COLUMNS: Column[] = [
  { title: "Name", value: ({ id }) => id, dropOrder: 0 },
  { title: "Operation", value: ({ operator }) => operator, dropOrder: 0 },
  ARGUMENTS,
  { title: "Output", value: (layer) => shapeOf(layer).join(" "), dropOrder: 0 },
];

export function columnsFor(figures: FigureColumn[]): Column[] {
  const ofFigures = figures.map((figure): Column => {
    return { title: figure.title, value: ({ cost }) => sortValue(figure, cost), dropOrder: figure.dropOrder, figure };
  });
  return [...TEXT_COLUMNS, ...ofFigures];
}

function sortValue({ position, format }: FigureColumn, cost: Cost): number | null {
  const value = cost[position];
  if (format !== "training") return value;
  const parameters = cost[PARAMETERS];
  return parameters && value !== null ? value / parameters : null;
}

/** A format that is newer than this viewer is written as an exact number. */
export function cellText({ position, format }: FigureColumn, cost: Cost): string {
  const value = cost[position];
  if (format === "training") return training(cost);
  if (value === 0) return ""; // left blank, so that the eye finds the rest
  if (format === "bytes") return bytes(value);
  return format === "rounded" ? rounded(value) : exact(value);
}
