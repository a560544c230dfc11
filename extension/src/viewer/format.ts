/** Read the stored form of a network, which docs/output.md describes. It may have been edited, so all is checked. */

import type { Cost, Group, Header, Layer, Network, Place, Status, Tensor } from "./network";
import { among, array, below, checked, flag, list, maybe, row, text, whole, type Reader } from "./readers";
import { addCaptions, FIRST_COLUMNS, sizesIn } from "./upgrade";

export const MIME_TYPE = "application/vnd.hndl.network+json";
export const VERSION = 1;

type Stored = Record<string, unknown>;
type LayerReader = (stored: unknown, index: number) => Layer;

const colour = checked<string>((value) => /^[a-z]+$/.test(text(value))); // it becomes a class
const status = checked<Status>((value) => ["resolved", "open", "warned", "failed"].includes(text(value)));
const caption: Reader<string> = (value) => text(value ?? ""); // the first release stored none

/** For a value at the end of a row, which is left out if there is none. */
function optional<T>(read: Reader<T>): Reader<T | null> {
  return (value) => maybe(read)(value ?? null);
}

const column = row({ title: text, figure: text, position: whole, format: text, hasBar: flag, dropOrder: whole });
const parameter = row({ path: text, shape: list(whole), trains: flag, tiedTo: text });
const problem = row({ heading: text, message: text });
const message = row({
  isError: (severity) => text(severity) === "error",
  heading: text,
  text,
  quotation: maybe(row({ line: whole, before: text, marked: text, after: text, label: text })),
  notes: list(text),
  remedies: list(text),
});

/** Throws if the text is not a network. */
export function readNetwork(stored: unknown): Network {
  const data: Stored = JSON.parse(text(stored));
  const isFirstRelease = data.header === undefined;
  const columns = isFirstRelease ? FIRST_COLUMNS : list(column)(data.columns);
  const figures = Math.max(...[...FIRST_COLUMNS, ...columns].map(({ position }) => position)) + 1;
  const steps = readSteps(data);
  const inputs = list(row({ name: text, shape: text }))(data.inputs).map((port, source): Tensor => ({
    ...port,
    source,
    isInput: true,
  }));
  const tensors = [...inputs];
  const place = optional(among(list(row({ file: text, line: whole, text }))(data.places ?? [])));
  const readLayer = layerReader(data, tensors, place, steps.length, figures);
  const layers = readLayers(data, tensors, readLayer);
  const groups = readGroups(data, tensors, place, readLayer);
  if (isFirstRelease) addCaptions(layers, groups);

  const note = text(data.note);
  const lines = list(row({ number: whole, text }))(data.lines);
  const hidden = list(row({ first: whole, count: whole, depth: whole }));
  return {
    header: isFirstRelease ? null : readHeader(Object(data.header)),
    folding: isFirstRelease ? null : { closed: list(below(groups.length))(data.closed), hidden: hidden(data.hidden) },
    note,
    sizes: isFirstRelease ? sizesIn(note) : text(data.sizes),
    columns,
    inputs,
    outputs: list(row({ name: text, tensor: maybe(among(tensors)) }))(data.outputs),
    layers,
    groups,
    steps,
    lines: new Map(lines.map((line) => [line.number, line.text])),
  };
}

function readHeader(header: Stored): Header {
  return {
    name: text(header.name),
    outputShapes: list(text)(header.outputs),
    facts: list(row({ before: text, value: text, after: text }))(header.facts),
    messages: list(message)(header.messages),
    remarks: list(text)(header.remarks),
  };
}

/** A step rests only on earlier ones, so following its causes ends. */
function readSteps(data: Stored): Network["steps"] {
  const layer = maybe(below(array(data.nodes).length));
  return array(data.steps).map((step, index) => row({ text, layer, causes: list(below(index)) })(step));
}

/** A kind is what nodes share that differ only in their name and place. */
function readKinds(data: Stored, figures: number) {
  const operators = list(row({ name: text, colour, summary: text, isJoint: (value) => value === true }))(
    data.operators,
  );
  const settings = list(row({ name: text, value: text, origin: text }))(data.arguments);
  const complete = checked<unknown[]>((value) => array(value).length >= figures);
  const cost: Reader<Cost> = (value) => complete(value).slice(0, figures).map(maybe(whole));
  const kind = row({
    operator: among(operators),
    status,
    arguments: list(among(settings)),
    inputPorts: list(text),
    outputs: list(row({ port: text, shape: text })),
    cost,
    sizeTitles: list(text),
    parameters: list(parameter),
    unlistedParameters: whole,
    caption,
  });
  return list(kind)(data.kinds);
}

function layerReader(
  data: Stored,
  tensors: Tensor[],
  place: Reader<Place | null>,
  steps: number,
  figures: number,
): LayerReader {
  const readNode = row({
    id: text,
    kind: among(readKinds(data, figures)),
    line: maybe(whole),
    sources: list(maybe(among(tensors))),
    lastSteps: list(below(steps)),
    caption,
    place,
    field: optional(among(list(row({ size: text, stride: text }))(data.fields ?? []))),
  });
  return (stored, index) => {
    const { id, kind, line, sources, lastSteps, caption, place, field } = readNode(stored);
    const outputs = kind.outputs.map(({ port, shape }): Tensor => {
      return { name: port === "out" ? id : `${id}.${port}`, shape, source: index, isInput: false };
    });
    return {
      index,
      id,
      line,
      place,
      operator: kind.operator.name,
      colour: kind.operator.colour,
      isJoint: kind.operator.isJoint,
      summary: kind.operator.summary,
      status: kind.status,
      arguments: kind.arguments,
      inputs: kind.inputPorts.map((port, position) => ({ port, tensor: sources[position] ?? null })),
      outputs,
      cost: kind.cost,
      field,
      parameters: kind.parameters,
      unlistedParameters: kind.unlistedParameters,
      reasons: kind.sizeTitles.map((title, position) => ({ title, step: whole(lastSteps[position]) })),
      problems: [],
      operatorCaption: kind.caption,
      nameCaption: caption,
    };
  };
}

/** Each node's outputs are added to `tensors`, where later nodes find them. */
function readLayers(data: Stored, tensors: Tensor[], readLayer: LayerReader): Layer[] {
  const layers = array(data.nodes).map((stored, index) => {
    const layer = readLayer(stored, index);
    for (const output of layer.outputs) tensors.push(output);
    return layer;
  });
  const problems = list(row({ layer: among(layers), heading: text, message: text }))(data.problems);
  for (const { layer, heading, message } of problems) layer.problems.push({ heading, message });
  return layers;
}

function readGroups(data: Stored, tensors: Tensor[], place: Reader<Place | null>, readLayer: LayerReader): Group[] {
  const readGroup = row({
    title: text,
    name: text,
    line: maybe(whole),
    first: whole,
    count: whole,
    repeats: maybe(whole),
    period: maybe(whole),
    caption,
    place,
    opened: optional(row({ node: array, results: list(maybe(among(tensors))), problems: list(problem) })),
  });
  return list(readGroup)(data.groups).map(({ opened, ...group }) => {
    if (!opened) return { ...group, layer: null };
    const layer = readLayer(opened.node, group.first);
    // The node's outputs are tensors of the layers inside it, which go by the node's names from here on.
    layer.outputs = layer.outputs.map((own, port) => {
      const inner = opened.results[port];
      return inner && inner.source >= group.first && !inner.isInput ? Object.assign(inner, { name: own.name }) : own;
    });
    return { ...group, layer: { ...layer, problems: opened.problems } };
  });
}
