function render({ model, el }) {
  const table = element("div", { innerHTML: model.get("_table") }); // written and escaped by the kernel
  const closeup = element("div");
  mount(el, "hndl-probe").append(table, closeup);

  const rows = [...table.querySelectorAll("tbody tr")];
  const select = (row) => model.send({ selected: row.ariaSelected === "true" ? null : row.dataset.id });
  rows.forEach((row, index) => {
    row.onclick = () => select(row);
    row.onkeydown = (event) => {
      const next = { ArrowUp: rows[index - 1], ArrowDown: rows[index + 1], Enter: row, " ": row }[event.key];
      if (next) {
        event.preventDefault();
        next.focus();
        select(next);
      }
    };
  });

  function update() {
    const { id, html } = model.get("_closeup");
    const chosen = rows.find((row) => row.dataset.id === id);
    for (const row of rows) {
      row.ariaSelected = String(row === chosen);
      row.tabIndex = row === (chosen ?? rows[0]) ? 0 : -1;
    }
    closeup.innerHTML = html ?? "";
  }
  model.on("change:_closeup", update);
  update();
}

export default { render };
