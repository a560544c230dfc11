/** Chooses the Python that runs the language server. */

import { execFile } from "node:child_process";
import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import path from "node:path";
import { promisify } from "node:util";
import { workspace, type LogOutputChannel, type Uri } from "vscode";
import { PythonExtension } from "./python-extension";

export const SETTING = "hndl.python";

const IS_WINDOWS = process.platform === "win32";
const CHECK_TIMEOUT_MS = 30_000;

/** What launch.py prints, or `broken` where it does not run. */
export type State = "ready" | "absent" | "other" | "incomplete" | "broken";

export interface Interpreter {
  python: string;
  state: State;
}

export interface Choice {
  /** The Python that the user chose, or else the likeliest one. */
  wanted: Interpreter;
  /** The one to run, if any has HNDL. */
  python?: string;
  isFromSetting: boolean;
}

/** What `hndl vscode` notes in the extension as it installs it. */
export interface Installer {
  python: string;
  /** What follows a Python's name in the command that installs this copy of HNDL, if its source is known. */
  pipArguments?: string;
}

export class Interpreters {
  readonly launcher: string;
  readonly installer: Installer | undefined;
  readonly pythonExtension: PythonExtension;
  /** Those that had HNDL. The others are asked again each time, since it may have been installed meanwhile. */
  private readonly ready = new Set<string>();

  /** @param workingFolder Not the workspace, which a `PYTHONPATH` with "." in it would let Python import from. */
  constructor(
    extensionFolder: string,
    readonly workingFolder: string,
    private readonly log: LogOutputChannel,
    onChange: () => void,
  ) {
    mkdirSync(workingFolder, { recursive: true });
    this.launcher = path.join(extensionFolder, "launch.py");
    const note = path.join(extensionFolder, "installer.json");
    this.installer = existsSync(note) ? JSON.parse(readFileSync(note, "utf8")) : undefined;
    this.pythonExtension = new PythonExtension(onChange);
  }

  forget(): void {
    this.ready.clear();
  }

  async choose(folder: Uri | undefined): Promise<Choice> {
    const setting = workspace.getConfiguration(undefined, folder).get<unknown>(SETTING);
    if (typeof setting === "string" && setting.trim()) {
      const wanted = await this.check(expand(setting.trim(), folder));
      return { wanted, python: wanted.state === "ready" ? wanted.python : undefined, isFromSetting: true };
    }
    const selected = await this.pythonExtension.selected(folder).catch((error) => void this.log.error(error));
    const tried: Interpreter[] = [];
    for (const python of new Set([...(selected ? [selected] : []), ...this.fallbacks(folder)])) {
      const interpreter = await this.check(python);
      tried.push(interpreter);
      if (interpreter.state === "ready") {
        return { wanted: selected ? tried[0] : interpreter, python, isFromSetting: false };
      }
    }
    const likeliest = selected ? undefined : tried.find(({ state }) => state !== "broken");
    return { wanted: likeliest ?? tried[0], isFromSetting: false };
  }

  private fallbacks(folder: Uri | undefined): string[] {
    const inEnvironment = IS_WINDOWS ? "Scripts/python.exe" : "bin/python";
    const paths = [folder && path.join(folder.fsPath, ".venv", inEnvironment), this.installer?.python];
    const present = paths.filter((python): python is string => python !== undefined && existsSync(python));
    return [...present, IS_WINDOWS ? "python" : "python3"];
  }

  private async check(python: string): Promise<Interpreter> {
    if (this.ready.has(python)) return { python, state: "ready" };
    let state: State = "broken";
    try {
      const options = { cwd: this.workingFolder, timeout: CHECK_TIMEOUT_MS, windowsHide: true };
      const { stdout } = await promisify(execFile)(python, [this.launcher, "--check"], options);
      state = (stdout.match(/^(ready|absent|other|incomplete)\s*$/m)?.[1] as State | undefined) ?? "broken";
    } catch (error) {
      this.log.warn(String(error));
    }
    this.log.info(`HNDL in ${python}: ${state}`);
    if (state === "ready") this.ready.add(python);
    return { python, state };
  }
}

/** VS Code expands nothing in an extension's settings. A bare name is left for the PATH to find. */
function expand(setting: string, folder: Uri | undefined): string {
  const base = folder?.fsPath ?? homedir();
  const expanded = setting.replace(/^~(?=[\\/])/, () => homedir()).replace("${workspaceFolder}", () => base);
  return /[\\/]/.test(expanded) ? path.resolve(base, expanded) : expanded;
}
