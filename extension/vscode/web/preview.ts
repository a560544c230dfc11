/** The page in the preview's panel. */

import type { FromPage, Preview, PreviewState, ToPreview } from "../src/messages";
import { createViewer } from "./viewer";

declare function acquireVsCodeApi(): { postMessage(message: FromPage): void; setState(state: PreviewState): void };

const vscode = acquireVsCodeApi();
const notice = document.createElement("p");
const container = document.createElement("main");
let filePath = "";
let viewer = newViewer();

function newViewer() {
  container.replaceChildren();
  return createViewer(container, { documentPath: () => filePath, leave: () => vscode.postMessage({ kind: "leave" }) });
}

async function show({ bundle, problem }: Preview, path: string): Promise<void> {
  // One file's search and selection mean nothing in another.
  if (path !== filePath || !bundle) {
    viewer.dispose();
    viewer = newViewer();
  }
  filePath = path;
  notice.textContent = bundle ? "" : (problem ?? "There is nothing to show yet.");
  container.removeAttribute("aria-busy");
  if (bundle) await viewer.show(bundle);
}

window.addEventListener("message", ({ data }: MessageEvent<ToPreview>) => {
  if (data.kind === "outdated") {
    container.setAttribute("aria-busy", "true");
  } else if (data.kind === "show") {
    vscode.setState({ uri: data.uri });
    void show(data, data.path);
  }
});

notice.setAttribute("role", "status");
notice.textContent = "Loading PyTorch…";
document.body.classList.add("hndl-preview-page");
document.body.append(notice, container);
vscode.postMessage({ kind: "ready" });
