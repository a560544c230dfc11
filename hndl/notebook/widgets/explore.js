function render({ model, el }) {
  const controls = element("div", { className: "hndl-controls" });
  const outcome = element("div");
  const reset = element("button", { type: "button" }, "Reset");
  const buttons = cellButtons(() => model.get("_view").cell);
  buttons.append(reset);
  const root = mount(el, "hndl-explore");
  root.append(controls, outcome, element("p", {}, buttons));

  // One change is with the kernel at a time. Of those made meanwhile, each control's latest follows.
  const queue = new Map();
  let sentAt = null;
  let rows = new Map();

  function send(message) {
    if (message) {
      queue.set(`${message.kind} ${message.key}`, message);
    }
    if (sentAt === null && queue.size) {
      const [key, next] = queue.entries().next().value;
      queue.delete(key);
      sentAt = model.get("_view").serial;
      model.send(next);
    }
    root.setAttribute("aria-busy", String(sentAt !== null));
  }
  reset.onclick = () => send({ kind: "reset" });

  function makeRow({ kind, key, label, slider, switch: isSwitch }) {
    const change = (text) => send({ kind, key, text });
    const box = element("input", { type: isSwitch ? "checkbox" : "text", ariaLabel: label, spellcheck: false });
    box.oninput = () => box.toggleAttribute("data-typing", true);
    box.onblur = () => box.removeAttribute("data-typing");
    box.onchange = () => {
      box.removeAttribute("data-typing");
      change(isSwitch ? (box.checked ? "True" : "False") : box.value);
    };
    const range = slider && element("input", { type: "range", ...slider, ariaLabel: `${label} slider` });
    if (range) {
      range.oninput = () => change((box.value = range.value));
    }
    const start = element("span", { className: "hndl-quiet" });
    const row = element("div", {}, element("span", {}, label), ...(range ? [range] : []), box, start);
    return { row, box, range, start };
  }

  function update() {
    const view = model.get("_view");
    if (sentAt !== null && view.serial !== sentAt) {
      sentAt = null;
      send();
    }
    const keys = view.controls.map(({ kind, key, slider }) => `${kind} ${key} ${JSON.stringify(slider)}`);
    if (keys.join() !== [...rows.keys()].join()) {
      rows = new Map(view.controls.map((control, index) => [keys[index], makeRow(control)]));
      controls.replaceChildren(...[...rows.values()].map(({ row }) => row));
    }
    view.controls.forEach((control, index) => {
      const { box, range, start } = rows.get(keys[index]);
      start.textContent = control.value === control.start ? "" : `was ${control.start}`;
      if (sentAt === null && !box.hasAttribute("data-typing")) {
        box.value = control.value;
        box.checked = control.value === "True";
        range && (range.value = control.value);
      }
    });
    const scrolled = outcome.querySelector(".hndl-scroll")?.scrollTop ?? 0;
    outcome.innerHTML = view.html; // written and escaped by the kernel
    outcome.querySelector(".hndl-scroll").scrollTop = scrolled;
  }

  model.on("change:_view", update);
  update();
}

export default { render };
