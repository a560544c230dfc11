/** What shows of a network, as boxes, frames and arrows. */

import { counted, exact, isInferred, MARKS, shorten, training } from "./figures";
import type { Network, Tensor } from "./format";
import { laterPasses, type Entry, type Outline, type Section } from "./outline";
import { spineOf, weights } from "./spine";

export const CHARACTER_WIDTH = 0.602 * 12;
export const BOX_HEIGHT = 22;
/** The room that a fold or unfold control takes. */
export const CONTROL_WIDTH = 18;
const NAME_END = 18;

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
  label: string;
}

/** In columns of a fixed-width font, where East Asian characters take two. */
export function textWidth(text: string): number {
  return [...text].reduce((sum, character) => sum + (character >= "\u2e80" ? 2 : 1), 0);
}

/** A name without that of the block around it, which is the title of the block's frame. */
function localName(name: string, parent: Section | null): string {
  while (parent && parent.group.repeats !== null) parent = parent.parent;
  const prefix = parent ? `${parent.group.name}_` : "";
  return shortName(name.startsWith(prefix) ? name.slice(prefix.length) : name);
}

/** Long names mostly differ at their ends, so it is the middle that is left out. */
function shortName(name: string): string {
  const characters = [...name];
  if (characters.length <= 2 * NAME_END + 1) return name;
  return `${characters.slice(0, NAME_END).join("")}…${characters.slice(-NAME_END).join("")}`;
}

export class Graph {
  readonly boxes = new Map<string, Box>();
  readonly frames = new Map<string, Frame>();
  readonly arrows: Arrow[];
  readonly spine: Set<Arrow>;
  /** For each node, the key of the box that stands for it. */
  readonly drawnAs: string[] = [];
  private readonly members: (Box | Frame)[];
  private readonly repeated = new Set<number>();

  constructor(
    private readonly network: Network,
    private readonly outline: Outline,
  ) {
    this.members = [
      ...network.inputs.map(({ name }, index) => this.box(`i${index}`, "port grey", shorten(name, 28))),
      ...this.inside(null),
      ...network.outputs.flatMap(({ name, tensor }, index) =>
        tensor ? [this.box(`o${index}`, "port grey", shorten(name, 28))] : [],
      ),
    ];
    this.arrows = this.connect();
    this.spine = spineOf(this.boxes, this.arrows);
  }

  /** Only keys and sizes go to Graphviz. Texts are drawn afterwards, in the room that placeholders keep for them. */
  get dot(): string {
    const room = (columns: number) => `"${"M".repeat(columns)}"`;
    const write = (member: Box | Frame): string => {
      if (!("members" in member)) return `"${member.key}"[width=${(member.width / 72).toFixed(2)}]`;
      const label = room(textWidth(member.title) + (member.unfolds ? 6 : 3));
      return `subgraph cluster_${member.key}{label=${label};${member.members.map(write).join(";")}}`;
    };
    const pulls = weights(this.boxes, this.arrows, this.spine);
    const arrows = this.arrows.map(({ source, target, label }, index) => {
      const weight = pulls[index];
      return `"${source}"->"${target}"[id=${index},weight=${weight}${label && `,label=${room(textWidth(label) + 2)}`}]`;
    });
    const effort = this.arrows.length > 200 ? "nslimit=4;mclimit=0.3;" : "";
    return `digraph{${effort}ranksep=0.17;nodesep=0.3;fontname=Courier;fontsize=11;labeljust=r;
      node[shape=box,fixedsize=true,height=0.31,label=""];edge[arrowsize=0.5,fontname=Courier,fontsize=11];
      ${[...this.members.map(write), ...arrows].join(";")}}`;
  }

  /** A box that is `closed` over some nodes can be unfolded. */
  private box(key: string, classes: string, title: string, detail = "", closed = 0): Box {
    const unfolds = closed > 0;
    const text = textWidth(`${title} ${detail}`.trim()) * CHARACTER_WIDTH;
    const box = {
      key,
      classes,
      title,
      detail,
      unfolds,
      nodes: closed || 1,
      width: Math.max(44, text + 20 + (unfolds ? CONTROL_WIDTH : 0)),
    };
    this.boxes.set(key, box);
    return box;
  }

