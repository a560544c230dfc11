/** The viewer, with the styles and the layout engine that it needs in one of VS Code's pages. */

import { Viewer, type Host } from "../../src/viewer";
import { layeredLayout } from "../../src/viewer/layered";

/** build.mjs puts the text of styles.css here. */
declare const STYLES: string;

const sheet = document.createElement("style");
sheet.textContent = STYLES;
document.head.append(sheet);

export function createViewer(container: HTMLElement, host: Omit<Host, "layOut">): Viewer {
  return new Viewer(container, { ...host, layOut: layeredLayout });
}
