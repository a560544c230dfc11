/** What shows of a network, as boxes, frames and arrows. */

import { BOX_HEIGHT, CHARACTER_WIDTH, CONTROL_WIDTH, textWidth, type Arrow, type Box, type Frame } from "./boxes";
import { counted, isFrozen, MARKS, shorten } from "./figures";
import type { Layer, Network, Tensor } from "./network";
import type { Outline } from "./outline";
import { laterPasses, type Entry, type Gap, type Section } from "./sections";
import { spineOf } from "./spine";

export class Graph {
  readonly boxes = new Map<string, Box>();
  readonly frames = new Map<string, Frame>();
  readonly arrows: Arrow[];
  readonly spine: Set<Arrow>;
  /** For each node, the key of the box that stands for it. */
  readonly drawnAs: string[] = [];
  readonly members: (Box | Frame)[];
  /** The nodes of a loop's later passes, for which its first pass stands. */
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
      width: classes.includes("joint")
        ? Math.max(BOX_HEIGHT, text + 14)
        : Math.max(44, text + 20 + (unfolds ? CONTROL_WIDTH : 0)),
    };
    this.boxes.set(key, box);
    return box;
  }

  private inside(parent: Section | null): (Box | Frame)[] {
    return this.outline.inside(parent).flatMap((entry) => this.member(entry) ?? []);
  }

  private member(entry: Entry): Box | Frame | null {
    if (entry.type === "gap" && entry.areLaterPasses) {
      this.standInForPasses(entry);
      return null;
    }
    if (entry.type === "section" && !entry.closed) return this.frame(entry);

    const { key, first, count } = entry;
    for (let index = first; index < first + count; index++) this.drawnAs[index] = key;
    if (entry.type === "gap") return this.box(key, "closed grey", counted(count, "more node"), "", count);
    return entry.type === "section" ? this.closedBox(entry) : this.nodeBox(key, entry.layer);
  }

  private standInForPasses({ first, count, parent }: Gap): void {
    const { group } = parent!;
    for (let index = first; index < first + count; index++) {
      const placeInPass = (index - group.first) % group.period!;
      this.drawnAs[index] = this.drawnAs[group.first + placeInPass];
      this.repeated.add(index);
    }
  }

  private frame(section: Section): Frame {
    const unfolds = laterPasses(section).some(({ hidden }) => hidden);
    const frame = { key: section.key, title: section.group.caption, unfolds, members: this.inside(section) };
    this.frames.set(frame.key, frame);
    return frame;
  }

  private closedBox({ key, first, count, cost, group }: Section): Box {
    if (group.layer) return this.nodeBox(key, group.layer, count);
    const notes = [counted(count, "node")];
    let look = "grey";
    if (this.network.layers.slice(first, first + count).some(({ status }) => status === "failed")) {
      look = "red failed";
      notes.push("✗");
    } else if (isFrozen(cost)) {
      look = "grey frozen";
      notes.push("frozen");
    }
    return this.box(key, `closed ${look}`, group.caption, `(${notes.join(", ")})`, count);
  }

  private nodeBox(key: string, layer: Layer, inside = 0): Box {
    const frozen = isFrozen(layer.cost);
    const classes = [layer.status === "failed" ? "red" : layer.colour];
    if (layer.isJoint) classes.push("joint");
    if (layer.status !== "resolved") classes.push(layer.status);
    else if (frozen) classes.push("frozen");
    const details = [layer.nameCaption, frozen && "(frozen)", MARKS[layer.status]];
    return this.box(key, classes.join(" "), layer.operatorCaption, details.filter(Boolean).join(" "), inside);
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
      const from = this.boxes.get(source)!;
      const to = this.boxes.get(target)!;
      // A closed box may take hundreds of tensors from one place; an arrow for each would stall the layout.
      const identity = `${source} ${target} ${from.unfolds || to.unfolds ? "" : tensor.name}`;
      if (source === target || arrows.has(identity)) continue;
      // A shape is written once, and not after a layer that kept it, except on the way out or into a failure.
      const given = tensor.isInput || from.unfolds ? [] : layers[tensor.source].inputs;
      const mayKeepShape = given.length === 1 || from.classes.includes("joint");
      const keptShape = mayKeepShape && given.some((input) => input.tensor?.shape === tensor.shape);
      const isNews = !labelled.has(tensor) && !keptShape;
      const isEnd = /\b(port|failed)\b/.test(to.classes);
      labelled.add(tensor);
      const label = isNews || isEnd ? shorten(tensor.shape, 40) : "";
      arrows.set(identity, { source, target, tensor, label });
    }
    return [...arrows.values()];
  }
}
