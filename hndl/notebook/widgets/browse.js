function render({ model, el }) {
  const root = mount(el, "hndl-browse");
  let awaited = null; // the latest message, until the kernel has handled it

  function send(kind, value, more = {}, buffers = []) {
    awaited = Math.random().toString(36);
    model.send({ kind, value, ...more, token: awaited }, undefined, buffers);
    showStatus();
  }

  const sources = sourcePicker(model, send);
  const status = statusLine(() => send("cancel", "choice"));
  const tree = layerTree(send);
  const preview = previewPane(model, send);
  const facts = element("div", { className: "hndl-facts" });
  const settings = element("div", { className: "hndl-bar" });
  const results = element("div", { className: "hndl-bar hndl-results" });
  const note = element("p", { className: "hndl-warning" });
  const sizes = element("input", { ariaLabel: "Input size", className: "hndl-sizes", spellcheck: false });
  sizes.placeholder = "3, 32, 32";
  sizes.onchange = () => send("sizes", sizes.value);
  const stages = button("Pick the stages", () => send("layers", model.get("_checkpoint").stages));
  const clear = button("Clear", () => send("layers", []));
  const tools = element("div", { className: "hndl-bar" }, ...tree.tools, element("hr"), stages, clear);
  const layers = element("div", {}, results, tools, tree.root);
  const checkpoint = element("div", { className: "hndl-checkpoint" }, facts, settings, note, layers);
  const cell = element("pre", { className: "hndl-cell" });
  const buttons = cellButtons(() => model.get("_picked").cell);
  const actions = element("div", { className: "hndl-bar" }, buttons, element("hr"), preview.controls);
  root.append(sources.root, status.root, checkpoint, cell, actions, preview.root);

  const heading = (text) => element("span", { className: "hndl-heading" }, text);
  function chip(name, detail, pressed, act, why = "") {
    const parts = [element("b", {}, name), " ", quiet(detail)];
    return button(parts, act, { className: "hndl-chip", ariaPressed: String(pressed), disabled: !!why, title: why });
  }

  let identity;
  function showCheckpoint() {
    const view = model.get("_checkpoint");
    const before = identity;
    identity = JSON.stringify([view.source, view.provider, view.component]);
    if (identity !== before) {
      sources.follow();
    }
    checkpoint.hidden = !view.source;
    preview.follow();
    if (view.source) {
      facts.replaceChildren(
        ...view.facts.map(([title, value]) => element("div", { title: value }, quiet(title), element("b", {}, value))),
      );
      const towers = view.towers.map(([name, reads]) =>
        chip(name, reads, name === view.component, () => send("component", name)),
      );
      const providers = (view.provider ? model.get("_places").providers : []).map((name) =>
        chip(name, "", name === view.provider, () => send("provider", name)),
      );
      settings.replaceChildren(heading("Input"), element("label", { className: "hndl-shape" }, "[B, ", sizes, "]"));
      settings.append(...(towers.length ? [heading("Tower"), ...towers] : []));
      settings.append(...(providers.length ? [heading("Provider"), ...providers] : []));
      sizes.value = view.sizes;
      layers.hidden = !view.sizes;
      note.textContent = view.sizes
        ? view.cut && `Only the layers before this point can be picked: ${view.cut}`
        : "This provider does not say what input it takes. Give its sizes above.";
      note.hidden = !note.textContent;
      stages.disabled = !view.stages.length;
      stages.title = view.stages.join(", ") || "It has no row of numbered blocks";
      tree.load(view.rows, identity !== before);
    }
    showChoice();
  }

  function showChoice() {
    const view = model.get("_checkpoint");
    const picked = model.get("_picked");
    const waiting = view.source ? "once the input is known" : "once you choose a source";
    cell.replaceChildren(picked.cell || quiet(`The %%hndl cell appears here ${waiting}.`));
    actions.hidden = !picked.cell;
    if (!view.source || !picked.layers) {
      return;
    }
    const kind = view.provider ? "readout" : "output";
    const focused = [...results.children].indexOf(document.activeElement);
    results.replaceChildren(
      heading("Returns"),
      ...view.results.map(([name, shape, why]) =>
        chip(name || "forward", shape, name === picked.result, () => send(kind, name), why),
      ),
    );
    if (picked.layers.length) {
      const [[name, shape]] = picked.shapes;
      const several = picked.layers.length > 1;
      results.append(chip(several ? `${picked.layers.length} layers` : name, several ? "" : shape, true, null));
    }
    results.children[focused]?.focus();
    clear.disabled = !picked.layers.length;
    if (awaited === null) {
      tree.pick(picked.layers, picked.clashes);
    }
  }

  function showStatus() {
    const lanes = model.get("_status");
    const { work, error } = lanes.choice ?? {};
    // A kernel that runs a cell may not answer until the cell ends.
    status.update(awaited !== null && !work ? { work: "Waiting for the kernel", unheard: true } : lanes.choice);
    preview.status.update(lanes.preview);
    checkpoint.inert = Boolean(work);
    buttons.inert = awaited !== null || Boolean(work); // the cell is about to change
    root.ariaBusy = String(buttons.inert);
    if (error && awaited === null && document.activeElement !== sizes) {
      sizes.value = model.get("_checkpoint").sizes ?? "";
    }
  }

  model.on("change:_heard", () => {
    if (model.get("_heard") === awaited) {
      awaited = null;
      showChoice();
      showStatus();
    }
  });
  let listing;
  model.on("change:_status", () => {
    showStatus();
    if (listing !== (listing = JSON.stringify(model.get("_status").places))) {
      sources.update();
    }
  });
  model.on("change:_checkpoint", showCheckpoint);
  model.on("change:_picked", showChoice);
  model.on("change:_places", sources.update);
  model.on("change:_painting", preview.draw);
  showCheckpoint();
  showStatus();
  preview.draw();
}

export default { render };
