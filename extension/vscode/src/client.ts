/** The connection to one language server. */

import type { LogOutputChannel } from "vscode";
import { CloseAction, ErrorAction, LanguageClient, State, type Executable } from "vscode-languageclient/node";
import { CELLS, FILES } from "./documents";

const MOST_RESTARTS = 3;

export interface Listener {
  /** Also after a crash, once the server is back. */
  onRunning(): void;
  /** The server did not start, or has crashed too often. */
  onFailed(): void;
}

export class Client extends LanguageClient {
  private hasRun = false;
  private restarts = 0;
  private hasFailed = false;

  constructor(
    program: Executable,
    log: LogOutputChannel,
    private readonly listener: Listener,
  ) {
    super("hndl", "HNDL", program, {
      documentSelector: [...FILES, ...CELLS],
      outputChannel: log,
      initializationFailedHandler: () => false,
      errorHandler: {
        error: () => ({ action: ErrorAction.Continue }),
        closed: () => ({ action: this.afterCrash() }),
      },
    });
    this.onDidChangeState(({ newState }) => {
      if (newState !== State.Running) return;
      this.hasRun = true;
      listener.onRunning();
    });
  }

  override async start(): Promise<void> {
    try {
      await super.start();
    } catch {
      this.fail(); // the library has logged why
    }
  }

  /** The library would show several notifications for one failure, and none names a remedy. */
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }

  private afterCrash(): CloseAction {
    if (this.hasRun && this.restarts < MOST_RESTARTS) {
      this.restarts += 1;
      return CloseAction.Restart;
    }
    this.fail();
    return CloseAction.DoNotRestart;
  }

  private fail(): void {
    if (!this.hasFailed) this.listener.onFailed();
    this.hasFailed = true;
  }
}
