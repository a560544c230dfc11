/** The table and diagram beside a `.hndl` file. There is one panel, and it follows the file that is being edited. */

import { randomUUID } from "node:crypto";
import path from "node:path";
import {
  Disposable,
  Uri,
  ViewColumn,
  window,
  workspace,
  type TextDocument,
  type Webview,
  type WebviewPanel,
} from "vscode";
import { isConfigFile } from "./documents";
import type { FromPage, PreviewState, ToPreview } from "./messages";
import type { Server } from "./server";

export const VIEW_TYPE = "hndl.preview";

const TYPING_PAUSE_MS = 200;

export class Previews {
  private panel: Panel | undefined;

  constructor(
    private readonly server: Server,
    private readonly extension: Uri,
  ) {}

  /** `file` comes from the button in an editor's title, whose editor need not be the active one. */
  async show(file?: Uri): Promise<void> {
    const config = file instanceof Uri ? await workspace.openTextDocument(file) : window.activeTextEditor?.document;
    if (!config || !isConfigFile(config)) return;
    if (this.panel) return this.panel.reveal(config);
    const place = { viewColumn: ViewColumn.Beside, preserveFocus: true };
    // Hidden behind another tab, the page keeps the reader's search, folding and zoom.
    this.adopt(window.createWebviewPanel(VIEW_TYPE, "Preview", place, { retainContextWhenHidden: true }), config);
  }

  /** VS Code calls this when it opens a window that had a preview. */
  async deserializeWebviewPanel(view: WebviewPanel, state: PreviewState | undefined): Promise<void> {
    const config = state && (await reopen(Uri.parse(state.uri)));
    if (config && !this.panel) this.adopt(view, config);
    else view.dispose();
  }

  private adopt(view: WebviewPanel, config: TextDocument): void {
    this.panel = new Panel(view, config, this.server, this.extension);
    view.onDidDispose(() => (this.panel = undefined));
  }
}

class Panel {
  private pause: NodeJS.Timeout | undefined;
  private isAsking = false;
  private isOutdated = true;
  private isClosed = false;

  constructor(
    private readonly view: WebviewPanel,
    private config: TextDocument,
    private readonly server: Server,
    extension: Uri,
  ) {
    const files = workspace.createFileSystemWatcher("**/*.hndl");
    const listeners = Disposable.from(
      view.webview.onDidReceiveMessage((message: FromPage) => this.receive(message)),
      view.onDidChangeViewState(() => this.draw()),
      server.onDidChange(() => this.outdate()),
      window.onDidChangeActiveTextEditor((editor) => editor && this.follow(editor.document)),
      // A change to another config counts too, since this one may import it.
      files,
      ...[files.onDidChange, files.onDidCreate, files.onDidDelete].map((event) => event(() => this.outdate())),
      workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
        if (isConfigFile(document) && contentChanges.length) this.outdate();
      }),
    );
    view.onDidDispose(() => {
      this.isClosed = true;
      listeners.dispose();
    });
    const scripts = Uri.joinPath(extension, "dist");
    view.title = title(config);
    view.iconPath = Uri.joinPath(extension, "icons", "network.svg");
    view.webview.options = { enableScripts: true, localResourceRoots: [scripts] };
    view.webview.html = page(view.webview, scripts);
  }

  reveal(config: TextDocument): void {
    this.follow(config);
    this.view.reveal(ViewColumn.Beside, true);
  }

  private follow(document: TextDocument): void {
    if (!isConfigFile(document) || document === this.config) return;
    this.config = document;
    this.view.title = title(document);
    this.outdate();
  }

  private receive({ kind }: FromPage): void {
    if (kind === "ready") return this.outdate();
    const editor = window.visibleTextEditors.find(({ document }) => document === this.config);
    if (editor) void window.showTextDocument(editor.document, editor.viewColumn);
  }

  private outdate(): void {
    this.isOutdated = true;
    this.post({ kind: "outdated" });
    clearTimeout(this.pause);
    this.pause = setTimeout(() => void this.draw(), TYPING_PAUSE_MS);
  }

  /** One request at a time. An answer about older text is dropped. */
  private async draw(): Promise<void> {
    if (this.isClosed || this.isAsking || !this.isOutdated || !this.view.visible) return;
    this.isAsking = true;
    this.isOutdated = false;
    const { uri } = this.config;
    // The server knows only open files, and the preview may outlast its editor.
    const config = this.config.isClosed ? await reopen(uri) : this.config;
    const preview = config ? await this.server.preview(config) : { problem: "This file is gone." };
    this.isAsking = false;
    if (this.isOutdated) return this.draw();
    this.post({ kind: "show", uri: uri.toString(), path: uri.path, ...preview });
  }

  private post(message: ToPreview): void {
    if (!this.isClosed) void this.view.webview.postMessage(message);
  }
}

function reopen(uri: Uri): Thenable<TextDocument | undefined> {
  return workspace.openTextDocument(uri).then(undefined, () => undefined);
}

function title({ uri }: TextDocument): string {
  return `Preview ${path.posix.basename(uri.path)}`;
}

function page(webview: Webview, scripts: Uri): string {
  const script = webview.asWebviewUri(Uri.joinPath(scripts, "preview.js"));
  const nonce = randomUUID();
  // The script brings its styles.
  const policy = `default-src 'none'; script-src 'nonce-${nonce}'; style-src 'unsafe-inline'`;
  return `<!doctype html>
    <html lang="en">
      <head>
        <meta charset="utf-8">
        <meta http-equiv="Content-Security-Policy" content="${policy}">
        <title>Preview of the network</title>
      </head>
      <body><script type="module" nonce="${nonce}" src="${script}"></script></body>
    </html>`;
}
