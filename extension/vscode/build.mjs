/** Compiles the extension into dist/, from where pack.py takes it. */

import { readdir, readFile, rm, writeFile } from "node:fs/promises";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const folder = path.dirname(fileURLToPath(import.meta.url));
const outdir = path.join(folder, "dist");
const shared = { absWorkingDir: folder, outdir, bundle: true, minify: true, metafile: true, target: "es2022" };

await rm(outdir, { recursive: true, force: true });

// The pages get their styles as text, so that nothing is drawn before those have loaded.
const styles = await build({ ...shared, entryPoints: ["web/styles.css"], write: false });
const results = await Promise.all([
  build({ ...shared, entryPoints: ["src/extension.ts"], platform: "node", external: ["vscode"] }),
  build({
    ...shared,
    entryPoints: ["web/renderer.ts", "web/preview.ts"],
    format: "esm",
    loader: { ".css": "empty" },
    define: { STYLES: JSON.stringify(styles.outputFiles[0].text) },
  }),
]);
await writeLicences(results);

/** The licence of each package that went in. .ci/check_wheel.py compares these with NOTICE.md. */
async function writeLicences(results) {
  const inputs = results.flatMap(({ metafile }) => Object.keys(metafile.inputs));
  const homes = new Set(inputs.map((input) => input.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0]).filter(Boolean));
  const packages = await Promise.all([...homes].sort().map((home) => licenceOf(path.resolve(folder, home))));
  await writeFile(path.join(outdir, "third-party-licenses.json"), JSON.stringify({ packages }, null, 2));
}

async function licenceOf(home) {
  const { name, version, license } = JSON.parse(await readFile(path.join(home, "package.json"), "utf8"));
  const file = (await readdir(home)).find((entry) => /^licen[cs]e/i.test(entry));
  const extractedText = file ? await readFile(path.join(home, file), "utf8") : "";
  return { name, versionInfo: version, licenseId: license, extractedText };
}
