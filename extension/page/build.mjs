/** Bundle the viewer for pages that have no extension, into hndl/_built/. hndl/render/built.py reads the result. */

import { build } from "esbuild";
import { fileURLToPath } from "node:url";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));

await build({
  entryPoints: [here("page.ts")],
  outdir: here("../../hndl/_built"),
  bundle: true,
  minify: true,
  format: "iife",
  target: "es2022",
  logLevel: "warning",
});
