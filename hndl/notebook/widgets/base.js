/** Text given here is never read as markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** The widget's outer element. Keys typed in it are its own, not the notebook's shortcuts. */
function mount(el, className) {
  const root = element("div", { className: `hndl-widget hndl-live ${className}` });
  root.addEventListener("keydown", (event) => {
    if (!event.ctrlKey && !event.metaKey && !(event.shiftKey && event.key === "Enter")) {
      event.stopPropagation();
    }
  });
  el.append(root);
  return root;
}

/** Copy and Insert, for the cell that `text()` gives. Insert needs the HNDL extension, and is hidden without it. */
function cellButtons(text) {
  const button = (label, act) => {
    const made = element("button", { type: "button" }, label);
    made.onclick = async () => {
      made.textContent = await act(made);
      setTimeout(() => (made.textContent = label), 1500);
    };
    return made;
  };
  const copy = button("Copy cell", async (made) => {
    try {
      await navigator.clipboard.writeText(text());
      return "Copied";
    } catch {
      // Pages that are not served securely have no clipboard.
      const area = element("textarea", { value: text() });
      made.after(area);
      area.select();
      const copied = document.execCommand("copy");
      area.remove();
      made.focus();
      return copied ? "Copied" : "Select the text to copy it";
    }
  });
  const insert = button("Insert below", (made) => {
    const event = new CustomEvent("hndl:insert-cell", { detail: text(), bubbles: true, cancelable: true });
    return made.dispatchEvent(event) ? "Not inserted" : "Inserted";
  });
  insert.className = "hndl-insert";
  return element("span", { className: "hndl-buttons" }, copy, insert);
}
