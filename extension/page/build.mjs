/** Bundle the viewer for pages that have no extension, into hndl/_built/. hndl/render/built.py reads the result. */

import { build } from "esbuild";
import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));

const options = {
  outdir: here("../../hndl/_built"),
  bundle: true,
  minify: true,
  format: "iife",
  target: "es2022",
  logLevel: "warning",
};

// An exported page: page.js and page.css.
await build({ ...options, entryPoints: [here("page.ts")] });

// The page is ASCII and holds the script as it is. esbuild escapes strings for that, but not regular expressions.
const misfit = /[^\0-\x7f]|<!--|<\/script/i.exec(await readFile(`${options.outdir}/page.js`, "utf8"));
if (misfit) throw new Error(`page.js holds ${misfit[0]}, which a page cannot. Write it with an escape.`);

// A cell's output: output.js, which holds its sheet as a string.
const sheet = await build({ ...options, entryPoints: [here("output.css")], write: false });
const define = { SHEET: JSON.stringify(sheet.outputFiles[0].text) };
await build({ ...options, entryPoints: [here("output.ts")], define });
