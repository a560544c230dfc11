/** A network as the viewer holds it. `format.ts` reads one from what hndl/render/payload.py wrote. */

/** A node's figures, in the order of `FIGURES` in hndl/description.py. `null` could not be measured. */
export type Cost = (number | null)[];

export type Status = "resolved" | "open" | "warned" | "failed";

export interface Tensor {
  /** What a config would call it. */
  name: string;
  shape: string;
  /** The node that gives it, or for an input of the network its position. */
  source: number;
  isInput: boolean;
}

export interface Argument {
  name: string;
  value: string;
  origin: string;
}

export interface Parameter {
  path: string;
  shape: number[];
  trains: boolean;
  tiedTo: string;
}

/** A line of Python code. */
export interface Place {
  file: string;
  line: number;
  text: string;
}

/** A node's receptive field and stride, as the table writes them. */
export interface Field {
  size: string;
  stride: string;
}

/** A node of the network. The name `Node` is the DOM's. */
export interface Layer {
  index: number;
  id: string;
  operator: string;
  colour: string;
  /** Whether it is arithmetic, drawn as a small sign and not as a layer. */
  isJoint: boolean;
  summary: string;
  status: Status;
  line: number | null;
  /** For a call in a traced module, the code that made it. */
  place: Place | null;
  arguments: Argument[];
  inputs: { port: string; tensor: Tensor | null }[];
  outputs: Tensor[];
  cost: Cost;
  field: Field | null;
  parameters: Parameter[];
  unlistedParameters: number;
  /** For each size, the last step of its explanation. */
  reasons: { title: string; step: number }[];
  problems: { heading: string; message: string }[];
  /** What its box in the diagram says. */
  operatorCaption: string;
  nameCaption: string;
}

/** A loop, or a call of a block. */
export interface Group {
  title: string;
  name: string;
  line: number | null;
  first: number;
  count: number;
  /** `null` for a block. */
  repeats: number | null;
  /** The number of nodes in a pass, if all passes are alike. */
  period: number | null;
  /** What its frame in the diagram says. */
  caption: string;
  place: Place | null;
  /** The node whose layers it holds, such as a checkpoint. The table and the diagram show that in its place. */
  layer: Layer | null;
}

export interface FigureColumn {
  title: string;
  /** Its heading in a CSV file. */
  figure: string;
  /** The figure's position in a `Cost`. */
  position: number;
  format: string;
  hasBar: boolean;
  /** When a narrow table leaves it out: 1 goes first, and 0 never. */
  dropOrder: number;
}

/** What is folded when the network opens. */
export interface Folding {
  /** Positions among the groups. */
  closed: number[];
  /** Runs of nodes that one row stands for, at a depth of the outline. */
  hidden: { first: number; count: number; depth: number }[];
}

export interface Fact {
  before: string;
  value: string;
  after: string;
}

export interface Quotation {
  line: number;
  before: string;
  marked: string;
  after: string;
  label: string;
}

export interface Message {
  isError: boolean;
  heading: string;
  text: string;
  quotation: Quotation | null;
  notes: string[];
  remedies: string[];
}

export interface Header {
  name: string;
  outputShapes: string[];
  facts: Fact[];
  messages: Message[];
  remarks: string[];
}

export interface Network {
  /** The first release stored no header and no folding. `upgrade.ts` stands in for them. */
  header: Header | null;
  folding: Folding | null;
  /** What the figures rest on. */
  note: string;
  /** The sizes that MACs and activations assume, as in `B=1, T=128`. */
  sizes: string;
  columns: FigureColumn[];
  inputs: Tensor[];
  outputs: { name: string; tensor: Tensor | null }[];
  layers: Layer[];
  groups: Group[];
  steps: { text: string; layer: number | null; causes: number[] }[];
  /** The source's lines by number, as they were when it ran. */
  lines: Map<number, string>;
}
