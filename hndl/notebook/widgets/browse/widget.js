function render({ model, el }) {
  const root = mount(el, "hndl-browse");
  const queue = actionQueue(model, root, showProgress);
  const sources = sourcePicker(model, queue);

  /** An action on the checkpoint. It follows the earlier ones, and the source that the box names. */
  function send(kind, value, more = {}, buffers = []) {
    sources.commit();
    queue.send({ kind, value, ...more }, { buffers });
  }

  function shownCell() {
    sources.commit();
    return queue.inTurn(() => model.get("_picked").cell);
  }

  const status = statusLine(() => queue.interrupt({ kind: "cancel", value: "choice" }));
  const tree = layerTree(send);
  const preview = previewPane(model, queue, send);
  const facts = element("div", { className: "hndl-facts" });
  const settings = settingsPane(model, send, queue.redraw);
  const results = resultsPane(send);
  const doubts = element("p", { className: "hndl-warning" });
  const note = element("p", { className: "hndl-warning" });
  const stages = button("Pick the stages", () => send("stages"));
  const clear = button("Clear", () => send("layers", []));
  const tools = element("div", { className: "hndl-bar" }, ...tree.tools, element("hr"), stages, clear);
  const layers = element("div", {}, results.root, tools, tree.root);
  const checkpoint = element("div", { className: "hndl-checkpoint" }, facts, settings.root, note, layers);
  const cell = element("pre", { className: "hndl-cell" });
  const actions = element("div", { className: "hndl-bar" }, cellButtons(shownCell), element("hr"), preview.controls);
  root.append(sources.root, status.root, checkpoint, cell, doubts, actions, preview.root);

  function fact([title, value]) {
    return element("div", { title: value }, quiet(title), element("b", {}, value));
  }

  /** Why not every layer can be picked, if that is so. */
  function limitOf({ sizes, cut }) {
    if (!sizes) {
      return "This module does not say what input it takes. Give its sizes above.";
    }
    return cut ? `Only the layers before this point can be picked: ${cut}` : "";
  }

  let identity;
  function showCheckpoint() {
    const view = model.get("_checkpoint");
    const latest = JSON.stringify([view.source, view.subfolder, view.provider, view.key, view.component]);
    const isAnother = latest !== identity;
    identity = latest;
    if (isAnother) {
      sources.follow();
    }
    checkpoint.hidden = !view.source;
    preview.follow();
    if (view.source) {
      facts.replaceChildren(...view.facts.map(fact));
      settings.load(view);
      layers.hidden = !view.sizes;
      note.textContent = limitOf(view);
      note.hidden = !note.textContent;
      stages.title = view.stages.join(", ") || "It has no row of numbered blocks";
      tree.load(view.rows, isAnother);
    }
    showChoice();
    showProgress();
  }

  function showChoice() {
    const view = model.get("_checkpoint");
    const picked = model.get("_picked");
    const waiting = view.source ? "once the input is known" : "once you choose a source";
    cell.replaceChildren(picked.cell || quiet(`The %%hndl cell appears here ${waiting}.`));
    actions.hidden = !picked.cell;
    doubts.textContent = picked.doubts?.join("\n") ?? "";
    doubts.hidden = !doubts.textContent;
    if (!view.source || !picked.layers) {
      return;
    }
    results.show(view, picked);
  }

  /** While actions are under way, the controls are ahead of the kernel. Afterwards they show its choice. */
  function showProgress() {
    const view = model.get("_checkpoint");
    const picked = model.get("_picked");
    const lanes = model.get("_status");
    const { work, error } = lanes.choice ?? {};
    const busy = queue.busy || Boolean(work);
    // A kernel that runs a cell may not answer until the cell ends.
    status.update(queue.busy && !work ? { work: "Waiting for the kernel", unheard: true } : lanes.choice);
    preview.status.update(lanes.preview);
    root.ariaBusy = String(busy);
    stages.disabled = !busy && !view.stages?.length;
    clear.disabled = !busy && !picked.layers?.length;
    if (busy) {
      return;
    }
    if (picked.layers) {
      tree.pick(picked.layers, picked.clashes);
    }
    settings.settle(view, picked, Boolean(error));
    if (!error) {
      sources.restore();
    }
  }

  let listing;
  queue.watch("_status", () => {
    showProgress();
    const latestListing = JSON.stringify(model.get("_status").places);
    if (latestListing !== listing) {
      listing = latestListing;
      sources.update();
    }
  });
  queue.watch("_checkpoint", showCheckpoint);
  queue.watch("_picked", () => {
    showChoice();
    showProgress();
  });
  queue.watch("_places", sources.update);
  queue.watch("_painting", preview.draw);
  showCheckpoint();
  preview.draw();
}

export default { render };
