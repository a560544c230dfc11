function setMember(set, item, isMember) {
  if (isMember) {
    set.add(item);
  } else {
    set.delete(item);
  }
}

/** The layers, foldable and searchable. Only the rows near the viewport are in the page. */
function layerTree(send) {
  const ROOMY = 16; // rows that unfolding may fill at first
  const SPARSE = 6; // with fewer rows than this, a list is unfolded however long it is
  const HEIGHT = 24; // a row's pixels, as in the style sheet
  const WINDOW = 60; // the rows that are drawn
  const titles = ["Layer", "Class", "Output", "Stride", "Parameters", "Compute so far"];
  const head = element(
    "div",
    { className: "hndl-row hndl-head" },
    ...titles.map((title) => element("span", {}, title)),
  );
  const body = element("div", { role: "tree", ariaLabel: "Layers", ariaMultiSelectable: "true" });
  const scroller = element("div", { className: "hndl-tree" }, head, body);
  const search = element("input", { type: "search", ariaLabel: "Search layers", placeholder: "Search layers" });
  const count = quiet("");
  let nodes = []; // in each, `parts` counts its children, and `obstacle` says why it cannot be picked
  let shown = [];
  let byPath = new Map();
  let unfolded = new Set();
  let chosen = new Set();
  let clashes = new Map();

  function load(rows, afresh) {
    nodes = [];
    for (const [path, above, cells, share, marks, obstacle] of rows) {
      const parent = nodes[above];
      const text = `${path} ${cells[0]} ${marks.join(" ")}`.toLowerCase();
      nodes.push({
        path,
        parent,
        cells,
        share,
        marks,
        obstacle,
        text,
        parts: 0,
        depth: parent ? parent.depth + 1 : 0,
      });
      if (parent) {
        parent.parts++;
      }
    }
    byPath = new Map(nodes.map((node) => [node.path, node]));
    scroller.classList.toggle("hndl-flat", !nodes.some(({ cells }) => cells[2]));
    if (afresh) {
      search.value = "";
      chosen = new Set();
      unfolded = new Set();
      scroller.scrollTop = 0;
      unfoldLists();
    }
    draw();
  }

  /** Unfold the lists of blocks, and what holds them, while there is room. */
  function unfoldLists() {
    let filled = nodes.filter(({ parent }) => !parent).length;
    const lists = nodes.filter(({ obstacle, parts, depth }) => obstacle && parts && depth < 2);
    lists.sort((one, other) => one.depth - other.depth);
    for (const list of lists) {
      const closed = [list, ...ancestors(list)].filter(({ path }) => !unfolded.has(path));
      const more = closed.reduce((sum, { parts }) => sum + parts, 0);
      if (filled + more <= ROOMY || filled < SPARSE) {
        closed.forEach(({ path }) => unfolded.add(path));
        filled += more;
      }
    }
  }

  function ancestors({ parent }) {
    return parent ? [parent, ...ancestors(parent)] : [];
  }

  /** The last part of a layer's path. The rest is in the row too, and the style sheet shows it during a search. */
  function nameOf({ path, parent }) {
    const prefix = parent ? `${parent.path}.` : "";
    const own = path.slice(prefix.length);
    const name = element("span", { className: "hndl-path" }, quiet(prefix));
    if (parent && /^\d+$/.test(own)) {
      const list = parent.path.split(".").pop();
      name.append(element("i", {}, `${list}.`)); // a number alone says little
    }
    name.append(element("span", {}, own));
    return name;
  }

  function tag(mark) {
    const [firstWord] = mark.split(/\W/);
    return element("span", { className: `hndl-mark hndl-${firstWord}` }, mark);
  }

  /** A bar for a share of the whole, from 0 to 1, behind its text. */
  function meter(share, text) {
    const bar = element("i", { hidden: share === null });
    bar.style.setProperty("--part", share ?? 0);
    return element("span", { className: "hndl-meter" }, bar, text);
  }

  function checkbox(path) {
    const box = element("input", { type: "checkbox", ariaLabel: path, tabIndex: -1 });
    box.onchange = () => {
      // The tick stays through any redraw, until `pick` brings the kernel's answer.
      setMember(chosen, path, box.checked);
      send("toggle", [path, box.checked]);
    };
    return box;
  }

  function makeRow(node) {
    const { path, cells, share, marks, depth } = node;
    const [kind, shape, stride, parameters, spent] = cells;
    const twisty = button("", () => fold(node), { className: "hndl-twisty", tabIndex: -1, ariaLabel: `Fold ${path}` });
    node.box = checkbox(path);
    const first = element("span", {}, twisty, node.box, nameOf(node), ...marks.map(tag));
    first.style.paddingLeft = `${Math.min(depth, 10) * 12}px`;

    const row = element("div", { className: "hndl-row", role: "treeitem", tabIndex: -1, ariaLevel: depth + 1 });
    row.append(
      first,
      quiet(kind),
      element("span", { className: "hndl-shape" }, shape),
      element("span", {}, stride),
      element("span", {}, parameters),
      meter(share, spent),
    );
    row.dataset.path = path;
    row.onclick = ({ target }) => {
      if (target.matches("input, button")) {
        return; // they have handlers of their own
      }
      if (node.obstacle) {
        fold(node);
      } else {
        node.box.click();
      }
    };
    return row;
  }

  function fold(node, open = !unfolded.has(node.path)) {
    setMember(unfolded, node.path, open);
    draw();
    node.row?.focus({ preventScroll: true });
  }

  function paint(node) {
    const twice = clashes.get(node.path);
    const why = node.obstacle || (twice && `cannot be added: ${twice} would run twice before the pass stops`);
    node.box.checked = chosen.has(node.path);
    node.box.disabled = Boolean(why);
    node.row.ariaSelected = String(node.box.checked);
    node.row.ariaDisabled = why && !node.parts ? "true" : null;
    node.row.title = `${node.path} ${why || node.cells[0]}`;
  }

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const isSearching = words.length > 0;
    const isFound = ({ text }) => words.every((word) => text.includes(word));
    const isUnfolded = ({ parent }) => !parent || (parent.shown && unfolded.has(parent.path));
    for (const node of nodes) {
      node.shown = isSearching ? isFound(node) : isUnfolded(node); // a parent comes before its parts
    }
    shown = nodes.filter((node) => node.shown);

    scroller.classList.toggle("hndl-found", isSearching);
    const total = `${nodes.length.toLocaleString("en")} layers`;
    count.textContent = isSearching ? `${shown.length.toLocaleString("en")} of ${total}` : total;
    body.style.height = `${shown.length * HEIGHT}px`;
    drawWindow();
  }

  /** Rows that stay are not moved, which would take the focus from them. */
  function drawWindow() {
    const top = Math.floor(scroller.scrollTop / HEIGHT);
    const first = Math.max(0, Math.min(top - WINDOW / 3, shown.length - WINDOW));
    const rows = shown.slice(first, first + WINDOW).map((node, index) => {
      node.row ??= makeRow(node);
      const canFold = node.parts && !search.value.trim();
      node.row.ariaExpanded = canFold ? String(unfolded.has(node.path)) : null;
      node.row.tabIndex = first + index === top ? 0 : -1;
      paint(node);
      return node.row;
    });
    const gone = [...body.children].filter((row) => !rows.includes(row));
    gone.forEach((row) => row.remove());
    rows.forEach((row, index) => {
      const occupant = body.children[index] ?? null;
      if (occupant !== row) {
        body.insertBefore(row, occupant);
      }
    });
    body.style.paddingTop = `${first * HEIGHT}px`;
  }

  scroller.onscroll = drawWindow;
  search.oninput = () => {
    scroller.scrollTop = 0;
    draw();
  };

  function visit(node) {
    if (node?.shown) {
      if (!node.row?.isConnected) {
        scroller.scrollTop = shown.indexOf(node) * HEIGHT;
        drawWindow();
      }
      node.row.focus();
    }
  }

  body.onkeydown = (event) => {
    const row = event.target.closest(".hndl-row");
    const node = byPath.get(row.dataset.path);
    const act = {
      ArrowDown: () => visit(shown[shown.indexOf(node) + 1]),
      ArrowUp: () => visit(shown[shown.indexOf(node) - 1]),
      ArrowRight: () => fold(node, true),
      ArrowLeft: () => (row.ariaExpanded === "true" ? fold(node, false) : visit(node.parent)),
      " ": () => node.box.click(),
    }[event.key];
    if (act) {
      event.preventDefault();
      act();
    }
  };

  /** Show the kernel's choice. Layers that were chosen elsewhere are brought into view. */
  function pick(layers, clashing) {
    const added = layers.filter((path) => !chosen.has(path) && byPath.has(path)).map((path) => byPath.get(path));
    const hidden = added.filter(({ row }) => !row?.isConnected);
    chosen = new Set(layers);
    clashes = new Map(clashing);
    added.flatMap(ancestors).forEach(({ path }) => unfolded.add(path));
    draw();
    if (hidden[0]?.shown) {
      scroller.scrollTop = (shown.indexOf(hidden[0]) - 2) * HEIGHT;
      drawWindow();
    }
  }

  function unfoldOnly(paths) {
    unfolded = new Set(paths);
    search.value = "";
    draw();
  }

  const unfoldAll = button("Unfold", () => unfoldOnly(byPath.keys()));
  const foldAll = button("Fold", () => unfoldOnly([]));
  const tools = [search, count, unfoldAll, foldAll];
  return { root: scroller, tools, load, pick };
}
