/** Run Graphviz in a worker, where it cannot freeze the page and can be stopped. All outputs share one. */

import { TooSlow, type LayoutEngine } from "../viewer/layout";
import { readLayout, writeDot, type GraphvizJson } from "./dot";

const TIMEOUT_MS = 5000;
const REMEMBERED = 32;

let worker: Promise<Worker> | null = null;
let queue: Promise<unknown> = Promise.resolve();
const known = new Map<string, GraphvizJson>();

export const graphvizLayout: LayoutEngine = async (graph, wanted) => {
  const json = await inTurn(writeDot(graph), wanted);
  return json && readLayout(graph, json);
};

/** Resolves to `null` if the layout is no longer `wanted` when its turn comes. */
function inTurn(dot: string, wanted: () => boolean): Promise<GraphvizJson | null> {
  const result = queue.then(async () => {
    if (!wanted()) return null;
    const layout = known.get(dot) ?? (await run(dot));
    known.delete(dot);
    known.set(dot, layout);
    if (known.size > REMEMBERED) known.delete(known.keys().next().value!);
    return layout;
  });
  queue = result.catch(() => {});
  return result;
}

function reply(from: Worker, timeout?: number): Promise<GraphvizJson> {
  let timer: number | undefined;
  return new Promise<GraphvizJson>((resolve, reject) => {
    from.onmessage = ({ data }) => (data.error ? reject(new Error(data.error)) : resolve(data));
    from.onerror = (event) => reject(new Error(event.message ?? "the worker did not load"));
    if (timeout) timer = window.setTimeout(() => reject(new TooSlow()), timeout);
  })
    .catch((error) => {
      from.terminate();
      throw error;
    })
    .finally(() => window.clearTimeout(timer));
}

/** The clock starts after Graphviz has loaded, so that a slow connection is not taken for a hard graph. */
async function start(): Promise<Worker> {
  const started = new Worker(new URL("./worker.js", import.meta.url));
  await reply(started);
  return started;
}

async function run(dot: string): Promise<GraphvizJson> {
  try {
    const ready = await (worker ??= start());
    ready.postMessage(dot);
    return await reply(ready, TIMEOUT_MS);
  } catch (error) {
    worker = null;
    throw error;
  }
}
