const WEIGHTS_FILE = /\.(pth?|pth\.tar|bin|ckpt|safetensors)$/;

/** Whether the text can only be a source, and not words to search for. */
function isPath(text) {
  return /[/\\]/.test(text) || WEIGHTS_FILE.test(text);
}

function button(label, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, ...[label].flat());
}

function quiet(text) {
  return element("span", { className: "hndl-quiet" }, text);
}

/** An error without its code, and with its remedy on the same line. */
function onOneLine(error) {
  return error?.replace(/^E_\w+: /, "").replace(/\n\s*help: /, "; ");
}

/** Shows one lane of the kernel's work: its progress, or how it failed. */
function statusLine(cancel) {
  const bar = element("progress", { max: 1 });
  const label = element("span");
  const working = element("div", { className: "hndl-working", role: "status" }, bar, label);
  const failure = element("pre", { className: "hndl-error", role: "alert" });
  const stop = button("Cancel", cancel);
  working.append(stop);

  function update({ work, part, error, unheard } = {}) {
    stop.hidden = Boolean(unheard);
    working.hidden = !work;
    label.textContent = work ?? "";
    if (part === undefined) {
      bar.removeAttribute("value"); // a bar with no value shows work of unknown length
    } else {
      bar.value = part;
    }
    failure.hidden = !error;
    failure.textContent = error ?? "";
  }
  return { root: element("div", {}, working, failure), update };
}

/** A box for a source's name, over lists of sources. What is typed filters the list, or is searched for. */
function sourcePicker(model, queue) {
  const tabs = {
    starters: "Suggested",
    cached: "Cached",
    search: "Hub search",
    files: "Files",
  };
  const box = element("input", {
    ariaLabel: "Source",
    placeholder: "hf://owner/repo@revision, a path, or words to search the Hub for",
    spellcheck: false,
  });
  const provider = element("select", { ariaLabel: "Provider for a state dict" });
  const providing = element("label", { className: "hndl-quiet" }, "Load a state dict into ", provider);
  const list = element("div", { className: "hndl-places" });
  const status = statusLine(() => queue.sendAtOnce({ kind: "cancel", value: "places" }));
  const drawer = element("div", { className: "hndl-drawer" }, status.root, list, providing);
  const tabButtons = new Map();
  for (const [name, label] of Object.entries(tabs)) {
    const toggle = () => show(tab === name ? null : name);
    tabButtons.set(name, button(label, toggle));
  }
  let tab = model.get("_checkpoint").source ? null : "starters";
  let folder = ".";
  let typed = false; // the box holds words that filter the list, or that were searched for
  let unsent = false; // and they have not been entered

  function open(source) {
    box.value = source;
    queue.interrupt({
      kind: "source",
      value: source,
      provider: WEIGHTS_FILE.test(source) ? provider.value : "",
    });
    typed = false;
    unsent = false;
    show(null);
  }

  function show(name) {
    tab = name;
    const words = typed ? box.value.trim() : "";
    if (tab === "files") {
      queue.sendAtOnce({ kind: tab, value: folder });
    } else if (tab === "cached" || (tab === "search" && words)) {
      queue.sendAtOnce({ kind: tab, value: words });
    }
    update();
  }

  function submit() {
    const text = box.value.trim();
    unsent = false;
    if (isPath(text)) {
      open(text);
    } else if (text) {
      queue.sendAtOnce({ kind: "guess", value: text });
      tab = "search";
      update();
    }
  }

  /** Before an action on the checkpoint, open the source that was typed without Enter. A list's filter is left alone. */
  function commit() {
    const text = box.value.trim();
    if (unsent && text !== model.get("_checkpoint").source && (isPath(text) || !tab)) {
      submit();
    }
  }

  /** Name the source that is open again, after one that failed or was cancelled. */
  function restore() {
    const { source } = model.get("_checkpoint");
    if (source && !typed && box.value !== source) {
      box.value = source;
    }
  }

  onEnter(box, submit);
  box.oninput = () => {
    typed = true;
    unsent = true;
    update();
  };

  function enterFolder(path) {
    folder = path;
    show("files");
  }

  /** One line of the list: a source to open, or a folder to look into. */
  function entry({ source, folder: inner, label, note }) {
    const act = source ? () => open(source) : () => enterFolder(inner);
    const name = element("span", { className: source ? "hndl-name" : "" }, label);
    return button([name, quiet(note)], act, { title: source ?? inner });
  }

  function update() {
    const places = model.get("_places");
    const state = tab === "starters" ? {} : (model.get("_status").places ?? {});
    for (const [name, tabButton] of tabButtons) {
      tabButton.ariaPressed = String(name === tab);
    }
    drawer.hidden = !tab;
    status.update({ ...state, error: onOneLine(state.error) });
    offerProviders(places.providers);
    drawList(places, Boolean(state.work || state.error));
  }

  function offerProviders(names) {
    providing.hidden = tab !== "files" || !names.length;
    if (!provider.length) {
      const options = names.map((name) => new Option(name, name));
      provider.append(new Option("the provider that it fits", ""), ...options);
    }
  }

  /** The entries that have every typed word. The Hub's results are for those words already. */
  function matching(entries) {
    if (!typed || tab === "search") {
      return entries;
    }
    const words = box.value.toLowerCase().replace("hf://", "").split(/\s+/);
    return entries.filter(({ label, note, group }) => {
      const text = `${label} ${note} ${group ?? ""}`.toLowerCase();
      return words.every((word) => text.includes(word));
    });
  }

  /** `hasStatus` is whether progress or an error is shown, which then explains an empty list. */
  function drawList(places, hasStatus) {
    const known = tab === "starters" ? places.starters : places[tab]?.entries;
    const entries = matching(known ?? []);
    const children = [];
    if (tab === "files" && known) {
      children.push(element("b", {}, `In ${places.files.asked}`));
    }
    let group;
    for (const one of entries) {
      if (one.group && one.group !== group) {
        children.push(element("b", {}, one.group));
      }
      group = one.group;
      children.push(entry(one));
    }
    if (!entries.length && !hasStatus) {
      children.push(quiet(whyEmpty(known)));
    }
    list.replaceChildren(...children);
  }

  /** `known` is the list before it is filtered. There is none until it has been asked for, or after Cancel. */
  function whyEmpty(known) {
    if (known?.length) {
      return "Nothing matches. Press Enter to open it or to search the Hub.";
    }
    if (tab === "search") {
      return known
        ? "The Hub has no such checkpoint with safetensors weights."
        : "Type a few words above, and press Enter.";
    }
    return known ? "Nothing here." : "";
  }

  function follow() {
    if (unsent && document.activeElement === box) {
      return; // the next source is being typed
    }
    box.value = model.get("_checkpoint").source ?? "";
    typed = false;
    unsent = false;
    tab = box.value ? null : "starters";
    update();
  }

  const bar = element("div", { className: "hndl-bar" }, box, button("Open", submit));
  bar.append(element("span", { className: "hndl-tabs" }, ...tabButtons.values()));
  return {
    root: element("div", {}, bar, drawer),
    update,
    follow,
    commit,
    restore,
  };
}
