/**
 * Requests to one kernel.
 *
 * The messages are a comm's, but sent by hand: one comm serves both a subshell and the main shell, and each reply is
 * matched to its request.
 */

import { Kernel, KernelMessage } from "@jupyterlab/services";
import { UUID } from "@lumino/coreutils";
import { Signal } from "@lumino/signaling";

import { Answers, PROTOCOL, Reply, Request, TARGET } from "./protocol";

const SUSPICIOUS_SILENCE_MS = 4000;

/** There is no answer to be had. The message is fit to be shown. */
export class Unavailable extends Error {}

export class NotLoaded extends Unavailable {
  constructor() {
    super("run %load_ext hndl to see shapes as you type");
  }
}

export class Connection {
  /** A cell has run or the kernel has restarted, so the answers may now differ. */
  readonly changed = new Signal<this, void>(this);

  private static known = new WeakMap<Kernel.IKernelConnection, Connection>();
  private subshell: Promise<string | null> | null = null;
  private comm: Promise<string> | null = null;
  private cell: string | undefined;
  private refused = false;
  private restarting = false;

  static of(kernel: Kernel.IKernelConnection): Connection {
    if (!Connection.known.has(kernel)) {
      Connection.known.set(kernel, new Connection(kernel));
    }
    return Connection.known.get(kernel)!;
  }

  private constructor(readonly kernel: Kernel.IKernelConnection) {
    kernel.statusChanged.connect((_, status) => {
      if (["restarting", "autorestarting", "dead"].includes(status)) {
        this.forget();
        this.restarting = true;
      } else if (this.restarting && status === "idle") {
        this.restarting = false;
        this.forget();
        this.changed.emit();
      }
    });
    kernel.iopubMessage.connect((_, message) => {
      const cause = (message.parent_header as Partial<KernelMessage.IHeader>).msg_id;
      const idle = KernelMessage.isStatusMsg(message) && message.content.execution_state === "idle";
      if (KernelMessage.isExecuteInputMsg(message)) {
        this.cell = cause; // the silent requests with which other extensions poll a kernel have no input
      } else if (idle && cause && cause === this.cell) {
        // The kernel logs each refusal, so it is asked again only when a cell may have loaded the extension.
        void (this.comm ?? Promise.resolve()).catch(() => this.retry()).then(() => this.changed.emit());
      }
    });
  }

  /** Forget that the kernel had not loaded `hndl`. */
  retry(): void {
    if (this.refused) {
      [this.comm, this.refused] = [null, false];
    }
  }

  async ask<Kind extends keyof Answers>(request: Request<Kind>): Promise<Reply<Kind>> {
    for (let attempt = 0; attempt < 2; attempt++) {
      const opening = (this.comm ??= this.open());
      const content = { comm_id: await opening, data: { ...request } };
      const reply = await this.exchange("comm_msg", content, request.patient ? null : await this.subshell);
      if (reply?.fault) {
        throw new Unavailable(`no shapes: ${reply.fault}`);
      } else if (reply) {
        return reply;
      } else if (this.comm === opening) {
        this.comm = null; // another window has restarted the kernel
      }
    }
    throw new Unavailable("the kernel does not answer");
  }

  private forget(): void {
    [this.subshell, this.comm, this.refused] = [null, null, false];
  }

  private async open(): Promise<string> {
    const id = UUID.uuid4();
    const content = { comm_id: id, target_name: TARGET, data: {} };
    const greeting = await this.exchange("comm_open", content, await (this.subshell ??= this.createSubshell()));
    if (!greeting) {
      this.refused = true;
      throw new NotLoaded();
    }
    if (greeting.protocol !== PROTOCOL) {
      throw new Unavailable("no shapes: install the same version of hndl for JupyterLab and for the kernel");
    }
    return id;
  }

  private async createSubshell(): Promise<string | null> {
    await this.kernel.info;
    if (!this.kernel.supportsSubshells) {
      return null;
    }
    const reply = await this.kernel.requestCreateSubshell({}).done;
    return reply.content.subshell_id ?? null;
  }

  /** The data that the kernel sends in answer, or `null` if it finishes without any. */
  private async exchange(msgType: "comm_open" | "comm_msg", content: any, subshellId: string | null): Promise<any> {
    const { kernel } = this;
    const options = { msgType, channel: "shell", session: kernel.clientId, username: kernel.username, content };
    const future = kernel.sendShellMessage(KernelMessage.createMessage<any>({ ...options, subshellId } as any), false);
    const watchdog = setTimeout(async () => {
      if (subshellId && (await this.isGone(subshellId))) {
        future.dispose();
        this.forget();
        this.changed.emit();
      }
    }, SUSPICIOUS_SILENCE_MS);
    try {
      return await new Promise((resolve, reject) => {
        future.onIOPub = (message) => {
          if (KernelMessage.isCommMsgMsg(message) && message.content.comm_id === content.comm_id) {
            resolve(message.content.data);
          }
        };
        future.done.then(() => resolve(null), reject);
      });
    } finally {
      clearTimeout(watchdog);
    }
  }

  /** A kernel ignores messages for a subshell that it does not have, as after a restart from another window. */
  private async isGone(subshellId: string): Promise<boolean> {
    try {
      return !(await this.kernel.requestListSubshell({}).done).content.subshell_id.includes(subshellId);
    } catch {
      return false;
    }
  }
}
