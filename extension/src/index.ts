import { files } from "./files";
import { launcher } from "./launcher";
import { notebooks } from "./notebooks";

export default [notebooks, files, launcher];
