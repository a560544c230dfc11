function heading(text) {
  return element("span", { className: "hndl-heading" }, text);
}

/** A button that shows whether it is chosen. `why` says why it cannot be. */
function chip(name, detail, pressed, act, why = "") {
  const parts = [element("b", {}, name), " ", quiet(detail)];
  return button(parts, act, {
    className: "hndl-chip",
    ariaPressed: String(pressed),
    disabled: Boolean(why),
    title: why,
  });
}

/** Redraw a row of chips. The one at the place of the one that had the focus gets it. */
function refill(row, children) {
  const focused = [...row.children].indexOf(document.activeElement);
  row.replaceChildren(...children);
  row.children[focused]?.focus();
}

/** The rows that say which module it is and what it reads: all that `pretrained` takes but what it returns. */
function settingsPane(model, send, redraw) {
  const box = (kind, properties) => textBox(properties, (text) => send(kind, text));
  const sizes = box("sizes", { ariaLabel: "Input size", className: "hndl-sizes", placeholder: "3, 32, 32" });
  const channels = box("in_channels", {
    ariaLabel: "Input channels",
    className: "hndl-number",
    title: "Adapts the first convolution to this many channels",
  });
  const lora = box("lora", {
    ariaLabel: "LoRA rank",
    className: "hndl-number",
    placeholder: "rank",
    title: "Adds trainable adapters of this rank. The rest stays frozen.",
  });
  const option = textBox({ ariaLabel: "Option", className: "hndl-option", placeholder: "name=value" }, (text) => {
    if (text.trim()) {
      send("set option", text);
    }
  });
  const known = element("datalist", { id: `hndl-options-${Math.random().toString(36).slice(2)}` });
  option.box.setAttribute("list", known.id);

  const group = (...children) => element("span", { className: "hndl-group" }, ...children);
  const alternatives = element("div", { className: "hndl-bar" });
  const ports = group();
  const setOptions = group();
  const channelGroup = group(heading("Channels"), channels.box);
  const loraGroup = group(heading("LoRA"), lora.box);
  const optionGroup = group(heading("Options"), setOptions, option.box, known);
  const shape = element("label", { className: "hndl-shape" }, "[B, ", sizes.box, "]");
  const inputs = element("div", { className: "hndl-bar" }, heading("Input"), shape, ports);
  inputs.append(channelGroup, loraGroup, optionGroup);

  /** Chips for the values of one argument, of which one is in use. */
  function oneOf(title, kind, choices, chosen) {
    const choiceChip = ([value, detail]) => chip(value || "top", detail, value === chosen, () => send(kind, value));
    return choices.length ? [heading(title), ...choices.map(choiceChip)] : [];
  }

  function load(view) {
    const bare = (names) => names.map((name) => [name, ""]);
    const providers = view.provider && !view.is_held ? model.get("_places").providers : [];
    refill(alternatives, [
      ...oneOf("Folder", "subfolder", bare(view.subfolders), view.subfolder),
      ...oneOf("Provider", "provider", bare(providers), view.provider),
      ...oneOf("Weights", "key", bare(view.keys), view.key),
      ...oneOf("Tower", "component", view.towers, view.component),
    ]);
    alternatives.hidden = !alternatives.children.length;

    const portChip = ([name, shape, isOn]) => chip(name, shape, isOn, () => send(name, !isOn));
    refill(ports, view.ports.map(portChip));
    const optionChip = ([name, value]) => {
      const made = chip(name, `${value} ×`, true, () => send("unset option", name));
      made.title = "Remove this option";
      return made;
    };
    refill(setOptions, view.options.map(optionChip));
    known.replaceChildren(...view.known_options.map(([name, value]) => new Option(`now ${value}`, `${name}=`)));
    channelGroup.hidden = !view.channels;
    loraGroup.hidden = !view.takes_lora;
    optionGroup.hidden = !view.known_options.length && !view.options.length;
  }

  /** Show the values in use. One that was refused stays for as long as it can be corrected. */
  function settle(view, picked, wasRefused) {
    const texts = [
      [sizes, view.sizes],
      [channels, view.channels],
      [lora, picked.lora],
      [option, ""],
    ];
    for (const [{ box, show }, text] of texts) {
      if (!wasRefused || document.activeElement !== box) {
        show(text ?? "");
      }
    }
  }

  for (const { box } of [sizes, channels, lora, option]) {
    box.addEventListener("blur", redraw); // the value in use replaces one that was refused
  }
  return { root: element("div", {}, alternatives, inputs), load, settle };
}

/** The rows that say what the call returns. */
function resultsPane(send) {
  const results = element("div", { className: "hndl-bar hndl-results" });
  const maps = element("div", { className: "hndl-bar hndl-blocks" });

  function showResults(view, picked) {
    const kind = view.provider ? "readout" : "output";
    const takesSeveral = !view.provider && view.results.length > 1;
    function resultChip([name, shape, why]) {
      const isChosen = name === picked.result || picked.outputs.includes(name);
      const act = ({ shiftKey }) =>
        shiftKey && takesSeveral ? send("toggle output", [name, !isChosen]) : send(kind, name);
      return chip(name || "forward", shape, isChosen, act, why);
    }
    const children = [heading("Returns"), ...view.results.map(resultChip)];
    if (picked.layers.length === 1) {
      const [[name, shape]] = picked.shapes;
      children.push(chip(name, shape, true, null));
    } else if (picked.layers.length > 1) {
      children.push(chip(`${picked.layers.length} layers`, "", true, null));
    }
    if (takesSeveral) {
      children.push(element("small", { className: "hndl-quiet" }, "Shift-click for several"));
    }
    refill(results, children);
  }

  function showMaps(view, picked) {
    function blockChip(_, index) {
      const isChosen = picked.maps.includes(index);
      const made = chip(String(index), "", isChosen, () => send("toggle map", [index, !isChosen]));
      made.ariaLabel = `Attention map of block ${index}`;
      return made;
    }
    const shapes = picked.maps.length ? [...new Set(picked.shapes.map(([, shape]) => shape))] : [];
    const chosen = element("span", { className: "hndl-shape hndl-quiet" }, shapes.join(", "));
    refill(maps, [heading("Attention"), ...Array.from({ length: view.blocks }, blockChip), chosen]);
    maps.hidden = !view.blocks;
  }

  function show(view, picked) {
    showResults(view, picked);
    showMaps(view, picked);
  }
  return { root: element("div", {}, results, maps), show };
}
