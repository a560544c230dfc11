/** The interpreter that is selected in Microsoft's Python extension, where that is installed. */

import { extensions, type Event, type Uri } from "vscode";

interface EnvironmentPath {
  path: string;
}

/** The part of that extension's public API which is used here. */
interface Environments {
  getActiveEnvironmentPath(resource?: Uri): EnvironmentPath;
  resolveEnvironment(path: EnvironmentPath): Promise<{ executable: { uri?: Uri } } | undefined>;
  onDidChangeActiveEnvironmentPath: Event<unknown>;
}

export class PythonExtension {
  private environments: Environments | undefined;

  constructor(private readonly onChange: () => void) {}

  get isInstalled(): boolean {
    return this.environments !== undefined;
  }

  async selected(folder: Uri | undefined): Promise<string | undefined> {
    await this.connect();
    const active = this.environments?.getActiveEnvironmentPath(folder);
    // The path may be an environment's folder, or a bare "python" while nothing is selected.
    const resolved = active && (await this.environments?.resolveEnvironment(active));
    return resolved?.executable.uri?.fsPath;
  }

  /** This activates the Python extension, so it waits until a config is open. */
  private async connect(): Promise<void> {
    if (this.environments) return;
    const api = await extensions.getExtension<{ environments?: Environments }>("ms-python.python")?.activate();
    this.environments = api?.environments;
    this.environments?.onDidChangeActiveEnvironmentPath(() => this.onChange());
  }
}
