/**
 * The script that a cell's output carries where there is no extension. It defines an element, of which
 * hndl/render/embedding.py puts one in each output. So the browser finds every output that is or comes to be on the
 * page, whichever of them brought the script.
 */

import { html } from "../src/viewer/dom";
import { leave, settleIn } from "./hosts";
import { buildViewer } from "./mount";

/** output.css, which build.mjs fills in. */
declare const SHEET: string;

class NetworkOutput extends HTMLElement {
  private isStarted = false;

  /** A notebook may take an output off the page and put it back, as when its cell moves. */
  connectedCallback(): void {
    if (this.isStarted) return;
    this.isStarted = true;
    this.start().catch((error) => console.warn("HNDL could not start its viewer:", error));
  }

  /** The static table and picture go only once the viewer stands, so they remain if anything fails. */
  private async start(): Promise<void> {
    const stored = JSON.parse(await unpack(this.dataset.network!));
    const still = this.closest(".hndl")!;
    const { node } = buildViewer(stored, still, () => leave(this));
    this.attachShadow({ mode: "open" }).append(html("style", "", {}, SHEET), node);
    for (const part of [...still.children]) {
      if (!part.contains(this)) part.remove();
    }
    settleIn(this);
  }
}

/** Undo `_packed` in hndl/render/embedding.py. */
function unpack(packed: string): Promise<string> {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
}

const tag = document.currentScript!.dataset.tag!;
if (!customElements.get(tag)) customElements.define(tag, NetworkOutput);
