/** The kernels that serve `.hndl` files: one for each folder, so that a file's relative paths start where it lies. */

import { ServiceManager, Session } from "@jupyterlab/services";
import { Signal } from "@lumino/signaling";

import { Connection, NotLoaded, Unavailable } from "../editor/connection";
import { Answers, Reply, Request } from "../editor/protocol";

const SESSION_TYPE = "hndl";

export class FolderKernel {
  readonly changed = new Signal<this, void>(this);

  private static open = new Map<string, FolderKernel>();
  private session: Promise<Session.ISessionConnection> | null = null;
  private loading: Promise<void> | null = null;
  private users = 0;

  /** Each call is matched by one of `release`. */
  static acquire(services: ServiceManager.IManager, folder: string): FolderKernel {
    const kernel = FolderKernel.open.get(folder) ?? new FolderKernel(services, folder);
    FolderKernel.open.set(folder, kernel);
    kernel.users++;
    return kernel;
  }

  private constructor(
    private readonly services: ServiceManager.IManager,
    private readonly folder: string,
  ) {}

  release(): void {
    if (--this.users === 0) {
      FolderKernel.open.delete(this.folder);
      this.session?.then((session) => session.shutdown()).catch(() => undefined);
    }
  }

  async ask<Kind extends keyof Answers>(request: Request<Kind>, onStart?: () => void): Promise<Reply<Kind>> {
    if (this.users === 0) {
      throw new Unavailable(""); // a late request of a closed file must not start a kernel that nothing would end
    }
    const { kernel } = await (this.session ??= this.start());
    if (!kernel) {
      throw new Unavailable("shapes appear here when a kernel is running");
    }
    const connection = Connection.of(kernel);
    connection.changed.connect(this.announce, this);
    try {
      return await connection.ask(request, onStart);
    } catch (error) {
      if (!(error instanceof NotLoaded)) {
        throw error;
      }
      await (this.loading ??= this.load(connection));
      return connection.ask(request, onStart);
    }
  }

  private announce(): void {
    this.changed.emit();
  }

  private async start(): Promise<Session.ISessionConnection> {
    const { sessions, kernelspecs } = this.services;
    await Promise.all([sessions.ready, kernelspecs.ready]);
    const path = this.folder ? `${this.folder}/*.hndl` : "*.hndl";
    const model = await sessions.findByPath(path);
    const options = { path, name: path, type: SESSION_TYPE, kernel: { name: kernelspecs.specs?.default } };
    try {
      const session = model ? sessions.connectTo({ model }) : await sessions.startNew(options);
      session.disposed.connect(() => {
        // The next edit starts another.
        this.session = null;
        this.loading = null;
      });
      return session;
    } catch {
      throw new Unavailable("no shapes: the default kernel did not start");
    }
  }

  /** A failure is kept, so that it is not tried again at every key. */
  private async load(connection: Connection): Promise<void> {
    const request = { code: "%load_ext hndl", silent: true, store_history: false };
    const reply = await connection.kernel.requestExecute(request).done.catch(() => null);
    if (reply && reply.content.status !== "ok") {
      throw new Unavailable("no shapes: hndl is not installed for the default kernel");
    }
    connection.retry();
    this.loading = null;
  }
}
