/** Where each part of a diagram goes, and the engine that decides it. A host chooses the engine. */

import type { Arrow, Box, Frame } from "./boxes";
import type { Graph } from "./graph";

/** The empty border of a drawing. */
export const MARGIN = 8;

/** In pixels, rightwards and downwards. */
export type Point = [number, number];

export interface Layout {
  width: number;
  height: number;
  boxes: { box: Box; centre: Point }[];
  /** Outer frames come first. */
  frames: { frame: Frame; topLeft: Point; bottomRight: Point }[];
  /** `spline` is a start and then three points for each cubic Bézier curve. It stops short of the tip. */
  arrows: { arrow: Arrow; spline: Point[]; tip: Point }[];
  /** `start` is the left end of the text's baseline. */
  labels: { text: string; start: Point }[];
}

/** It may resolve to `null` once the layout is no longer `wanted`, and rejects with `TooSlow` if it gives up. */
export type LayoutEngine = (graph: Graph, wanted: () => boolean) => Promise<Layout | null>;

export class TooSlow extends Error {}
