/** Sorting by a column, which looks at every node, folded or not, and turns the table into a flat list. */

import type { Column } from "./columns";
import type { Leaf } from "./sections";

export interface Order {
  column: Column;
  descending: boolean;
}

/** Figures start with the largest and texts with the first; the third click gives the config's order back. */
export function nextOrder(order: Order | null, column: Column): Order | null {
  const descending = Boolean(column.figure || column.field);
  if (order?.column !== column) return { column, descending };
  return order.descending === descending ? { column, descending: !descending } : null;
}

const collator = new Intl.Collator("en", { numeric: true });

export function sorted(leaves: Leaf[], order: Order | null): Leaf[] {
  if (!order) return leaves;
  const sign = order.descending ? -1 : 1;
  return leaves
    .map((leaf) => ({ leaf, value: order.column.value(leaf.layer) }))
    .sort(({ value: a }, { value: b }) => {
      if (a === null || b === null) return Number(a === null) - Number(b === null);
      return sign * (typeof a === "number" ? a - Number(b) : collator.compare(a, String(b)));
    })
    .map(({ leaf }) => leaf);
}
