/** Numbers, written as the saved table writes them. What could not be measured is `?`. */

import type { Cost, Layer } from "./format";

export const [PARAMETERS, TRAINABLE, MACS, WEIGHTS, ACTIVATIONS] = [0, 1, 2, 3, 4];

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
  return (isHalf ? (2 * Math.round(scaled / 2)) / 10 ** digits : value).toFixed(digits);
}

function scaled(value: number | null, base: number, units: string[]): string {
  if (value === null) return "?";
  let step = 0;
  for (; value >= 999.5 && step < units.length - 1; step++) value /= base;
  const digits = step === 0 || value >= 99.95 ? exact(Number(fixed(value, 0))) : fixed(value, value >= 9.995 ? 1 : 2);
  return `${digits} ${units[step]}`.trim();
}

export const rounded = (value: number | null): string => scaled(value, 1000, ["", "k", "M", "G", "T", "P"]);
export const bytes = (value: number | null): string => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** A percentage that reads 0% or 100% only when it is exactly that. */
export function share(part: number, whole: number): string {
  if (part === 0 || part === whole) return part ? "100%" : "0%";
  const percent = (100 * part) / whole;
  const digits = Math.max(0, 1 - Math.floor(Math.log10(percent)));
  return percent < 0.01 ? "<0.01%" : percent > 99 ? ">99%" : `${Number(fixed(percent, digits))}%`;
}

export function training([parameters, trainable]: Cost): string {
  if (!parameters || trainable === null) return "";
  return trainable === 0 ? "frozen" : trainable === parameters ? "yes" : share(trainable, parameters);
}

export function total(layers: Layer[]): Cost {
  return [PARAMETERS, TRAINABLE, MACS, WEIGHTS, ACTIVATIONS].map((figure) =>
    layers.reduce<number | null>(
      (sum, { cost }) => (sum === null || cost[figure] === null ? null : sum + cost[figure]),
      0,
    ),
  );
}

export function shorten(text: string, width: number): string {
  return text.length <= width ? text : `${[...text].slice(0, width - 1).join("")}…`;
}

export function shapeOf({ outputs }: Layer): string[] {
  const shapes = outputs.map(({ shape }) => shape);
  return shapes.length <= 6 ? shapes : [...shapes.slice(0, 5), `and ${shapes.length - 5} more`];
}

export const isInferred = (layer: Layer): boolean => layer.arguments.some(({ origin }) => origin === "inferred");

/** The arguments that the config spells out, and then the inferred ones, each with a star. */
export function statedArguments(layer: Layer): { text: string; inferred: boolean }[] {
  return layer.arguments
    .filter(({ origin }) => origin !== "default")
    .map(({ name, value, origin }) => ({ text: `${name}=${value}`, inferred: origin === "inferred" }))
    .sort((a, b) => Number(a.inferred) - Number(b.inferred));
}

export const MARKS: Record<Layer["status"], string> = { resolved: "", open: "?", warned: "!", failed: "✗" };
