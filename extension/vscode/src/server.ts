/** Keeps one language server running, on the Python that is chosen for the config in view. */

import {
  EventEmitter,
  workspace,
  type ExtensionContext,
  type LogOutputChannel,
  type TextDocument,
  type Uri,
} from "vscode";
import { Client } from "./client";
import { folderOf } from "./documents";
import { Interpreters } from "./interpreters";
import type { Preview } from "./messages";
import { Status } from "./status";

const RETRY_PAUSE_MS = 5000;

export class Server {
  private readonly changed = new EventEmitter<void>();
  /** Fires when the server starts or stops. */
  readonly onDidChange = this.changed.event;

  private readonly interpreters: Interpreters;
  private readonly status: Status;
  private running: { client: Client; python: string } | undefined;
  /** Why there is no server. */
  private problem = "";
  /** Nothing is started, and nothing said, for a notebook that has no config. */
  private isWanted = false;
  private folder: Uri | undefined;
  private retryAt = Infinity;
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
    const isServed = this.isWanted && folder?.toString() === this.folder?.toString();
    // With no server, it looks again now and then, since HNDL may have been installed meanwhile.
    const shouldRetry = !this.running && Date.now() > this.retryAt;
    if (isServed && !shouldRetry) return;
    this.retryAt = Infinity;
    this.isWanted = true;
    this.folder = folder;
    this.update();
  }

  /** Chooses the Python again, and moves the server if that has changed. */
  update(): void {
    if (this.isWanted) this.enqueue(() => this.choose(false));
  }

  restart(): void {
    this.isWanted = true;
    this.folder ??= firstFolder();
    this.interpreters.forget();
    this.enqueue(() => this.stop());
    this.enqueue(() => this.choose(true));
  }

  async preview(config: TextDocument): Promise<Preview> {
    await this.queue;
    // Any server will do, or a preview would pull it away from the folder that is being edited.
    if (!this.running) this.serve(config);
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
    this.retryAt = Date.now() + RETRY_PAUSE_MS;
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
    const client = new Client(program, this.log, {
      onRunning: () => {
        this.status.running(python);
        this.changed.fire();
      },
      onFailed: () => {
        this.problem = this.status.failed(python);
        this.changed.fire();
      },
    });
    this.running = { client, python };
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
