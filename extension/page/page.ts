/** The script of an exported page. It puts the viewer in the place of the static table and picture. */

import { buildViewer } from "./mount";
import "./page.css";

/** The panes shrink no further, however little of the window the header leaves. */
const LEAST_ROOM = 340;

const main = document.querySelector("main")!;
const stored = JSON.parse(document.getElementById("network")!.textContent!);
const { node } = buildViewer(stored, main, () => (document.activeElement as HTMLElement).blur());
const panes = node.querySelector(".hndl-panes")!;

/** Let the table and the diagram reach the bottom of the window, so that the page itself need not scroll. */
function fillWindow(): void {
  const { top, bottom } = panes.getBoundingClientRect();
  const below = document.body.getBoundingClientRect().bottom - bottom;
  const room = Math.floor(document.documentElement.clientHeight - (top + window.scrollY) - below);
  main.style.setProperty("--hndl-room", `${Math.max(LEAST_ROOM, room)}px`);
}

main.replaceChildren(node);
fillWindow();
window.addEventListener("resize", fillWindow);
