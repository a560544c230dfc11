/** The layers, foldable and searchable. Only the rows near the viewport are in the page. */
function layerTree(send) {
  const ROOMY = 16; // rows that unfolding may fill at first
  const HEIGHT = 24; // a row's pixels, as in the style sheet
  const WINDOW = 60; // the rows that are drawn
  const titles = ["Layer", "Class", "Output", "Stride", "Parameters", "Compute so far"];
  const head = element(
    "div",
    { className: "hndl-row hndl-head" },
    ...titles.map((title) => element("span", {}, title)),
  );
  const body = element("div", {
    role: "tree",
    ariaLabel: "Layers",
    ariaMultiSelectable: "true",
  });
  const scroller = element("div", { className: "hndl-tree" }, head, body);
  const search = element("input", {
    type: "search",
    ariaLabel: "Search layers",
    placeholder: "Search layers",
  });
  const count = quiet("");
  let nodes = [];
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
      // Unfold the lists of blocks, and what holds them, while there is room.
      let filled = nodes.filter(({ parent }) => !parent).length;
      const lists = nodes.filter(({ obstacle, parts }) => obstacle && parts);
      for (const list of lists.sort((one, other) => one.depth - other.depth)) {
        const closed = [list, ...ancestors(list)].filter(({ path }) => !unfolded.has(path));
        const more = closed.reduce((sum, { parts }) => sum + parts, 0);
        if (list.depth < 2 && (filled + more <= ROOMY || filled < 6)) {
          closed.forEach(({ path }) => unfolded.add(path));
          filled += more;
        }
      }
    }
    draw();
  }

  function ancestors({ parent }) {
    return parent ? [parent, ...ancestors(parent)] : [];
  }

  function make(node) {
    const { path, parent, cells, share, marks, depth } = node;
    const [kind, shape, stride, parameters, spent] = cells;
    node.twisty = button("", () => fold(node), {
      className: "hndl-twisty",
      tabIndex: -1,
      ariaLabel: `Fold ${path}`,
    });
    node.box = element("input", {
      type: "checkbox",
      ariaLabel: path,
      tabIndex: -1,
    });
    node.box.onchange = () => {
      // The tick stays through any redraw, until `pick` brings the kernel's answer.
      node.box.checked ? chosen.add(path) : chosen.delete(path);
      send("toggle", [path, node.box.checked]);
    };
    const name = element(
      "span",
      { className: "hndl-path" },
      element("span", {}, path.slice(parent ? parent.path.length + 1 : 0)),
    );
    name.prepend(quiet(parent ? `${parent.path}.` : ""));
    if (parent && /^\d+$/.test(name.lastChild.textContent)) {
      name.lastChild.before(element("i", {}, `${parent.path.split(".").pop()}.`)); // a number alone says little
    }
    const tags = marks.map((mark) => element("span", { className: `hndl-mark hndl-${mark.split(/\W/)[0]}` }, mark));
    const first = element("span", {}, node.twisty, node.box, name, ...tags);
    first.style.paddingLeft = `${Math.min(depth, 10) * 12}px`;
    const meter = element("span", { className: "hndl-meter" }, element("i"), spent);
    meter.firstChild.style.setProperty("--part", share ?? 0);
    meter.firstChild.hidden = share === null;
    const columns = [quiet(kind), element("span", { className: "hndl-shape" }, shape)];
    columns.push(element("span", {}, stride), element("span", {}, parameters), meter);
    const row = element("div", { className: "hndl-row", role: "treeitem", tabIndex: -1 }, first, ...columns);
    row.ariaLevel = depth + 1;
    row.dataset.path = path;
    row.onclick = ({ target }) => target.matches("input, button") || (node.obstacle ? fold(node) : node.box.click());
    return row;
  }

  function fold(node, open = !unfolded.has(node.path)) {
    open ? unfolded.add(node.path) : unfolded.delete(node.path);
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
    shown = nodes.filter((node) => {
      const { parent, text } = node;
      node.shown = words.length
        ? words.every((word) => text.includes(word))
        : !parent || (parent.shown && unfolded.has(parent.path));
      return node.shown;
    });
    scroller.classList.toggle("hndl-found", words.length > 0);
    count.textContent = `${words.length ? `${shown.length.toLocaleString("en")} of ` : ""}${nodes.length.toLocaleString("en")} layers`;
    body.style.height = `${shown.length * HEIGHT}px`;
    drawWindow();
  }

  /** Rows that stay are not moved, which would take the focus from them. */
  function drawWindow() {
    const top = Math.floor(scroller.scrollTop / HEIGHT);
    const first = Math.max(0, Math.min(top - WINDOW / 3, shown.length - WINDOW));
    const rows = shown.slice(first, first + WINDOW).map((node, index) => {
      node.row ??= make(node);
      node.row.ariaExpanded = node.parts && !search.value.trim() ? String(unfolded.has(node.path)) : null;
      node.row.tabIndex = first + index === top ? 0 : -1;
      paint(node);
      return node.row;
    });
    [...body.children].forEach((row) => rows.includes(row) || row.remove());
    rows.forEach((row, index) => body.children[index] === row || body.insertBefore(row, body.children[index] ?? null));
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

  const setAll = (paths) => () => {
    unfolded = new Set(paths());
    search.value = "";
    draw();
  };
  const tools = [
    search,
    count,
    button(
      "Unfold",
      setAll(() => byPath.keys()),
    ),
    button(
      "Fold",
      setAll(() => []),
    ),
  ];
  return { root: scroller, tools, load, pick };
}
