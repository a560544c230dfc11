/** Which of VS Code's documents are configs. */

import { workspace, type TextDocument, type Uri } from "vscode";

export const LANGUAGE = "hndl";

const CELL_SCHEME = "vscode-notebook-cell";

/** A `.hndl` file, or a cell in which only comments come before `%%hndl`. */
export function isConfig(document: TextDocument): boolean {
  if (document.languageId === LANGUAGE) return true;
  if (document.uri.scheme !== CELL_SCHEME || document.languageId !== "python") return false;
  for (let line = 0; line < document.lineCount; line++) {
    const { text } = document.lineAt(line);
    if (!/^\s*(#|$)/.test(text)) return /^\s*%%hndl(\s|$)/.test(text);
  }
  return false;
}

/** The workspace folder of a file, or of a cell's notebook. */
export function folderOf({ uri }: TextDocument): Uri | undefined {
  const isCell = uri.scheme === CELL_SCHEME;
  const notebook = isCell ? workspace.notebookDocuments.find((open) => open.uri.path === uri.path) : undefined;
  return workspace.getWorkspaceFolder(notebook?.uri ?? uri)?.uri;
}
