/** Build elements. A string child always becomes a text node, which is why saved text cannot turn into markup. */

export type Child = Node | string | null | undefined | false;
type Attributes = Record<string, string | number | boolean | null | undefined>;

function fill<T extends Element>(element: T, classes: string, attributes: Attributes, children: Child[]): T {
  const names = classes.split(" ").filter(Boolean);
  if (names.length) element.classList.add(...names.map((name) => `hndl-${name}`));
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/** Each of `classes` gains the prefix `hndl-`. */
export function html<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  classes = "",
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[K] {
  return fill(document.createElement(tag), classes, attributes, children);
}

export function svg<K extends keyof SVGElementTagNameMap>(
  tag: K,
  classes = "",
  attributes: Attributes = {},
  ...children: Child[]
): SVGElementTagNameMap[K] {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

export function separated(children: Child[], separator: string): Child[] {
  return children.flatMap((child, index) => (index ? [separator, child] : [child]));
}

const ICONS = {
  chevron: "M6 4l4 4-4 4",
  close: "M4 4l8 8M12 4l-8 8",
  columns: "M2.5 3.5h11v9h-11zM6.2 3.5v9M9.8 3.5v9",
  download: "M8 2.5v8M4.5 7.5L8 11l3.5-3.5M3 13.5h10",
  expand: "M4.5 6L8 2.5 11.5 6M4.5 10L8 13.5l3.5-3.5",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  fold: "M4.5 2.5L8 6l3.5-3.5M4.5 13.5L8 10l3.5 3.5",
  minus: "M3.5 8h9",
  plus: "M3.5 8h9M8 3.5v9",
  search: "M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0M10.3 10.3L14 14",
  tall: "M3 2h10M3 14h10M8 4.5v7M6 6.5l2-2 2 2M6 9.5l2 2 2-2",
};

export function icon(name: keyof typeof ICONS): SVGSVGElement {
  return svg("svg", "icon", { viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", "", { d: ICONS[name] }));
}

export function button(label: string, action: () => void, ...children: Child[]): HTMLButtonElement {
  const element = html("button", "button", { type: "button", title: label, "aria-label": label }, ...children);
  element.addEventListener("click", action);
  return element;
}

/** Whether the keyboard's focus is in an element, which may be in a shadow tree. */
export function holdsFocus(element: Element): boolean {
  return element.contains((element.getRootNode() as Document | ShadowRoot).activeElement ?? null);
}

/** The element around another, also from the top of a shadow tree. */
export function parentOf(element: Element): Element | null {
  return element.parentNode instanceof ShadowRoot ? element.parentNode.host : element.parentElement;
}

/** The nearest value of `data-NAME` at or above an event's target. */
export function dataAt(event: Event, name: string): string | null {
  return (event.target as Element).closest(`[data-${name}]`)?.getAttribute(`data-${name}`) ?? null;
}
