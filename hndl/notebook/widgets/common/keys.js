/** Running a cell, saving and the like stay the notebook's. Keys that edit text would edit the cell's source there. */
function isForNotebook({ key, ctrlKey, metaKey, shiftKey }) {
  if (ctrlKey || metaKey) {
    return !/^([avxyz]|Backspace|Delete|Home|End|Arrow\w+)$/i.test(key);
  }
  return shiftKey && key === "Enter";
}

/** Makes the keys typed in a widget its own, and not the notebook's shortcuts. */
function keepKeys(root) {
  // Some hosts match shortcuts before a key reaches its target. This attribute stops that, so it is set earlier still.
  function markInside(event) {
    if (root.contains(event.target)) {
      event.target.toggleAttribute("data-lm-suppress-shortcuts", !isForNotebook(event));
    }
  }
  root.addEventListener("focusin", () => window.addEventListener("keydown", markInside, true));
  root.addEventListener("focusout", () => window.removeEventListener("keydown", markInside, true));
  root.addEventListener("keydown", (event) => {
    if (!isForNotebook(event)) {
      event.stopPropagation();
    }
  });
  keepUndo(root);
}

/** Gives the focused box its own undo. The browser has one history for the page, which runs on into the cell's source. */
function keepUndo(root) {
  let past = [];
  let future = [];
  root.addEventListener("focusin", () => {
    past = [];
    future = [];
  });
  root.addEventListener("beforeinput", ({ target }) => {
    past.push(target.value);
    future = [];
  });
  root.addEventListener("keydown", (event) => {
    const { target: box, ctrlKey, metaKey, shiftKey } = event;
    const key = (event.key ?? "").toLowerCase();
    if (!(ctrlKey || metaKey) || !["z", "y"].includes(key)) {
      return;
    }
    event.preventDefault();
    const isRedo = key === "y" || shiftKey;
    const from = isRedo ? future : past;
    const to = isRedo ? past : future;
    if (from.length) {
      to.push(box.value);
      box.value = from.pop();
      box.dispatchEvent(new Event("input", { bubbles: true }));
    }
  });
}

/** A listener and not `onkeydown`, whose handler would cancel every other key by returning false. */
function onEnter(box, act) {
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.isComposing) {
      act();
    }
  });
}
