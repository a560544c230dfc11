// The `environments` API, as pythonExtensionApi/src/main.ts in microsoft/vscode-python describes it.
const { existsSync } = require("node:fs");
const { Uri, workspace } = require("vscode");

exports.activate = () => ({
  environments: {
    getActiveEnvironmentPath: () => ({ path: workspace.getConfiguration("python").get("selected") }),
    resolveEnvironment: async ({ path }) => (existsSync(path) ? { executable: { uri: Uri.file(path) } } : undefined),
    onDidChangeActiveEnvironmentPath: (listener) =>
      workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("python.selected") && listener({})),
  },
});
