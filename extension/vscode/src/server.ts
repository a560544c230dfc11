/** Keeps one language server running, on the Python that is chosen for the config in view. */

import {
  EventEmitter,
  workspace,
  type ExtensionContext,
  type LogOutputChannel,
  type TextDocument,
  type Uri,
} from "vscode";
import { LanguageClient, State } from "vscode-languageclient/node";
import { folderOf, LANGUAGE } from "./documents";
import { Interpreters } from "./interpreters";
import type { Preview } from "./messages";
import { Status } from "./status";

export class Server {
  private readonly changed = new EventEmitter<void>();
  /** Fires when the server starts or stops. */
  readonly onDidChange = this.changed.event;

  private readonly interpreters: Interpreters;
  private readonly status: Status;
  private running: { client: LanguageClient; python: string } | undefined;
  /** Why there is no server. */
  private problem = "";
  /** Nothing is started, and nothing said, for a notebook that has no config. */
  private isWanted = false;
  private folder: Uri | undefined;
  /** Starts and stops take turns. */
  private queue: Promise<void> = Promise.resolve();

  constructor(
    context: ExtensionContext,
    private readonly log: LogOutputChannel,
  ) {
    this.interpreters = new Interpreters(context.extensionPath, context.globalStorageUri.fsPath, log, () =>
      this.update(),
    );
    this.status = new Status(this.interpreters, context.globalState);
  }

  /** Makes sure that there is a server for this config. The folders of a workspace may each have their own Python. */
  serve(config: TextDocument): void {
    const folder = folderOf(config) ?? this.folder ?? firstFolder();
    if (this.isWanted && folder?.toString() === this.folder?.toString()) return;
    this.isWanted = true;
    this.folder = folder;
    this.update();
  }

  /** Chooses the Python again, and moves the server if that has changed. */
  update(): void {
    if (this.isWanted) this.enqueue(() => this.choose(false));
  }

  /** HNDL may have been installed while the user was away. */
  retry(): void {
    if (!this.running) this.update();
  }

  restart(): void {
    this.isWanted = true;
    this.folder ??= firstFolder();
    this.interpreters.forget();
    this.enqueue(() => this.stop());
    this.enqueue(() => this.choose(true));
  }

  async preview(config: TextDocument): Promise<Preview> {
    this.serve(config);
    await this.queue;
    if (!this.running?.client.isRunning()) return { problem: this.problem };
    const { client } = this.running;
    const textDocument = client.code2ProtocolConverter.asTextDocumentIdentifier(config);
    try {
      return (await client.sendRequest<Preview | null>("hndl/preview", { textDocument })) ?? {};
    } catch (error) {
      this.log.error(`The preview failed: ${error}`);
      return { problem: 'The preview failed. Run "HNDL: Show Log" to see why.' };
    }
  }

  async dispose(): Promise<void> {
    this.isWanted = false;
    await this.stop();
    this.status.dispose();
  }

  private enqueue(step: () => Promise<void>): void {
    this.queue = this.queue.then(step).catch((error) => this.log.error(error));
  }

  private async choose(repeatWarning: boolean): Promise<void> {
    // A folder can name a program, in its settings or as its .venv, so none is run until the folder is trusted.
    if (!workspace.isTrusted) {
      this.problem = this.status.untrusted();
      return;
    }
    const choice = await this.interpreters.choose(this.folder);
    if (choice.python !== this.running?.python) await this.stop();
    // A server that has failed is left so until the user asks for a restart.
    if (this.running && !this.running.client.isRunning()) return;
    this.problem = this.status.chose(choice, repeatWarning);
    if (choice.python && !this.running) await this.start(choice.python);
    this.changed.fire();
  }

  private async start(python: string): Promise<void> {
    const { launcher, workingFolder } = this.interpreters;
    const program = { command: python, args: [launcher], options: { cwd: workingFolder } };
    const documentSelector = [{ language: LANGUAGE }, { language: "python", notebook: "*" }];
    const client = new LanguageClient("hndl", "HNDL", program, { documentSelector, outputChannel: this.log });
    this.running = { client, python };
    client.onDidChangeState(({ newState }) => {
      if (this.running?.client !== client || newState === State.Starting) return;
      // The client starts a server again after a crash, a few times.
      if (newState === State.Running) this.status.running(python);
      else this.problem = this.status.failed(python);
      this.changed.fire();
    });
    await client.start();
  }

  private async stop(): Promise<void> {
    const client = this.running?.client;
    this.running = undefined;
    await client?.dispose().catch((error) => this.log.warn(String(error)));
  }
}

function firstFolder(): Uri | undefined {
  return workspace.workspaceFolders?.[0]?.uri;
}
