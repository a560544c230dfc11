/** What a selected node, loop, block or port is, in full. */

import { button, html, icon, parentOf, separated, type Child } from "./dom";
import {
  ACTIVATIONS,
  bytes,
  counted,
  exact,
  MACS,
  PARAMETERS,
  placeText,
  rounded,
  share,
  total,
  training,
  WEIGHTS,
} from "./figures";
import type { Argument, Cost, Layer, Network, Parameter, Place, Tensor } from "./network";
import type { Entry } from "./sections";

const MOST_STEPS = 8;
const MOST_LINKS = 12;
/** Leaves the next row in view too. */
const CLEARANCE = 30;

type Field = [label: string, content: Child[]];

interface Heading {
  title: string;
  name: string;
  colour?: string;
  line?: number | null;
  summary?: string;
}

export class Details {
  readonly node = html("section", "details", { "aria-label": "Details", hidden: "" });
  private readonly whole: Cost;

  constructor(
    private readonly network: Network,
    private readonly close: () => void,
  ) {
    this.whole = total(network.layers);
  }

  hide(): void {
    this.node.hidden = true;
    this.node.replaceChildren();
  }

  /** The details keep to the window's lower edge. Scroll the page if they cover what they describe. */
  uncover(element: Element | null | undefined): void {
    if (!element || this.node.hidden) return;
    const own = this.node.getBoundingClientRect();
    const other = element.getBoundingClientRect();
    const overlap = other.bottom - own.top;
    const covered = overlap > 1 && other.top < own.bottom && other.left < own.right - 1;
    if (covered) scrollerOf(this.node).scrollBy({ top: overlap + CLEARANCE, behavior: "instant" });
  }

  showEntry(entry: Entry): void {
    if (entry.type === "node") return this.showLayer(entry.layer);
    if (entry.type === "section" && entry.group.layer) return this.showLayer(entry.group.layer);
    const layers = this.network.layers.slice(entry.first, entry.first + entry.count);
    const uses = new Map<string, number>();
    for (const { operator } of layers) uses.set(operator, (uses.get(operator) ?? 0) + 1);
    const contents = [...uses].map(([operator, count]) => html("span", "", {}, `${operator} ×${exact(count)}`));
    const group = entry.type === "section" ? entry.group : null;
    const passes = group?.repeats ? ` in ${counted(group.repeats, "pass", "passes")}` : "";
    const summary = counted(entry.count, "node") + passes;
    const facts = fields([
      ["Source", code(group?.place)],
      ["Contains", contents],
      ["Output", layers[layers.length - 1].outputs.map(({ shape }) => html("span", "", {}, shape))],
      ["Cost", this.cost(entry.cost)],
      ["First pass", group?.period ? this.cost(total(layers.slice(0, group.period))) : []],
    ]);
    const line = group?.place ? null : group?.line;
    this.show({ title: group?.title ?? "Left out", name: group?.name ?? "", line, summary }, facts);
  }

  showPort(name: string, tensor: Tensor, isInput: boolean): void {
    const links: Field = isInput ? ["Feeds", this.readers(tensor)] : ["From", [link(tensor)]];
    this.show({ title: isInput ? "input" : "output", name }, fields([["Shape", [tensor.shape]], links]));
  }

  private showLayer(layer: Layer): void {
    const inputs = layer.inputs.slice(0, MOST_LINKS).map(({ port, tensor }) => {
      const name = layer.inputs.length > 1 && `${port}: `;
      const source = tensor ? [tensor.shape, quiet(" from "), link(tensor)] : ["?"];
      return html("span", "", {}, name, ...source);
    });
    const outputs = layer.outputs.slice(0, MOST_LINKS).map((tensor) => {
      const readers = this.readers(tensor).flatMap((reader, index) => [quiet(index ? ", " : " to "), reader]);
      return html("span", "", {}, tensor.shape, ...readers);
    });
    const facts = fields([
      ["Source", code(layer.place)],
      ["Arguments", layer.arguments.filter(isWorthShowing).map(argument)],
      ["Input", [...inputs, ...rest(layer.inputs.length - MOST_LINKS)]],
      ["Output", [...outputs, ...rest(layer.outputs.length - MOST_LINKS)]],
      ["Cost", this.cost(layer.cost)],
      ["Receptive field", seen(layer)],
      ["Parameters", [...layer.parameters.map(parameter), ...rest(layer.unlistedParameters)]],
    ]);

    const hasFailed = layer.status === "failed";
    const problems = layer.problems.map(({ heading, message }) => {
      const code = html("b", "code", {}, heading);
      return html("p", `trouble ${hasFailed ? "red" : "yellow"}`, {}, code, ` ${message}`);
    });
    const { operator, id, summary } = layer;
    const line = layer.place ? null : layer.line;
    const heading = { title: operator, name: id, colour: hasFailed ? "red" : layer.colour, line, summary };
    this.show(heading, ...problems, facts, this.reasons(layer));
  }

  private show({ title, name, colour = "grey", line, summary = "" }: Heading, ...content: Child[]): void {
    const place = [name, line && `line ${line}`].filter(Boolean).join(" · ");
    const words = [html("b", "", {}, title), html("code", "", {}, place), quiet(summary)];
    const close = button("Close the details", this.close, icon("close"));
    const header = html("header", colour, {}, html("div", "", {}, ...separated(words, " ")), close);
    this.node.replaceChildren(header, html("div", "content", {}, ...content));
    this.node.hidden = false;
  }

