/** Numbers, written as hndl/render/numbers.py writes them. What could not be measured is `?`. */

import type { Cost, Layer, Place, Status } from "./network";

/** The positions in a `Cost` of the figures that every output has. */
export const PARAMETERS = 0;
export const TRAINABLE = 1;
export const MACS = 2;
export const WEIGHTS = 3;
export const ACTIVATIONS = 4;

export const MARKS: Record<Status, string> = { resolved: "", open: "?", warned: "!", failed: "✗" };
const MOST_SHAPES = 6;

export function exact(value: number | null): string {
  return value === null ? "?" : value.toLocaleString("en-US");
}

export function counted(count: number, noun: string, plural = `${noun}s`): string {
  return `${exact(count)} ${count === 1 ? noun : plural}`;
}

/** A half goes to the even digit, as in Python, so that a figure reads the same with and without the extension. */
function fixed(value: number, digits: number): string {
  const scaled = value * 10 ** digits;
  const isHalf = scaled % 1 === 0.5 && Number.isInteger(value * 2 ** (digits + 1));
  const settled = isHalf ? (2 * Math.round(scaled / 2)) / 10 ** digits : value;
  return settled.toFixed(digits);
}

/** Three significant digits and a unit. */
function inUnits(value: number | null, base: number, units: string[]): string {
  if (value === null) return "?";
  let step = 0;
  for (; value >= 999.5 && step < units.length - 1; step++) value /= base;
  const isWhole = step === 0 || value >= 99.95;
  const decimals = value >= 9.995 ? 1 : 2;
  const digits = isWhole ? exact(Number(fixed(value, 0))) : fixed(value, decimals);
  return `${digits} ${units[step]}`.trim();
}

export const rounded = (value: number | null): string => inUnits(value, 1000, ["", "k", "M", "G", "T", "P"]);
export const bytes = (value: number | null): string => inUnits(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** A percentage that reads 0% or 100% only when it is exactly that. */
export function share(part: number, whole: number): string {
  if (part === 0) return "0%";
  if (part === whole) return "100%";
  const percent = (100 * part) / whole;
  if (percent < 0.01) return "<0.01%";
  if (percent > 99) return ">99%";
  const decimals = Math.max(0, 1 - Math.floor(Math.log10(percent)));
  return `${Number(fixed(percent, decimals))}%`;
}

export function training([parameters, trainable]: Cost): string {
  if (!parameters || trainable === null) return "";
  if (trainable === 0) return "frozen";
  return trainable === parameters ? "yes" : share(trainable, parameters);
}

export const isFrozen = (cost: Cost): boolean => Boolean(cost[PARAMETERS]) && cost[TRAINABLE] === 0;

/** A figure that is unknown for one of the nodes is unknown for the sum. */
export function total(layers: { cost: Cost }[]): Cost {
  const sums: Cost = layers[0]?.cost.map(() => 0) ?? [];
  for (const { cost } of layers) {
    cost.forEach((value, figure) => {
      const sum = sums[figure];
      sums[figure] = sum === null || value === null ? null : sum + value;
    });
  }
  return sums;
}

export function shorten(text: string, width: number): string {
  return text.length <= width ? text : `${[...text].slice(0, width - 1).join("")}…`;
}

export function shapeOf({ outputs }: Layer): string[] {
  const shapes = outputs.map(({ shape }) => shape);
  if (shapes.length <= MOST_SHAPES) return shapes;
  const listed = shapes.slice(0, MOST_SHAPES - 1);
  return [...listed, `and ${shapes.length - listed.length} more`];
}

export const isInferred = (layer: Layer): boolean => layer.arguments.some(({ origin }) => origin === "inferred");

/** The arguments that the config spells out, and then the inferred ones. */
export function statedArguments(layer: Layer): { text: string; inferred: boolean }[] {
  return layer.arguments
    .filter(({ origin }) => origin !== "default")
    .map(({ name, value, origin }) => ({ text: `${name}=${value}`, inferred: origin === "inferred" }))
    .sort((a, b) => Number(a.inferred) - Number(b.inferred));
}

export const argumentTexts = (layer: Layer): string[] => statedArguments(layer).map(({ text }) => text);

export const placeText = ({ file, line }: Place): string => `${file}:${line}`;
