/** The output's saved HTML, cut down to what HNDL itself writes: no script, no address, no style of its own. */

import DOMPurify from "dompurify";
import { html } from "./dom";

const TAGS = "b br details div em i p pre span summary table tbody td th thead tr u wbr g path rect svg text tspan";
const ATTRIBUTES = "aria-label class colspan data-fold data-node role style title d height rx viewbox width x y";
const STYLE = /^(padding-left:\d{1,3}px|--bar:\d{1,3}%|--width:\d{1,5}px|display:none)$/;

const purifier = DOMPurify(window);
purifier.addHook("uponSanitizeAttribute", (_, attribute) => {
  if (attribute.attrName === "style") attribute.keepAttr = STYLE.test(attribute.attrValue);
  if (attribute.attrName === "class") {
    // JupyterLab's own classes could dress the output up as a dialog.
    const names = attribute.attrValue.split(/\s+/);
    attribute.attrValue = names.filter((name) => /^hndl(-[a-z]+)?$/.test(name)).join(" ");
  }
});

/** A notebook file may hold a text as a list of lines. */
function joined(value: unknown): string {
  return typeof value === "string" ? value : Array.isArray(value) ? value.join("") : "";
}

/** Does the work of the rules that open a fold, which went with the saved stylesheet. */
function showFold({ target }: Event): void {
  const { open } = target as HTMLDetailsElement;
  const opener = (target as Element).closest<HTMLElement>("tr[data-fold]");
  for (const row of opener?.parentElement?.querySelectorAll<HTMLElement>("tr[data-node]") ?? []) {
    if (row.dataset.fold === opener!.dataset.fold) row.style.display = open ? "" : "none";
  }
}

export function savedMarkup(data: Readonly<Record<string, unknown>>): HTMLElement {
  const clean = purifier.sanitize(joined(data["text/html"]), {
    ALLOWED_TAGS: TAGS.split(" "),
    ALLOWED_ATTR: ATTRIBUTES.split(" "),
    ALLOW_ARIA_ATTR: false,
    ALLOW_DATA_ATTR: false,
    RETURN_DOM_FRAGMENT: true,
  })!;
  const only = clean.childNodes.length === 1 && clean.firstElementChild;
  if (only instanceof HTMLDivElement && only.className === "hndl") {
    only.addEventListener("toggle", showFold, true);
    return only;
  }
  const plain = html("pre", "body", {}, joined(data["text/plain"]));
  const root = html("div", "", {}, clean.textContent?.trim() ? clean : plain);
  root.className = "hndl";
  return root;
}