  private cost(cost: Cost): Child[] {
    const parameters = cost[PARAMETERS];
    const macs = cost[MACS];
    const weights = cost[WEIGHTS];
    const part = (figure: number) => {
      const own = cost[figure];
      const all = this.whole[figure];
      return own && all ? quiet(` (${share(own, all)})`) : null;
    };
    const trains = training(cost);
    return [
      parameters !== 0 && html("span", "", {}, `${exact(parameters)} parameters`, part(PARAMETERS)),
      trains.includes("%") && html("span", "", {}, `${trains} trainable`),
      macs !== 0 && html("span", "", {}, `${rounded(macs)} MACs`, part(MACS)),
      weights !== 0 && html("span", "", {}, `${bytes(weights)} of weights`),
      html("span", "", {}, `${bytes(cost[ACTIVATIONS])} of activations`),
    ];
  }

  /** Links to the nodes that take a tensor, and to the outputs that it is. */
  private readers(wanted: Tensor): Child[] {
    const readers: { name: string; key: string }[] = [];
    for (const { id, index, inputs } of this.network.layers) {
      if (inputs.some(({ tensor }) => tensor === wanted)) readers.push({ name: id, key: `${index}` });
    }
    this.network.outputs.forEach(({ name, tensor }, index) => {
      if (tensor === wanted) readers.push({ name, key: `o${index}` });
    });
    const links = readers.slice(0, MOST_LINKS).map(({ name, key }) => jump(name, key));
    return [...links, ...rest(readers.length - MOST_LINKS)];
  }

  /** Sizes that have one origin share their steps, which run from cause to effect. */
  private reasons({ reasons, index }: Layer): Child {
    if (!reasons.length) return null;
    const titles = new Map<number, string[]>();
    for (const { title, step } of reasons) titles.set(step, [...(titles.get(step) ?? []), title]);
    const items = [...titles].flatMap(([last, names]) => {
      // A set's loop also visits what is added during it, so this finds the causes from nearest to furthest.
      const history = new Set([last]);
      for (const step of history) this.network.steps[step].causes.forEach((cause) => history.add(cause));
      const steps = [...history].slice(0, MOST_STEPS).sort((a, b) => a - b);
      const lines = steps.map((step) => {
        const { text, layer } = this.network.steps[step];
        return html("li", "", {}, layer === null || layer === index ? text : jump(text, `${layer}`));
      });
      const earlier =
        history.size > MOST_STEPS && html("li", "quiet", {}, counted(history.size - MOST_STEPS, "earlier step"));
      return [html("div", "subject", {}, names.join(", ")), html("ol", "", {}, earlier, ...lines)];
    });
    return html("div", "reasons", {}, html("div", "caption", {}, "Why these sizes"), ...items);
  }
}

function code(place: Place | null | undefined): Child[] {
  return place ? [html("div", "", {}, quiet(`${placeText(place)} `), place.text)] : [];
}

function isWorthShowing({ value, origin }: Argument): boolean {
  const isEmpty = value === '""' || value === "()";
  return origin !== "default" || !isEmpty;
}

function argument({ name, value, origin }: Argument): HTMLElement {
  if (origin === "inferred") return html("i", "", { title: origin }, `${name}=${value}*`);
  return html("span", origin === "default" ? "quiet" : "stated", { title: origin }, `${name}=${value}`);
}

function parameter({ path, shape, trains, tiedTo }: Parameter): HTMLElement {
  const size = shape.reduce((product, length) => product * length, 1);
  const note = quiet(tiedTo ? `tied to ${tiedTo} ` : `${exact(size)} `);
  return html("div", "", {}, `${path} [${shape.join(", ")}] `, note, !trains && html("em", "", {}, "frozen"));
}

function scrollerOf(element: Element): Element {
  for (let outer = parentOf(element); outer; outer = parentOf(outer)) {
    const scrolls = /auto|scroll/.test(getComputedStyle(outer).overflowY);
    if (scrolls && outer.scrollHeight > outer.clientHeight) return outer;
  }
  return document.documentElement;
}

const quiet = (text: string) => html("span", "quiet", {}, text);
const rest = (count: number) => (count > 0 ? [quiet(`and ${exact(count)} more`)] : []);
const jump = (text: string, key: string) => html("button", "jump", { type: "button", "data-jump": key }, text);
const link = ({ name, source, isInput }: Tensor) => jump(name, `${isInput ? "i" : ""}${source}`);

function fields(all: Field[]): HTMLElement {
  const present = all.filter(([, content]) => content.some(Boolean));
  const spaced = (content: Child[]) => content.flatMap((child) => (child ? [child, " "] : []));
  return html(
    "dl",
    "",
    {},
    ...present.flatMap(([label, content]) => [html("dt", "", {}, label), html("dd", "", {}, ...spaced(content))]),
  );
}

function seen({ field }: Layer): Child[] {
  if (!field || field.size === "?") return [];
  const size = field.size === "all" ? "the whole input" : `${field.size} pixels`;
  return [html("span", "", {}, size), field.stride && html("span", "", {}, `stride ${field.stride}`)];
}
