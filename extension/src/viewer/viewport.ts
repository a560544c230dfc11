/** A window onto a drawing, with pan, zoom and fit. The plain wheel is left to the page, which it scrolls. */

import { html } from "./dom";

const LARGEST = 4;
const SMALLEST_LEGIBLE = 0.75;
const SMALLEST_ACROSS = 0.5;
const DRAG_THRESHOLD = 4;
const EDGE = 28;
/** The corner that the zoom buttons cover. */
const BUTTONS = { width: 84, height: 32 };

export class Viewport {
  readonly node = html("div", "viewport");
  private drawing: SVGSVGElement | null = null;
  private view = { x: 0, y: 0, scale: 1 };
  /** Until the reader moves it, the view follows the window's size. */
  private moved = false;
  /** Where each finger, or the mouse, is while it is down. */
  private readonly pointers = new Map<number, PointerEvent>();
  private readonly observer = new ResizeObserver(() => (this.moved ? this.set(this.view) : this.home()));

  constructor() {
    this.observer.observe(this.node);
    this.node.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    this.node.addEventListener("pointerdown", (event) => this.drag(event));
  }

  dispose(): void {
    this.observer.disconnect();
  }

  /** Replace the drawing. If both have an element for `anchor`, that stays where it is on the screen. */
  show(drawing: SVGSVGElement, anchor?: string): void {
    const before = this.boundsOf(anchor);
    this.drawing = drawing;
    this.node.replaceChildren(drawing);
    const after = this.boundsOf(anchor);
    const { x, y, scale } = this.view;
    if (!before || !after || !this.moved) this.home();
    else this.set({ scale, x: x + scale * (middle(before) - middle(after)), y: y + scale * (before.y - after.y) });
    if (anchor) this.reveal(anchor);
  }

  /** Take over another's zoom and position. */
  follow(other: Viewport): void {
    this.view = other.view;
    this.moved = other.moved;
    if (this.moved) this.set(this.view);
  }

  fit(): void {
    const [width, height] = this.size;
    const scale = Math.min(1.25, this.fitting);
    this.moved = true;
    this.set({
      scale,
      x: (this.node.clientWidth - width * scale) / 2,
      y: (this.node.clientHeight - height * scale) / 2,
    });
  }

  zoom(factor: number, atX = this.node.clientWidth / 2, atY = this.node.clientHeight / 2): void {
    const { x, y, scale: old } = this.view;
    const scale = clamp(old * factor, Math.min(0.25, this.fitting), LARGEST);
    this.moved = true;
    this.set({ scale, x: atX - ((atX - x) * scale) / old, y: atY - ((atY - y) * scale) / old });
  }

  pan(dx: number, dy: number): void {
    this.moved = true;
    this.set({ ...this.view, x: this.view.x + dx, y: this.view.y + dy });
  }

  /** Pan as little as it takes for an element to show. */
  reveal(key: string): void {
    const bounds = this.boundsOf(key);
    if (!bounds || !this.node.clientHeight) return;
    const { x, y, scale } = this.view;
    const dx = shiftToShow(x + bounds.x * scale, bounds.width * scale, this.node.clientWidth);
    const dy = shiftToShow(y + bounds.y * scale, bounds.height * scale, this.node.clientHeight);
    if (dx || dy) this.pan(dx, dy);
  }

  private get size(): [number, number] {
    return [this.drawing?.width.baseVal.value || 1, this.drawing?.height.baseVal.value || 1];
  }

  private get fitting(): number {
    const [width, height] = this.size;
    return Math.min(this.node.clientWidth / width, this.node.clientHeight / height) || 1;
  }

  /** All of the drawing if it can still be read at that size, else the top of its whole width, else that of its spine. */
  private home(): void {
    const [width] = this.size;
    const whole = this.node.clientWidth / width;
    const across = whole >= SMALLEST_ACROSS ? whole : SMALLEST_LEGIBLE;
    const scale = Math.min(1, this.fitting >= SMALLEST_LEGIBLE ? this.fitting : across);
    const room = this.node.clientWidth / scale;
    const spine = this.boundsOf(this.drawing?.dataset.spine ?? "i0");
    let centre = width / 2;
    if (spine && width > room + 1) centre = clamp(middle(spine), room / 2, width - room / 2);
    this.moved = false;
    const x = this.node.clientWidth / 2 - centre * scale;
    const boxes = [...(this.drawing?.querySelectorAll<SVGRectElement>(".hndl-box > rect") ?? [])].map(rectangle);
    const buttonsLeft = this.node.clientWidth - BUTTONS.width;
    const covered = boxes.some(({ top, right }) => top * scale < BUTTONS.height && x + right * scale > buttonsLeft);
    this.set({ scale, x, y: covered ? BUTTONS.height : this.dropToClearShapes(x, scale) });
  }

