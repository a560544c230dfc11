/** The parts of a diagram, and their sizes in pixels. */

import type { Tensor } from "./network";

export const CHARACTER_WIDTH = 0.602 * 12;
export const BOX_HEIGHT = 22;
/** The room that a fold or unfold control takes. */
export const CONTROL_WIDTH = 18;

export interface Box {
  key: string;
  classes: string;
  title: string;
  detail: string;
  width: number;
  /** How many nodes it stands for. */
  nodes: number;
  unfolds: boolean;
}

export interface Frame {
  key: string;
  title: string;
  unfolds: boolean;
  members: (Box | Frame)[];
}

export interface Arrow {
  source: string;
  target: string;
  tensor: Tensor;
  label: string;
}

/** In columns of a fixed-width font, where East Asian characters take two. */
export function textWidth(text: string): number {
  return [...text].reduce((sum, character) => sum + (character >= "\u2e80" ? 2 : 1), 0);
}

/** The width of a shape or of a frame's title. Their font is 11 px, and a box's 12 px. */
export function labelWidth(text: string): number {
  return (textWidth(text) * CHARACTER_WIDTH * 11) / 12;
}
