/** Text given here is never read as markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** The widget's outer element. */
function mount(el, className) {
  const root = element("div", { className: `hndl-widget hndl-live ${className}` });
  keepKeys(root);
  el.append(root);
  return root;
}

/**
 * A text box that calls `commit` with its text on Enter, and when it loses the focus after an edit.
 * `show` puts the kernel's value in it, unless that would overwrite what is being typed.
 */
function textBox(properties, commit) {
  const box = element("input", { type: "text", spellcheck: false, ...properties });
  let typing = false;
  function finish() {
    if (typing) {
      typing = false;
      commit(box.value);
    }
  }
  box.oninput = () => (typing = true);
  box.onblur = finish;
  onEnter(box, finish);
  function show(text) {
    if (!typing) {
      box.value = text;
    }
  }
  return { box, show };
}

/**
 * Copy and Insert. `cell()` promises the cell as it is once all earlier actions are done, or null if one was refused.
 * Insert needs the HNDL extension, and is hidden without it.
 */
function cellButtons(cell) {
  function button(label, act) {
    const made = element("button", { type: "button" }, label);
    let restoring;
    made.onclick = async () => {
      clearTimeout(restoring);
      made.style.minWidth = `${made.offsetWidth}px`; // a shorter label would move the next button
      made.textContent = "Waiting…";
      made.textContent = await act(cell(), made);
      restoring = setTimeout(() => (made.textContent = label), 1500);
    };
    return made;
  }
  const copy = button("Copy cell", copyCell);
  const insert = button("Insert below", insertCell);
  insert.className = "hndl-insert";
  return element("span", { className: "hndl-buttons" }, copy, insert);
}

async function copyCell(promised, button) {
  try {
    // Some browsers allow a write only during the click, but all accept one whose text comes later.
    const blob = promised.then((text) => (text ? new Blob([text], { type: "text/plain" }) : Promise.reject()));
    blob.catch(() => undefined);
    await navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]);
    return "Copied";
  } catch {
    const text = await promised;
    if (!text) {
      return "Not copied";
    }
    // Pages that are not served securely have no clipboard.
    const area = element("textarea", { value: text });
    button.after(area);
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    button.focus();
    return copied ? "Copied" : "Select the text to copy it";
  }
}

async function insertCell(promised, button) {
  const text = await promised;
  const event = new CustomEvent("hndl:insert-cell", { detail: text, bubbles: true, cancelable: true });
  const inserted = text && !button.dispatchEvent(event); // the notebook cancels the event once it has the cell
  return inserted ? "Inserted" : "Not inserted";
}
