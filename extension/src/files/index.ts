/** `.hndl` files: JupyterLab's own editor, with shapes in it and a preview beside it. */

import { JupyterFrontEndPlugin } from "@jupyterlab/application";
import { IEditorLanguageRegistry } from "@jupyterlab/codemirror";
import { IEditorTracker } from "@jupyterlab/fileeditor";
import { IRenderMimeRegistry } from "@jupyterlab/rendermime";

import { MIME_TYPE, support } from "../editor/language";
import { icon } from "../icon";
import { Document, OpenFile } from "./open-file";

export const files: JupyterFrontEndPlugin<void> = {
  id: "jupyterlab-hndl:files",
  description: "Shapes and a preview for .hndl files.",
  autoStart: true,
  requires: [IEditorLanguageRegistry, IEditorTracker, IRenderMimeRegistry],
  activate(app, languages: IEditorLanguageRegistry, tracker: IEditorTracker, rendermime: IRenderMimeRegistry) {
    languages.addLanguage({ name: "HNDL", mime: MIME_TYPE, extensions: ["hndl"], support });
    app.docRegistry.addFileType({
      name: "hndl",
      displayName: "HNDL network",
      extensions: [".hndl"],
      mimeTypes: [MIME_TYPE],
      icon,
    });

    const adopt = (widget: Document) => new OpenFile(widget, app.serviceManager, rendermime);
    tracker.forEach(adopt);
    tracker.widgetAdded.connect((_, widget) => adopt(widget));
  },
};