  /** In a drawing that has shrunk, the input's shape may reach under the zoom buttons. */
  private dropToClearShapes(x: number, scale: number): number {
    const shape = this.drawing?.querySelector<SVGTextElement>(".hndl-shapes > text")?.getBBox();
    if (!shape || x + (shape.x + shape.width) * scale < this.node.clientWidth - BUTTONS.width) return 0;
    return Math.max(0, BUTTONS.height - shape.y * scale);
  }

  private boundsOf(key?: string): DOMRect | undefined {
    const outline = key && this.drawing?.querySelector<SVGRectElement>(`[data-node="${CSS.escape(key)}"] > rect`);
    return outline ? rectangle(outline) : undefined;
  }

  /** Some of the drawing always stays in the window. */
  private set({ x, y, scale }: Viewport["view"]): void {
    const [width, height] = this.size.map((length) => length * scale);
    const { clientWidth, clientHeight } = this.node;
    this.view = { scale, x: keptInSight(x, width, clientWidth), y: keptInSight(y, height, clientHeight) };
    const shift = `translate(${Math.round(this.view.x)}px, ${Math.round(this.view.y)}px)`;
    this.drawing?.style.setProperty("transform", `${shift} scale(${scale})`);
    this.node.classList.toggle("hndl-continues", this.view.y + height > clientHeight + 8);
  }

  /** A trackpad's pinch arrives as the wheel with Ctrl. */
  private wheel(event: WheelEvent): void {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = this.node.getBoundingClientRect();
    const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 16);
    const factor = Math.exp(-clamp(pixels, -30, 30) / 120); // a wheel's notch would otherwise be a leap
    this.zoom(factor, event.clientX - left, event.clientY - top);
  }

  /** Capturing the pointer also takes the click that ends a drag away from the box under it. */
  private drag(down: PointerEvent): void {
    if (down.button !== 0) return;
    const ended = new AbortController();
    const { pointerId } = down;
    // A release outside the window may go unseen, and must not leave a finger behind.
    if (down.isPrimary) this.pointers.clear();
    this.pointers.set(pointerId, down);
    const move = (event: PointerEvent) => {
      const last = this.pointers.get(pointerId) ?? down;
      const isStillAClick = last === down && distance(down, event) < DRAG_THRESHOLD;
      if (event.pointerId !== pointerId || isStillAClick) return;
      this.node.setPointerCapture(pointerId);
      this.node.classList.add("hndl-dragging");
      const other = [...this.pointers.values()].find((pointer) => pointer !== last);
      if (other) this.pinch(other, last, event);
      else this.pan(event.clientX - last.clientX, event.clientY - last.clientY);
      this.pointers.set(pointerId, event);
    };
    const end = (event: PointerEvent) => {
      if (event.pointerId !== pointerId) return;
      ended.abort();
      this.pointers.delete(pointerId);
      this.node.classList.remove("hndl-dragging");
    };
    const options = { signal: ended.signal, capture: true };
    window.addEventListener("pointermove", move, options);
    window.addEventListener("pointerup", end, options);
    window.addEventListener("pointercancel", end, options);
  }

  /** Of two fingers, one has moved. What is under the other stays there. */
  private pinch(resting: PointerEvent, from: PointerEvent, to: PointerEvent): void {
    const { left, top } = this.node.getBoundingClientRect();
    const factor = distance(resting, to) / Math.max(1, distance(resting, from));
    this.zoom(factor, resting.clientX - left, resting.clientY - top);
  }
}

function distance(a: PointerEvent, b: PointerEvent): number {
  return Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
}

function clamp(value: number, least: number, most: number): number {
  return Math.min(most, Math.max(least, value));
}

/** Along one axis, how far to move something for it to show in `room`. If it is too long, its start shows. */
function shiftToShow(start: number, length: number, room: number): number {
  const end = start + length;
  if (start >= 0 && end <= room) return 0;
  return Math.max(EDGE - start, Math.min(0, room - EDGE - end));
}

/** Along one axis, the nearest offset at which some of the drawing is in the window. */
function keptInSight(offset: number, length: number, room: number): number {
  if (!room) return offset; // the pane is not on the page yet
  const inSight = Math.min(2 * EDGE, length);
  return clamp(offset, inSight - length, room - inSight);
}

function rectangle({ x, y, width, height }: SVGRectElement): DOMRect {
  return new DOMRect(...[x, y, width, height].map(({ baseVal }) => baseVal.value));
}

function middle({ x, width }: DOMRect): number {
  return x + width / 2;
}
