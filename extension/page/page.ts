/** The script of an exported page. It puts the viewer in the place of the static table and picture. */

import { MIME_TYPE, Viewer } from "../src/viewer";
import { layeredLayout } from "../src/viewer/layered";
import "./page.css";

const main = document.querySelector("main")!;
const data = JSON.parse(document.getElementById("network")!.textContent!);
const bundle = { [MIME_TYPE]: data, "text/html": main.innerHTML };

const viewer = new Viewer(main, {
  documentPath: () => document.title,
  leave: () => (document.activeElement as HTMLElement | null)?.blur(),
  layOut: layeredLayout,
});
void viewer.show(bundle);
