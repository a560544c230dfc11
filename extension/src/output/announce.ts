/**
 * Tell the kernel that this page draws networks itself, so that outputs need not carry a viewer. It goes with each
 * cell that is run, because a comm could not be opened before the cell that imports `hndl` has shown its output.
 * hndl/render/front_end.py reads it.
 */

import type { Kernel } from "@jupyterlab/services";

const announcing = new WeakSet<Kernel.IKernelConnection>();

/** JupyterLab has no hook for adding to a request's metadata, so this wraps the method of the one connection. */
export function announceViewer(kernel: Kernel.IKernelConnection): void {
  if (announcing.has(kernel)) return;
  announcing.add(kernel);
  const execute = kernel.requestExecute.bind(kernel);
  kernel.requestExecute = (content, disposeOnDone, metadata) =>
    execute(content, disposeOnDone, { ...metadata, hndl_extension: true });
}
