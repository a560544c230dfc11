/** Compiles the extension into dist/, from where pack.py takes it. */

import { mkdir } from "node:fs/promises";

await mkdir(new URL("dist", import.meta.url), { recursive: true });
