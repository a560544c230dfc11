function render({ model, el }) {
  const root = mount(el, "hndl-explore");
  const queue = actionQueue(model, root, update);

  const controls = element("div", { className: "hndl-controls" });
  const numberControls = element("div", { className: "hndl-controls" });
  const numberCount = element("summary", { className: "hndl-quiet" });
  const numbers = element("details", { className: "hndl-numbers", open: true }, numberCount, numberControls);
  const outcome = element("div");
  const waiting = element("span", { className: "hndl-quiet hndl-unheard" }, "Waiting for the kernel");
  const reset = element("button", { type: "button" }, "Reset");
  reset.onclick = () => queue.send({ kind: "reset" });
  const buttons = cellButtons(shownCell);
  buttons.append(reset, waiting);
  root.append(controls, numbers, outcome, element("p", {}, buttons));

  /** The cell for what the controls show. There is none while one of them holds text that was refused. */
  function shownCell() {
    if (model.get("_view").reads_variables) {
      queue.send({ kind: "refresh" }); // a variable after --use may have changed since the cell was written
    }
    return queue.inTurn(() => {
      const view = model.get("_view");
      return view.controls.some(({ refused }) => refused) ? null : view.cell;
    });
  }

  function makeRow({ kind, key, label, slider, switch: isSwitch }) {
    const change = (text) => queue.send({ kind, key, text }, { slot: `${kind} ${key}` });
    const { box, show } = isSwitch ? switchBox(label, change) : textBox({ ariaLabel: label }, change);
    const range = slider && element("input", { type: "range", ...slider, ariaLabel: `${label} slider` });
    if (range) {
      range.oninput = () => {
        box.value = range.value;
        change(range.value);
      };
    }
    const start = element("span", { className: "hndl-quiet" });
    const row = element("div", {}, caption(kind, label), range ?? "", box, start);

    function follow(control) {
      start.textContent = control.value === control.start ? "" : `was ${control.start}`;
      box.ariaInvalid = String(control.refused);
      if (queue.busy) {
        return; // the control is ahead of the kernel
      }
      show(control.value);
      if (range) {
        range.value = control.position;
      }
    }
    return { row, kind, follow };
  }

  let rows = new Map();

  function placeRows() {
    controls.replaceChildren();
    numberControls.replaceChildren();
    for (const { row, kind } of rows.values()) {
      const holder = kind === "number" ? numberControls : controls;
      holder.append(row);
    }
    const count = numberControls.childElementCount;
    const noun = count === 1 ? "number" : "numbers";
    numbers.hidden = !count;
    numberCount.textContent = `${count.toLocaleString("en")} ${noun} in the cell`;
  }

  let drawn;
  function update() {
    const view = model.get("_view");
    root.ariaBusy = String(queue.busy);
    const keys = view.controls.map(({ kind, key, slider }) => `${kind} ${key} ${JSON.stringify(slider)}`);
    if (keys.join() !== [...rows.keys()].join()) {
      rows = new Map(view.controls.map((control, index) => [keys[index], makeRow(control)]));
      placeRows();
    }
    view.controls.forEach((control, index) => rows.get(keys[index]).follow(control));
    if (view.html !== drawn) {
      drawn = view.html;
      const scrolled = outcome.querySelector(".hndl-scroll")?.scrollTop ?? 0;
      outcome.innerHTML = view.html; // written and escaped by the kernel
      outcome.querySelector(".hndl-scroll").scrollTop = scrolled;
    }
  }

  queue.watch("_view", update);
  update();
}

/** Like `textBox`, for a value that is True or False. */
function switchBox(label, commit) {
  const box = element("input", { type: "checkbox", ariaLabel: label });
  box.onchange = () => commit(box.checked ? "True" : "False");
  return { box, show: (text) => (box.checked = text === "True") };
}

/** A control's label. That of a number starts with its line, which is set apart. */
function caption(kind, label) {
  if (kind !== "number") {
    return element("span", {}, label);
  }
  const [, line, role] = label.match(/^line (\d+): (.*)$/s);
  const margin = element("span", { className: "hndl-quiet" }, line);
  return element("span", { className: "hndl-role", title: label }, margin, element("span", {}, role));
}

export default { render };
