/** What a selected node, loop, block or port is, in full. */

import { button, html, icon, type Child } from "./dom";
import { bytes, counted, exact, MACS, PARAMETERS, rounded, share, total, training } from "./figures";
import type { Cost, Layer, Network, Tensor } from "./format";
import type { Entry } from "./outline";

const MOST_STEPS = 8;
const MOST_LINKS = 12;
/** Leaves the next row in view too. */
const CLEARANCE = 30;

type Field = [label: string, content: Child[]];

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
    const layers = this.network.layers.slice(entry.first, entry.first + entry.count);
    const uses = new Map<string, number>();
    for (const { operator } of layers) uses.set(operator, (uses.get(operator) ?? 0) + 1);
    const contents = [...uses].map(([operator, count]) => html("span", "", {}, `${operator} ×${exact(count)}`));
    const group = entry.type === "section" ? entry.group : null;
    const passes = group?.repeats ? ` in ${counted(group.repeats, "pass", "passes")}` : "";
    this.show(
      "grey",
      group?.title ?? "Left out",
      group?.name ?? "",
      group?.line,
      counted(entry.count, "node") + passes,
      [
        fields([
          ["Contains", contents],
          ["Output", layers[layers.length - 1].outputs.map(({ shape }) => html("span", "", {}, shape))],
          ["Cost", this.cost(entry.cost)],
          ["First pass", group?.period ? this.cost(total(layers.slice(0, group.period))) : []],
        ]),
      ],
    );
  }

  showPort(name: string, tensor: Tensor, isInput: boolean): void {
    const links: Field = isInput ? ["Feeds", this.readers([tensor])] : ["From", [link(tensor)]];
    this.show("grey", isInput ? "input" : "output", name, null, "", [fields([["Shape", [tensor.shape]], links])]);
  }

  private showLayer(layer: Layer): void {
    const telling = layer.arguments.filter(
      ({ value, origin }) => origin !== "default" || !['""', "()"].includes(value),
    );
    const settings = telling.map(({ name, value, origin }) =>
      origin === "inferred"
        ? html("i", "", { title: origin }, `${name}=${value}*`)
        : html("span", origin === "default" ? "quiet" : "stated", { title: origin }, `${name}=${value}`),
    );
    const inputs = layer.inputs.slice(0, MOST_LINKS).map(({ port, tensor }) => {
      const name = layer.inputs.length > 1 && `${port}: `;
      return html("span", "", {}, name, tensor?.shape ?? "?", tensor && quiet(" from "), tensor && link(tensor));
    });
    const outputs = layer.outputs.slice(0, MOST_LINKS).map((tensor) => {
      const readers = this.readers([tensor]).flatMap((reader, index) => [quiet(index ? ", " : " to "), reader]);
      return html("span", "", {}, tensor.shape, ...readers);
    });
    const parameters = layer.parameters.map(({ path, shape, trains, tiedTo }) => {
      const size = tiedTo ? `tied to ${tiedTo}` : exact(shape.reduce((product, length) => product * length, 1));
      return html(
        "div",
        "",
        {},
        `${path} [${shape.join(", ")}] `,
        quiet(`${size} `),
        !trains && html("em", "", {}, "frozen"),
      );
    });
    const problems = layer.problems.map(({ heading, message }) =>
      html(
        "p",
        `trouble ${layer.status === "failed" ? "red" : "yellow"}`,
        {},
        html("b", "code", {}, heading),
        ` ${message}`,
      ),
    );
    const facts = fields([
      ["Arguments", settings],
      ["Input", [...inputs, ...rest(layer.inputs.length - MOST_LINKS)]],
      ["Output", [...outputs, ...rest(layer.outputs.length - MOST_LINKS)]],
      ["Cost", this.cost(layer.cost)],
      ["Parameters", [...parameters, ...rest(layer.unlistedParameters)]],
    ]);
    const colour = layer.status === "failed" ? "red" : layer.colour;
    this.show(colour, layer.operator, layer.id, layer.line, layer.summary, [...problems, facts, this.reasons(layer)]);
  }

  private show(
    colour: string,
    title: string,
    name: string,
    line: number | null | undefined,
    summary: string,
    parts: Child[],
  ) {
    const place = [name, line && `line ${line}`].filter(Boolean).join(" · ");
    const close = button("Close the details", this.close, icon("close"));
    const heading = html(
      "div",
      "",
      {},
      html("b", "", {}, title),
      " ",
      html("code", "", {}, place),
      " ",
      quiet(summary),
    );
    const content = html("div", "content", {}, ...parts);
    this.node.replaceChildren(html("header", colour, {}, heading, close), content);
    this.node.hidden = false;
  }

  private cost(cost: Cost): Child[] {
    const [parameters, , macs, weights, activations] = cost;
    const part = (figure: number) => {
      const [own, all] = [cost[figure], this.whole[figure]];
      return own && all ? quiet(` (${share(own, all)})`) : null;
    };
    const trains = training(cost);
    return [
      parameters !== 0 && html("span", "", {}, `${exact(parameters)} parameters`, part(PARAMETERS)),
      trains.includes("%") && html("span", "", {}, `${trains} trainable`),
      macs !== 0 && html("span", "", {}, `${rounded(macs)} MACs`, part(MACS)),
      weights !== 0 && html("span", "", {}, `${bytes(weights)} of weights`),
      html("span", "", {}, `${bytes(activations)} of activations`),
    ];
  }

  private readers(tensors: Tensor[]): Child[] {
    const reads = (tensor: Tensor | null) => tensor !== null && tensors.includes(tensor);
    const links = [
      ...this.network.layers.flatMap(({ id, index, inputs }) =>
        inputs.some(({ tensor }) => reads(tensor)) ? [[id, `${index}`]] : [],
      ),
      ...this.network.outputs.flatMap(({ name, tensor }, index) => (reads(tensor) ? [[name, `o${index}`]] : [])),
    ];
    return [...links.slice(0, MOST_LINKS).map(([name, key]) => jump(name, key)), ...rest(links.length - MOST_LINKS)];
  }

  /** Sizes that have one origin share their steps, which run from cause to effect. */
  private reasons({ reasons, index }: Layer): Child {
    if (!reasons.length) return null;
    const titles = new Map<number, string[]>();
    for (const { title, step } of reasons) titles.set(step, [...(titles.get(step) ?? []), title]);
    const items = [...titles].flatMap(([last, names]) => {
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

function scrollerOf(element: Element): Element {
  for (let outer = element.parentElement; outer; outer = outer.parentElement) {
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
