/** Read the stored form of a network, which docs/output.md describes. It may have been edited, so all is checked. */

export const MIME_TYPE = "application/vnd.hndl.network+json";
export const VERSION = 1;

/** Parameters, those that train, MACs, bytes of weights, bytes of activations. `null` could not be measured. */
export type Cost = (number | null)[];

export interface Tensor {
  /** What a config would call it. */
  name: string;
  shape: string;
  /** The node that gives it, or for an input of the network its position. */
  source: number;
  isInput: boolean;
}

export interface Layer {
  index: number;
  id: string;
  operator: string;
  colour: string;
  summary: string;
  status: "resolved" | "open" | "warned" | "failed";
  line: number | null;
  arguments: { name: string; value: string; origin: string }[];
  inputs: { port: string; tensor: Tensor | null }[];
  outputs: Tensor[];
  cost: Cost;
  parameters: { path: string; shape: number[]; trains: boolean; tiedTo: string }[];
  unlistedParameters: number;
  reasons: { title: string; step: number }[];
  problems: { heading: string; message: string }[];
}

/** A loop, or a call of a block. */
export interface Group {
  title: string;
  name: string;
  line: number | null;
  first: number;
  count: number;
  repeats: number | null;
  /** The number of nodes in a pass, if all passes are alike. */
  period: number | null;
}

export interface Network {
  /** What the figures rest on. */
  note: string;
  inputs: Tensor[];
  outputs: { name: string; tensor: Tensor | null }[];
  layers: Layer[];
  groups: Group[];
  steps: { text: string; layer: number | null; causes: number[] }[];
  lines: Map<number, string>;
}

type Reader<T> = (value: unknown) => T;

function checked<T>(test: (value: unknown) => boolean): Reader<T> {
  return (value) => {
    if (!test(value)) throw new TypeError("the saved network is damaged");
    return value as T;
  };
}

const text = checked<string>((value) => typeof value === "string");
const flag = checked<boolean>((value) => typeof value === "boolean");
const whole = checked<number>((value) => Number.isInteger(value) && (value as number) >= 0);
const array = checked<unknown[]>(Array.isArray);
const below = (end: number) => checked<number>((value) => whole(value) < end);
const colour = checked<string>((value) => /^[a-z]+$/.test(text(value)));
const status = checked<Layer["status"]>((value) => ["resolved", "open", "warned", "failed"].includes(text(value)));

function maybe<T>(read: Reader<T>): Reader<T | null> {
  return (value) => (value === null ? null : read(value));
}

function list<T>(read: Reader<T>): Reader<T[]> {
  return (value) => array(value).map((item) => read(item));
}

/** Fields past the known ones are ignored, so that a later writer may add some without a new version. */
function row<T extends unknown[]>(...readers: { [K in keyof T]: Reader<T[K]> }): Reader<T> {
  return (value) => readers.map((read, index) => read(array(value)[index])) as T;
}

function among<T>(items: T[]): Reader<T> {
  return (value) => items[below(items.length)(value)];
}

/** Throws if the text is not a network. */
export function readNetwork(stored: unknown): Network {
  const data = JSON.parse(text(stored));
  const figure = maybe(whole);
  const operators = list(row(text, colour, text))(data.operators);
  const settings = list(row(text, text, text))(data.arguments).map(([name, value, origin]) => ({
    name,
    value,
    origin,
  }));
  const kinds = list(
    row(
      among(operators),
      status,
      list(among(settings)),
      list(text),
      list(row(text, text)),
      row(figure, figure, figure, figure, figure),
      list(text),
      list(row(text, list(whole), flag, text)),
      whole,
    ),
  )(data.kinds);
  const count = array(data.nodes).length;
  const steps = array(data.steps).map((step, index) => {
    const [sentence, layer, causes] = row(text, maybe(below(count)), list(below(index)))(step);
    return { text: sentence, layer, causes };
  });
  const inputs = list(row(text, text))(data.inputs).map(([name, shape], source) => ({
    name,
    shape,
    source,
    isInput: true,
  }));

  const tensors: Tensor[] = [...inputs];
  const tensor = maybe(among(tensors));
  const layers = array(data.nodes).map((node, index): Layer => {
    const [id, kind, line, sources, why] = row(
      text,
      among(kinds),
      figure,
      list(tensor),
      list(below(steps.length)),
    )(node);
    const [[operator, colour, summary], status, given, ports, shapes, cost, titles, parameters, unlisted] = kind;
    const outputs = shapes.map(([port, shape]) => ({
      name: port === "out" ? id : `${id}.${port}`,
      shape,
      source: index,
      isInput: false,
    }));
    outputs.forEach((output) => tensors.push(output));
    return {
      ...{ index, id, operator, colour, summary, status, line, outputs, cost },
      arguments: given,
      inputs: ports.map((port, position) => ({ port, tensor: sources[position] ?? null })),
      parameters: parameters.map(([path, shape, trains, tiedTo]) => ({ path, shape, trains, tiedTo })),
      unlistedParameters: unlisted,
      reasons: titles.map((title, position) => ({ title, step: whole(why[position]) })),
      problems: [],
    };
  });
  for (const [layer, heading, message] of list(row(among(layers), text, text))(data.problems)) {
    layer.problems.push({ heading, message });
  }
  const groups = list(row(text, text, figure, whole, whole, figure, figure))(data.groups);
  return {
    ...{ inputs, layers, steps },
    note: text(data.note),
    outputs: list(row(text, tensor))(data.outputs).map(([name, tensor]) => ({ name, tensor })),
    groups: groups.map(([title, name, line, first, count, repeats, period]) => {
      return { title, name, line, first, count, repeats, period };
    }),
    lines: new Map(list(row(whole, text))(data.lines)),
  };
}
