/** The table's columns: four of text, those of figures, any receptive fields, and a traced module's source. */

import { argumentTexts, bytes, exact, PARAMETERS, placeText, rounded, shapeOf, training } from "./figures";
import type { Cost, Field, FigureColumn, Layer, Network } from "./network";

export interface Column {
  title: string;
  /** What it sorts by. `null` goes last in both directions. */
  value: (layer: Layer) => string | number | null;
  /** When a narrow table leaves it out: 1 goes first, and 0 never. */
  dropOrder: number;
  /** What a column of figures shows. */
  figure?: FigureColumn;
  /** What a column of receptive fields shows. */
  field?: keyof Field;
}

export const ARGUMENTS: Column = {
  title: "Arguments",
  value: (layer) => argumentTexts(layer).join(" ") || null,
  dropOrder: 4,
};

export const SOURCE: Column = { title: "Source", value: ({ place }) => place && placeText(place), dropOrder: 3.5 };

const FIELD_COLUMNS: Column[] = [
  { title: "Receptive field", field: "size", value: ({ field }) => firstNumber(field?.size), dropOrder: 2.6 },
  { title: "Stride", field: "stride", value: ({ field }) => firstNumber(field?.stride), dropOrder: 2.3 },
];

/** A field that takes in the whole input is larger than any other. */
function firstNumber(text = ""): number | null {
  return text.startsWith("all") ? Number.MAX_SAFE_INTEGER : parseFloat(text) || null;
}

export const hasFields = ({ layers }: Network): boolean => layers.some(({ field }) => field);

const TEXT_COLUMNS: Column[] = [
  { title: "Name", value: ({ id }) => id, dropOrder: 0 },
  { title: "Operation", value: ({ operator }) => operator, dropOrder: 0 },
  ARGUMENTS,
  { title: "Output", value: (layer) => shapeOf(layer).join(" "), dropOrder: 0 },
];

/** The lines of the layers inside a config's node are left to their details. */
export function isTraced({ layers, groups }: Network): boolean {
  return layers.some(({ place }) => place) && !groups.some(({ layer }) => layer);
}

export function columnsFor(network: Network): Column[] {
  const ofFigures = network.columns.map((figure): Column => {
    return { title: figure.title, value: ({ cost }) => sortValue(figure, cost), dropOrder: figure.dropOrder, figure };
  });
  return [
    ...TEXT_COLUMNS,
    ...ofFigures,
    ...(hasFields(network) ? FIELD_COLUMNS : []),
    ...(isTraced(network) ? [SOURCE] : []),
  ];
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
