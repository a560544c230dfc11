/**
 * Requests to one kernel.
 *
 * Hurried requests go to a subshell and patient ones to the main shell. Each shell has a comm of its own, because
 * ipykernel 7.4 sends a comm's message to the shell of that comm's last reply, whatever its header says. The messages
 * are sent by hand, so that each reply is matched to its request.
 */

import { Kernel, KernelMessage } from "@jupyterlab/services";
import { UUID } from "@lumino/coreutils";
import { Signal } from "@lumino/signaling";

import { Answers, PROTOCOL, Reply, Request, TARGET } from "./protocol";
import { createSubshell, isGone } from "./subshell";

const SUSPICIOUS_SILENCE_MS = 4000;
/** The kernel logs each refusal, so a running cell is not asked at every key whether it has loaded `hndl` yet. */
const RETRY_BESIDE_CELL_MS = 2000;

type Shell = "main" | "subshell";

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
  private readonly comms = new Map<Shell, Promise<string>>();
  /** When the kernel refused each comm that it has refused. */
  private readonly refusals = new Map<Shell, number>();
  /** The id of the request that started the running cell. */
  private cell: string | undefined;
  private restarting = false;

  static of(kernel: Kernel.IKernelConnection): Connection {
    if (!Connection.known.has(kernel)) {
      Connection.known.set(kernel, new Connection(kernel));
    }
    return Connection.known.get(kernel)!;
  }

  private constructor(readonly kernel: Kernel.IKernelConnection) {
    kernel.statusChanged.connect((_, status) => this.onStatus(status));
    kernel.iopubMessage.connect((_, message) => this.onMessage(message));
  }

  /** Whether a request would now queue behind a running cell. One started before this page was loaded is not known. */
  waitsForCell(patient: boolean): boolean {
    return this.cell !== undefined && (patient || !this.kernel.supportsSubshells);
  }

  /** Forget that the kernel had not loaded `hndl`, if that was at least `age` milliseconds ago. */
  retry(age = 0): void {
    for (const [shell, time] of this.refusals) {
      if (performance.now() - time >= age) {
        this.refusals.delete(shell);
        this.comms.delete(shell);
      }
    }
  }

  /** `onStart` is called when the kernel turns to the request. */
  async ask<Kind extends keyof Answers>(request: Request<Kind>, onStart?: () => void): Promise<Reply<Kind>> {
    const shell = request.patient ? "main" : "subshell";
    if (this.cell !== undefined) {
      this.retry(RETRY_BESIDE_CELL_MS);
    }
    for (let attempt = 0; attempt < 2; attempt++) {
      const comm = this.comms.get(shell) ?? this.open(shell);
      this.comms.set(shell, comm);
      const reply = await this.exchange(shell, "comm_msg", { comm_id: await comm, data: { ...request } }, onStart);
      if (reply?.fault) {
        throw new Unavailable(`no shapes: ${reply.fault}`);
      } else if (reply) {
        return reply;
      } else if (this.comms.get(shell) === comm) {
        this.comms.delete(shell); // another window has restarted the kernel
      }
    }
    throw new Unavailable("the kernel does not answer");
  }

  private onStatus(status: Kernel.Status): void {
    if (["restarting", "autorestarting", "dead"].includes(status)) {
      this.forget();
      this.cell = undefined;
      this.restarting = true;
    } else if (this.restarting && status === "idle") {
      this.restarting = false;
      this.forget();
      this.changed.emit();
    }
  }

  private onMessage(message: KernelMessage.IIOPubMessage): void {
    const cause = (message.parent_header as Partial<KernelMessage.IHeader>).msg_id;
    const idle = KernelMessage.isStatusMsg(message) && message.content.execution_state === "idle";
    if (KernelMessage.isExecuteInputMsg(message)) {
      this.cell = cause; // the silent requests with which other extensions poll a kernel have no input
    } else if (idle && cause && cause === this.cell) {
      this.cell = undefined;
      this.retry();
      this.changed.emit();
    }
  }

  private forget(): void {
    this.subshell = null;
    this.comms.clear();
    this.refusals.clear();
  }

  private async open(shell: Shell): Promise<string> {
    const id = UUID.uuid4();
    const cellAtStart = this.cell;
    const greeting = await this.exchange(shell, "comm_open", { comm_id: id, target_name: TARGET, data: {} });
    if (greeting?.protocol === PROTOCOL) {
      return id;
    }
    if (greeting) {
      throw new Unavailable("no shapes: install the same version of hndl for JupyterLab and for the kernel");
    }
    if (shell === "subshell" && (await this.subshellIsGone())) {
      this.subshell = null;
      return this.open(shell);
    }
    if (this.cell !== cellAtStart) {
      return this.open(shell); // the cell that has begun or ended meanwhile may have loaded it
    }
    this.refusals.set(shell, performance.now());
    throw new NotLoaded();
  }

  /** A kernel drops the messages for a subshell that it does not have, as after a restart from another window. */
  private async subshellIsGone(): Promise<boolean> {
    const id = await this.subshell;
    return !!id && isGone(this.kernel, id);
  }

  /** The data that the kernel sends in answer, or `null` if it finishes without any. */
  private async exchange(
    shell: Shell,
    msgType: "comm_open" | "comm_msg",
    content: Record<string, unknown>,
    onStart?: () => void,
  ): Promise<any> {
    const { kernel } = this;
    const subshellId = shell === "main" ? null : await (this.subshell ??= createSubshell(kernel));
    const options = { msgType, channel: "shell", session: kernel.clientId, username: kernel.username, content };
    const future = kernel.sendShellMessage(KernelMessage.createMessage<any>({ ...options, subshellId } as any), false);
    const watchdog = setTimeout(async () => {
      if (subshellId && (await isGone(kernel, subshellId))) {
        future.dispose();
        this.forget();
        this.changed.emit();
      }
    }, SUSPICIOUS_SILENCE_MS);
    try {
      return await new Promise((resolve, reject) => {
        future.onIOPub = (message) => {
          onStart?.();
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
}
