/** Gives a file's editor shapes and a preview for as long as its name ends in `.hndl`. */

import { Compartment, Extension } from "@codemirror/state";
import { CodeMirrorEditor } from "@jupyterlab/codemirror";
import { IDocumentWidget } from "@jupyterlab/docregistry";
import { FileEditor } from "@jupyterlab/fileeditor";
import { IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { ServiceManager } from "@jupyterlab/services";
import { BoxLayout, SplitPanel } from "@lumino/widgets";

import { features } from "../editor/features";
import { Host } from "../editor/host";
import { pointAt } from "../editor/pointer";
import { POINT_AT_LINE } from "../events";
import { FolderKernel } from "./kernels";
import { Preview } from "./preview";

export type Document = IDocumentWidget<FileEditor>;

export class OpenFile {
  private readonly compartment = new Compartment();
  private split: SplitPanel | null = null;
  private equipment: { folder: string; kernel: FolderKernel; preview: Preview } | null = null;

  constructor(
    private readonly widget: Document,
    private readonly services: ServiceManager.IManager,
    private readonly rendermime: IRenderMimeRegistry,
  ) {
    void widget.revealed.then(() => this.followPath());
    widget.context.pathChanged.connect(() => this.followPath(), widget);
    widget.disposed.connect(() => this.equipment?.kernel.release());
  }

  /** A file that moves to another folder gets that folder's kernel, where its relative paths start. */
  private followPath(): void {
    const { path } = this.widget.context;
    const folder = /\.hndl$/i.test(path) ? path.split("/").slice(0, -1).join("/") : undefined;
    if (this.widget.isDisposed || folder === this.equipment?.folder) {
      return;
    }
    this.unequip();
    if (folder !== undefined) {
      this.equip(folder);
    }
  }

  private equip(folder: string): void {
    const { content, context } = this.widget;
    const kernel = FolderKernel.acquire(this.services, folder);
    const ask: Host["ask"] = (request, onStart) => kernel.ask({ ...request, file: true }, onStart);
    const preview = new Preview(ask, this.rendermime);
    context.model.contentChanged.connect(() => preview.outdate(), preview);
    preview.node.addEventListener(POINT_AT_LINE, (event) => pointAt(content.node, event));
    this.equipment = { folder, kernel, preview };

    this.split ??= this.createSplit();
    this.split.addWidget(preview);
    this.split.setRelativeSizes([1, 1]);
    const host: Host = {
      ask,
      watch(listener) {
        kernel.changed.connect(listener);
        return () => kernel.changed.disconnect(listener);
      },
      settled: (text) => void preview.draw(text),
    };
    this.configure(features(host));
  }

  private unequip(): void {
    if (this.equipment) {
      this.configure([]);
      this.equipment.preview.dispose();
      this.equipment.kernel.release();
      this.equipment = null;
    }
  }

  private configure(extension: Extension): void {
    const editor = this.widget.content.editor as CodeMirrorEditor;
    if (this.compartment.get(editor.state) === undefined) {
      editor.injectExtension(this.compartment.of(extension));
    } else {
      editor.editor.dispatch({ effects: this.compartment.reconfigure(extension) });
    }
  }

  private createSplit(): SplitPanel {
    const split = new SplitPanel({ spacing: 1 });
    split.addClass("hndl-split");
    split.addWidget(this.widget.content);
    BoxLayout.setStretch(split, 1);
    (this.widget.layout as BoxLayout).addWidget(split);
    return split;
  }
}
