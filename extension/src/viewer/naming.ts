/** What a network's downloaded files are called. */

/** A `.hndl` file is named after its one network. A notebook's name serves only where the network has none. */
export function fileName(modelName: unknown, documentPath: string): string {
  const stem = documentPath.replace(/^.*\//, "").replace(/\.\w+$/, "");
  const hasOwnName = typeof modelName === "string" && modelName !== "" && !/\.hndl$/i.test(documentPath);
  const name = hasOwnName ? modelName : stem;
  return name.replace(/[^\p{L}\p{N}_.-]+/gu, "_").replace(/^\.+/, "") || "network";
}
