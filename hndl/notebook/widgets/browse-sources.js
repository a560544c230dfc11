function button(label, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, ...[label].flat());
}

function quiet(text) {
  return element("span", { className: "hndl-quiet" }, text);
}

/** Shows one lane of the kernel's work: its progress, or how it failed. */
function statusLine(cancel) {
  const bar = element("progress", { max: 1 });
  const label = element("span");
  const working = element("div", { className: "hndl-working", role: "status" }, bar, label);
  const failure = element("pre", { className: "hndl-error", role: "alert" });
  const stop = working.appendChild(button("Cancel", cancel));
  function update({ work, part, error, unheard } = {}) {
    stop.hidden = !cancel || Boolean(unheard);
    working.hidden = !work;
    label.textContent = work ?? "";
    part === undefined ? bar.removeAttribute("value") : (bar.value = part);
    failure.hidden = !error;
    failure.textContent = error ?? "";
  }
  return { root: element("div", {}, working, failure), update };
}

/** A box for a source's name, over lists of sources. What is typed filters the list, or is searched for. */
function sourcePicker(model, send) {
  const tabs = { starters: "Suggested", cached: "Cached", search: "Hub search", files: "Files" };
  const box = element("input", {
    ariaLabel: "Source",
    placeholder: "hf://owner/repo@revision, a path, or words to search the Hub for",
    spellcheck: false,
  });
  const provider = element("select", { ariaLabel: "Provider for a state dict" });
  const providing = element("label", { className: "hndl-quiet" }, "Load a state dict into ", provider);
  const list = element("div", { className: "hndl-places" });
  const status = statusLine();
  const drawer = element("div", { className: "hndl-drawer" }, status.root, list, providing);
  const buttons = Object.entries(tabs).map(([name, label]) => button(label, () => show(tab === name ? null : name)));
  let tab = model.get("_checkpoint").source ? null : "starters";
  let folder = ".";
  let typed = false;

  function open(source) {
    box.value = source;
    send("source", source, { provider: /\.(pth?|bin|ckpt|safetensors)$/.test(source) ? provider.value : "" });
    typed = false;
    show(null);
  }

  function show(name) {
    tab = name;
    const words = typed ? box.value.trim() : "";
    if (tab === "cached" || tab === "files" || (tab === "search" && words)) {
      send(tab, tab === "files" ? folder : words);
    }
    update();
  }

  function submit() {
    const text = box.value.trim();
    if (/[/\\]|\.(pth?|bin|ckpt|safetensors)$/.test(text)) {
      open(text);
    } else if (text) {
      send("guess", text);
      tab = "search";
      update();
    }
  }
  box.onkeydown = (event) => event.key === "Enter" && submit();
  box.oninput = () => {
    typed = true;
    update();
  };

  function entry({ source, folder: inner, label, note }) {
    const act = source ? () => open(source) : () => ((folder = inner), show("files"));
    return button([element("span", { className: source ? "hndl-name" : "" }, label), quiet(note)], act, {
      title: source ?? inner,
    });
  }

  function update() {
    const places = model.get("_places");
    const state = tab === "starters" ? {} : (model.get("_status").places ?? {});
    buttons.forEach((made, index) => (made.ariaPressed = String(Object.keys(tabs)[index] === tab)));
    drawer.hidden = !tab;
    status.update({ ...state, error: state.error?.replace(/^E_\w+: /, "").replace(/\n\s*help: /, "; ") });
    providing.hidden = tab !== "files" || !places.providers.length;
    if (!provider.length) {
      provider.append(
        new Option("the provider that it fits", ""),
        ...places.providers.map((name) => new Option(name, name)),
      );
    }
    const words = typed && tab !== "search" ? box.value.toLowerCase().replace("hf://", "").split(/\s+/) : [];
    const known = tab === "starters" ? places.starters : places[tab]?.entries;
    const entries = (known ?? []).filter(({ label, note, group }) =>
      words.every((word) => `${label} ${note} ${group ?? ""}`.toLowerCase().includes(word)),
    );
    const children = tab === "files" && known ? [element("b", {}, `In ${places.files.asked}`)] : [];
    entries.forEach((one, index) => {
      if (one.group && one.group !== entries[index - 1]?.group) {
        children.push(element("b", {}, one.group));
      }
      children.push(entry(one));
    });
    if (!entries.length && !state.work && !state.error && (known || tab === "search")) {
      const nothing = tab === "search" ? "The Hub has no such checkpoint with safetensors weights." : "Nothing here.";
      const advice = tab === "search" && !known ? "Type a few words above, and press Enter." : nothing;
      children.push(quiet(known?.length ? "Nothing matches. Press Enter to open it or to search the Hub." : advice));
    }
    list.replaceChildren(...children);
  }

  function follow() {
    box.value = model.get("_checkpoint").source ?? "";
    typed = false;
    tab = box.value ? null : "starters";
    update();
  }

  const bar = element("div", { className: "hndl-bar" }, box, button("Open", submit));
  bar.append(element("span", { className: "hndl-tabs" }, ...buttons));
  return { root: element("div", {}, bar, drawer), update, follow };
}
