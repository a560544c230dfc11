/** Tells the user which Python gives the shapes, or why none does and what to do. */

import { commands, env, languages, LanguageStatusSeverity, window, type Memento } from "vscode";
import { LANGUAGE } from "./documents";
import { SETTING, type Choice, type Interpreter, type Interpreters } from "./interpreters";

const COPY = "Copy Install Command";
const SHOW_LOG = "Show Log";
const CHOOSE = "Choose Python";

export class Status {
  /** The entry behind `{}` in the status bar. It stays when a notification has gone. */
  private readonly item = languages.createLanguageStatusItem("hndl.server", [
    { language: LANGUAGE },
    { language: "python", notebookType: "*" },
  ]);

  constructor(
    private readonly interpreters: Interpreters,
    private readonly warned: Memento,
  ) {
    this.item.name = "HNDL";
    this.item.text = "HNDL";
    this.item.detail = "starts with the first %%hndl cell";
  }

  dispose(): void {
    this.item.dispose();
  }

  untrusted(): string {
    this.set(LanguageStatusSeverity.Warning, "off in Restricted Mode", "Manage Trust", "workbench.trust.manage");
    return "Shapes and the preview need Python, which is not started in Restricted Mode. Trust the folder to get them.";
  }

  running(python: string): void {
    this.set(LanguageStatusSeverity.Information, python, SHOW_LOG, "hndl.showLog");
  }

  failed(python: string): string {
    this.set(LanguageStatusSeverity.Error, `stopped in ${python}`, "Restart", "hndl.restart");
    const doctor = `${quoted(python)} -m hndl doctor`;
    const message = `HNDL's language server stopped. "HNDL: Show Log" says why, and ${doctor} says what is missing.`;
    void window
      .showErrorMessage(message, SHOW_LOG)
      .then((pressed) => pressed && commands.executeCommand("hndl.showLog"));
    return message;
  }

  /** Returns the problem with its remedy, or "". It is a notification once for each Python, or if `repeat` is set. */
  chose(choice: Choice, repeat: boolean): string {
    const { wanted, python } = choice;
    if (python) this.running(python);
    else this.set(LanguageStatusSeverity.Error, fault(wanted), "Try Again", "hndl.restart");

    const key = `warned about ${wanted.python}`;
    if (wanted.state === "ready") {
      if (this.warned.get(key)) void this.warned.update(key, undefined);
      return "";
    }
    const result = python ? `so shapes come from ${python}` : "so there are no shapes while you type";
    const message = `${fault(wanted)}, ${result}. ${this.remedy(choice)}`;
    if (repeat || !this.warned.get(key)) {
      void this.warned.update(key, true);
      void this.notify(message, choice);
    }
    return message;
  }

  private remedy({ wanted, isFromSetting }: Choice): string {
    const choose = isFromSetting ? `Set ${SETTING} to a Python that has HNDL` : "Choose a Python that has HNDL";
    if (wanted.state === "broken") return `${choose}.`;
    const command = this.installCommand(wanted);
    if (command) return `${choose}, or run: ${command}`;
    return `${choose}, or run this in a checkout of HNDL: ${quoted(wanted.python)} -m pip install .`;
  }

  /** Never `pip install hndl`, which is another project. */
  private installCommand({ python, state }: Interpreter): string | undefined {
    const pipArguments = this.interpreters.installer?.pipArguments;
    return pipArguments && state !== "broken" ? `${quoted(python)} ${pipArguments}` : undefined;
  }

  private async notify(message: string, { wanted, isFromSetting }: Choice): Promise<void> {
    const command = this.installCommand(wanted);
    const pressed = await window.showWarningMessage(message, CHOOSE, ...(command ? [COPY] : []));
    if (command && pressed === COPY) await env.clipboard.writeText(command);
    if (pressed !== CHOOSE) return;
    if (!isFromSetting && this.interpreters.pythonExtension.isInstalled) {
      await commands.executeCommand("python.setInterpreter");
    } else {
      await commands.executeCommand("workbench.action.openSettings", SETTING);
    }
  }

  private set(severity: LanguageStatusSeverity, detail: string, title: string, command: string): void {
    this.item.severity = severity;
    this.item.detail = detail;
    this.item.command = { title, command };
  }
}

function fault({ python, state }: Interpreter): string {
  if (state === "broken") return `${python} does not run as Python 3`;
  if (state === "other") return `The hndl in ${python} is an old one, or PyPI's, which is another project`;
  return `${state === "incomplete" ? "pygls, which HNDL needs," : "HNDL"} is not installed in ${python}`;
}

function quoted(word: string): string {
  if (/^[\w@%+=:,./\\-]+$/.test(word)) return word;
  return process.platform === "win32" ? `"${word}"` : `'${word.replaceAll("'", `'"'"'`)}'`;
}
