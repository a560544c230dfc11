/**
 * Build the viewer for a network that this same HNDL stored. `Viewer` also takes older and damaged outputs, for which
 * it needs a sanitiser that would make each page a third larger.
 */

import { html } from "../src/viewer/dom";
import { Explorer } from "../src/viewer/explorer";
import { readNetwork } from "../src/viewer/format";
import { drawHeader } from "../src/viewer/header";
import { layeredLayout } from "../src/viewer/layered";
import { fileName } from "../src/viewer/naming";

/** An output's data, as `write_data` in hndl/render/payload.py gives it. */
export interface Stored {
  network: string;
  name?: string;
}

export interface Mounted {
  node: HTMLElement;
  explorer: Explorer;
}

/** `still` is the static table and picture. Its diagram stands in if none can be laid out in time. */
export function buildViewer(stored: Stored, still: Element, leave: () => void): Mounted {
  const network = readNetwork(stored.network);
  const header = drawHeader(network.header!, network, null);
  const savedDiagram = still.querySelector(".hndl-inline > svg")?.cloneNode(true) as SVGSVGElement | undefined;
  const explorer = new Explorer(network, {
    fileName: () => fileName(header.name || stored.name, ""),
    leave,
    layOut: layeredLayout,
    savedDiagram: savedDiagram ?? null,
  });
  const root = html("div", "", { class: "hndl" }, ...header.parts, explorer.node);
  return { node: html("div", "output", {}, root), explorer };
}
