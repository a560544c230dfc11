/** `.hndl` files: JupyterLab's own editor, with shapes in it and a preview beside it. */

import { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { IEditorLanguageRegistry } from "@jupyterlab/codemirror";
import { IDocumentWidget } from "@jupyterlab/docregistry";
import { FileEditor, IEditorTracker } from "@jupyterlab/fileeditor";
import { IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { BoxLayout, SplitPanel } from "@lumino/widgets";

import { features } from "../editor/features";
import { Host } from "../editor/host";
import { MIME_TYPE, support } from "../editor/language";
import { pointAt } from "../editor/pointer";
import { POINT_AT_LINE } from "../events";
import { icon } from "../icon";
import { FolderKernel } from "./kernels";
import { Preview } from "./preview";

type Document = IDocumentWidget<FileEditor>;

function equip(app: JupyterFrontEnd, rendermime: IRenderMimeRegistry, widget: Document): void {
  const { content, context } = widget;
  const folder = context.path.split("/").slice(0, -1).join("/");
  const kernel = FolderKernel.acquire(app.serviceManager, folder);
  widget.disposed.connect(() => kernel.release());

  const ask: Host["ask"] = (request) => kernel.ask({ ...request, file: true });
  const preview = new Preview(ask, rendermime);
  const host: Host = {
    ask,
    watch(listener) {
      kernel.changed.connect(listener);
      return () => kernel.changed.disconnect(listener);
    },
    settled: (text) => void preview.draw(text),
  };
  content.editor.injectExtension(features(host));
  context.model.contentChanged.connect(() => preview.outdate(), preview);
  preview.node.addEventListener(POINT_AT_LINE, (event) => pointAt(content.node, event));

  const split = new SplitPanel({ spacing: 1 });
  split.addClass("hndl-split");
  split.addWidget(content);
  split.addWidget(preview);
  BoxLayout.setStretch(split, 1);
  (widget.layout as BoxLayout).addWidget(split);
  split.setRelativeSizes([1, 1]);
}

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

    const equipped = new WeakSet<Document>();
    const adopt = (widget: Document) => {
      const check = () => {
        if (/\.hndl$/i.test(widget.context.path) && !equipped.has(widget) && !widget.isDisposed) {
          equipped.add(widget);
          equip(app, rendermime, widget);
        }
      };
      void widget.revealed.then(check);
      widget.context.pathChanged.connect(check, widget);
    };
    tracker.forEach(adopt);
    tracker.widgetAdded.connect((_, widget) => adopt(widget));
  },
};
