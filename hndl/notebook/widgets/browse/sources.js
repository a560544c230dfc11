const WEIGHTS_FILE = /\.(pth?|bin|ckpt|safetensors)$/;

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

/** Shows one lane of the kernel's work: its progress, or how it failed. */
function statusLine(cancel) {
  const bar = element("progress", { max: 1 });
  const label = element("span");
  const working = element("div", { className: "hndl-working", role: "status" }, bar, label);
  const failure = element("pre", { className: "hndl-error", role: "alert" });
  const stop = working.appendChild(button("Cancel", cancel));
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
  const provider = element("select", {
    ariaLabel: "Provider for a state dict",
  });
  const providing = element("label", { className: "hndl-quiet" }, "Load a state dict into ", provider);
  const list = element("div", { className: "hndl-places" });
  const status = statusLine(() => queue.sendAtOnce({ kind: "cancel", value: "places" }));
  const drawer = element("div", { className: "hndl-drawer" }, status.root, list, providing);
  const buttons = Object.entries(tabs).map(([name, label]) => button(label, () => show(tab === name ? null : name)));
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
    if (tab === "cached" || tab === "files" || (tab === "search" && words)) {
      queue.sendAtOnce({ kind: tab, value: tab === "files" ? folder : words });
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
    status.update({
      ...state,
      error: state.error?.replace(/^E_\w+: /, "").replace(/\n\s*help: /, "; "),
    });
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
    if (!entries.length && !state.work && !state.error) {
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
  bar.append(element("span", { className: "hndl-tabs" }, ...buttons));
  return {
    root: element("div", {}, bar, drawer),
    update,
    follow,
    commit,
    restore,
  };
}
