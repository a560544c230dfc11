/** What the extension and its web pages say to each other. */

/** The server's answer to `hndl/preview`, or why there is none. */
export interface Preview {
  bundle?: Record<string, unknown>;
  problem?: string;
}

export type ToPreview = { kind: "outdated" } | ({ kind: "show"; uri: string; path: string } & Preview);

/** `ready`: the page listens. `leave`: it gives up the keyboard's focus. */
export type FromPage = { kind: "ready" } | { kind: "leave" };

/** The notebook's path, after which a network with no name is downloaded. */
export interface ToRenderer {
  path: string;
}

/** What VS Code keeps of a preview while its window is closed. */
export interface PreviewState {
  uri: string;
}
