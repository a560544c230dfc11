/** What a network's downloaded files are called. */

import type { Widget } from "@lumino/widgets";

/** The path of the notebook or file that shows a widget, if there is one. */
function documentPath(widget: Widget | null): string {
  for (; widget; widget = widget.parent) {
    const path = Object(widget).context?.path;
    if (typeof path === "string") return path;
  }
  return "";
}

/** A `.hndl` file is named after its one network. A notebook's name serves only where the network has none. */
export function fileName(modelName: unknown, output: Widget): string {
  const path = documentPath(output);
  const stem = path.replace(/^.*\//, "").replace(/\.\w+$/, "");
  const name = typeof modelName === "string" && modelName && !/\.hndl$/i.test(path) ? modelName : stem;
  return name.replace(/[^\p{L}\p{N}_.-]+/gu, "_").replace(/^\.+/, "") || "network";
}
