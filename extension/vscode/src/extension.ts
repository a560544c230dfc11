/** Connects VS Code's events and commands to the language server, the preview and the notebook renderer. */

import {
  commands,
  extensions,
  notebooks,
  window,
  workspace,
  type ExtensionContext,
  type TextDocument,
  type Uri,
} from "vscode";
import { isConfig } from "./documents";
import { SETTING } from "./interpreters";
import type { FromPage, ToRenderer } from "./messages";
import { Previews, VIEW_TYPE } from "./preview";
import { Server } from "./server";

let server: Server | undefined;

export function activate(context: ExtensionContext): void {
  const log = window.createOutputChannel("HNDL", { log: true });
  const started = new Server(context, log);
  server = started;
  const previews = new Previews(started, context.extensionUri);

  function notice(document: TextDocument | undefined): void {
    if (document && isConfig(document)) started.serve(document);
  }

  context.subscriptions.push(
    log,
    commands.registerCommand("hndl.showPreview", (file?: Uri) => previews.show(file)),
    commands.registerCommand("hndl.restart", () => started.restart()),
    commands.registerCommand("hndl.showLog", () => log.show()),
    window.registerWebviewPanelSerializer(VIEW_TYPE, previews),
    workspace.onDidOpenTextDocument(notice),
    workspace.onDidChangeTextDocument(({ document }) => notice(document)),
    window.onDidChangeActiveTextEditor((editor) => notice(editor?.document)),
    workspace.onDidChangeConfiguration((change) => change.affectsConfiguration(SETTING) && started.update()),
    workspace.onDidGrantWorkspaceTrust(() => started.update()),
    // The Python extension may have been installed or enabled.
    extensions.onDidChange(() => started.update()),
    serveRenderer(),
  );
  notice([window.activeTextEditor?.document, ...workspace.textDocuments].find((open) => open && isConfig(open)));
}

export async function deactivate(): Promise<void> {
  await server?.dispose();
}

function serveRenderer() {
  const renderer = notebooks.createRendererMessaging("hndl-network");
  return renderer.onDidReceiveMessage(({ editor, message }) => {
    if ((message as FromPage).kind === "leave") return commands.executeCommand("notebook.cell.focusOutOutput");
    return renderer.postMessage({ path: editor.notebook.uri.path } satisfies ToRenderer, editor);
  });
}
