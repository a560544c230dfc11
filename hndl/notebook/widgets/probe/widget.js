function render({ model, el }) {
  const table = element("div", { innerHTML: model.get("_table") }); // written and escaped by the kernel
  const closeup = element("div");
  mount(el, "hndl-probe").append(table, closeup);

  const scroller = table.querySelector(".hndl-scroll");
  const rows = [...table.querySelectorAll("tbody tr")];

  /** Selecting the selected row closes its close-up. */
  function select(row) {
    const isSelected = row.ariaSelected === "true";
    model.send({ selected: isSelected ? null : row.dataset.id });
  }

  rows.forEach((row, index) => {
    row.onclick = () => select(row);
    row.onkeydown = (event) => {
      const next = {
        ArrowUp: rows[index - 1],
        ArrowDown: rows[index + 1],
        Enter: row,
        " ": row,
      }[event.key];
      if (next) {
        event.preventDefault();
        next.focus();
        select(next);
      }
    };
  });

  for (const finding of table.querySelectorAll(".hndl-finding[data-at]")) {
    const show = () => {
      reveal(rows.find((row) => row.dataset.id === finding.dataset.at));
      model.send({ selected: finding.dataset.at });
    };
    finding.tabIndex = 0;
    finding.role = "button";
    finding.onclick = show;
    finding.onkeydown = (event) => {
      if (event.key === "Enter" || event.key === " ") {
        event.preventDefault();
        show();
      }
    };
  }

  /** Bring a row to the middle of the table if it is out of view. `scrollIntoView` would move the notebook too. */
  function reveal(row) {
    if (!row) {
      return;
    }
    const view = scroller.getBoundingClientRect();
    const { top, bottom, height } = row.getBoundingClientRect();
    const header = scroller.querySelector("thead").offsetHeight;
    if (top < view.top + header || bottom > view.top + scroller.clientHeight) {
      scroller.scrollTop += top - view.top - (scroller.clientHeight - height) / 2;
    }
  }

  const selectedRow = () => rows.find((row) => row.dataset.id === model.get("_closeup").id);

  function update() {
    const chosen = selectedRow();
    for (const row of rows) {
      row.ariaSelected = String(row === chosen);
      row.tabIndex = row === (chosen ?? rows[0]) ? 0 : -1;
    }
    closeup.innerHTML = model.get("_closeup").html ?? "";
    reveal(chosen);
  }
  model.on("change:_closeup", update);
  update();

  // The table has no size until it is on the page, and it loses its scroll position whenever it leaves the page.
  let wasShown = false;
  const observer = new ResizeObserver(() => {
    const isShown = scroller.clientHeight > 0;
    if (isShown && !wasShown) {
      reveal(selectedRow());
    }
    wasShown = isShown;
  });
  observer.observe(scroller);
  return () => observer.disconnect();
}

export default { render };
