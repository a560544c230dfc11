/**
 * A kernel's subshells, which answer beside a running cell.
 *
 * JupyterLab's own methods refuse until the main shell has said that the kernel has subshells. In a page that is loaded
 * during a cell, that is not before the cell's end, so the control messages are sent by hand.
 */

import { Kernel, KernelMessage } from "@jupyterlab/services";

/** A main shell that has not described the kernel by then is taken to be busy. */
const INFO_MS = 1000;

async function control(kernel: Kernel.IKernelConnection, msgType: string): Promise<any> {
  const options = { msgType, channel: "control", session: kernel.clientId, username: kernel.username, content: {} };
  const reply = await kernel.sendControlMessage(KernelMessage.createMessage<any>(options as any), true).done;
  return reply.content;
}

/** The id of a new subshell, or `null` if the kernel has none. */
export async function createSubshell(kernel: Kernel.IKernelConnection): Promise<string | null> {
  const supported = kernel.info.then(() => !!kernel.supportsSubshells);
  const silence = new Promise<undefined>((resolve) => setTimeout(resolve, INFO_MS));
  if ((await Promise.race([supported, silence])) === false) {
    return null;
  }
  const created = control(kernel, "create_subshell_request").then(({ subshell_id }) => subshell_id ?? null);
  // A kernel without subshells never replies to that.
  return Promise.race([created, supported.then((yes) => (yes ? created : null))]);
}

export async function isGone(kernel: Kernel.IKernelConnection, subshellId: string): Promise<boolean> {
  try {
    const { subshell_id: all } = await control(kernel, "list_subshell_request");
    return !all.includes(subshellId);
  } catch {
    return false; // the kernel has been restarted or closed, which is noticed anyway
  }
}