  private inside(parent: Section | null): (Box | Frame)[] {
    return this.outline.inside(parent).flatMap((entry) => this.member(entry) ?? []);
  }

  private member(entry: Entry): Box | Frame | null {
    const { key, first, count } = entry;
    const frozen = training(entry.cost) === "frozen";
    if (entry.type === "gap" && entry.twins) {
      const { group } = entry.parent!;
      for (let index = first; index < first + count; index++) {
        this.drawnAs[index] = this.drawnAs[group.first + ((index - group.first) % group.period!)];
        this.repeated.add(index);
      }
      return null;
    }
    const { repeats = null, name = "" } = entry.type === "section" ? entry.group : {};
    const title = repeats === null ? localName(name, entry.parent) : `×${exact(repeats)}`;
    if (entry.type === "section" && !entry.closed) {
      const unfolds = laterPasses(entry).some(({ hidden }) => hidden);
      const frame = { key, title, unfolds, members: this.inside(entry) };
      this.frames.set(key, frame);
      return frame;
    }
    for (let index = first; index < first + count; index++) this.drawnAs[index] = key;
    if (entry.type === "gap") return this.box(key, "closed grey", counted(count, "more node"), "", count);
    if (entry.type === "section") {
      const failed = this.network.layers.slice(first, first + count).some(({ status }) => status === "failed");
      const [look, note] = failed ? ["red failed", ", ✗"] : frozen ? ["grey frozen", ", frozen"] : ["grey", ""];
      return this.box(key, `closed ${look}`, title, `(${counted(count, "node")}${note})`, count);
    }
    const { layer } = entry;
    const state = layer.status !== "resolved" ? layer.status : frozen ? "frozen" : "";
    const own = /(^|_)n\d+$/.test(layer.id) ? "" : localName(layer.id, entry.parent);
    const detail = [own !== layer.operator && own, frozen && "(frozen)", MARKS[layer.status]];
    const classes = `${state === "failed" ? "red" : layer.colour} ${state}`;
    const operator = shorten(layer.operator, 28) + (isInferred(layer) ? "*" : "");
    return this.box(key, classes, operator, detail.filter(Boolean).join(" "));
  }

  private connect(): Arrow[] {
    const { layers, outputs } = this.network;
    const links = [
      ...layers
        .filter(({ index }) => !this.repeated.has(index))
        .flatMap(({ index, inputs }) => inputs.map(({ tensor }) => ({ tensor, target: this.drawnAs[index] }))),
      ...outputs.map(({ tensor }, index) => ({ tensor, target: `o${index}` })),
    ];
    const arrows = new Map<string, Arrow>();
    const labelled = new Set<Tensor>();
    for (const { tensor, target } of links) {
      if (!tensor) continue;
      const source = tensor.isInput ? `i${tensor.source}` : this.drawnAs[tensor.source];
      const [from, to] = [this.boxes.get(source)!, this.boxes.get(target)!];
      // A closed box may take hundreds of tensors from one place; an arrow for each would stall the layout.
      const identity = `${source} ${target} ${from.unfolds || to.unfolds ? "" : tensor.name}`;
      if (source === target || arrows.has(identity)) continue;
      // A shape is written once, and not after a layer that kept it, except on the way out or into a failure.
      const given = tensor.isInput || from.unfolds ? [] : layers[tensor.source].inputs;
      const repeats = labelled.has(tensor) || (given.length === 1 && given[0].tensor?.shape === tensor.shape);
      labelled.add(tensor);
      const label = repeats && !/\b(port|failed)\b/.test(to.classes) ? "" : shorten(tensor.shape, 40);
      arrows.set(identity, { source, target, label });
    }
    return [...arrows.values()];
  }
}
