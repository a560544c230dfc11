/** Which of VS Code's documents are configs. */

import { languages, workspace, type TextDocument, type Uri } from "vscode";

export const LANGUAGE = "hndl";

const CELL_SCHEME = "vscode-notebook-cell";

/** Not the old side of a diff, whose problems would be listed beside the file's own. */
export const FILES = ["file", "untitled"].map((scheme) => ({ scheme, language: LANGUAGE }));
/** Any of these may become a config at the next key. */
export const CELLS = ["python", LANGUAGE].map((language) => ({ scheme: CELL_SCHEME, language }));

export function isConfigFile(document: TextDocument): boolean {
  return languages.match(FILES, document) > 0;
}

/** A `.hndl` file, or a cell in which only comments come before `%%hndl`. */
export function isConfig(document: TextDocument): boolean {
  if (isConfigFile(document)) return true;
  if (!languages.match(CELLS, document)) return false;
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
