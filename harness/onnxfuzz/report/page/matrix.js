// Filter the conformance matrix, move through it with the keyboard, and go from a cell to its defects.

function setUpMatrix(section) {
  const form = section.querySelector("form");
  const table = section.querySelector(".matrix table");
  const columns = [...table.querySelectorAll("thead .type")].map((each) => each.textContent);
  const operators = [...table.tBodies];
  const cellsOf = (row) => [...row.querySelectorAll(".cell")];
  const placeOf = (cell) => ({
    name: cell.closest("tbody").dataset.name,
    opset: cell.parentElement.dataset.opset,
    type: columns[cellsOf(cell.parentElement).indexOf(cell)],
  });
  const shownRows = () => [...table.querySelectorAll("tbody:not([hidden]) tr")];

  // One cell at a time is in the order of the Tab key, or else the table would take thousands of presses to pass.
  let current = null;
  function makeCurrent(cell) {
    current?.removeAttribute("tabindex");
    current = cell;
    cell?.setAttribute("tabindex", 0);
  }
  for (const link of table.querySelectorAll("a")) link.tabIndex = -1;

  views.push(() => {
    const words = wordsIn(form.elements.operator);
    for (const rows of operators) {
      const name = rows.dataset.name.toLowerCase();
      rows.hidden =
        (form.elements.failing.checked && !("failing" in rows.dataset)) || !words.every((word) => name.includes(word));
    }
    form.elements.shown.value = `${operators.filter((rows) => !rows.hidden).length} of ${operators.length} operators`;
    if (!current || current.closest("[hidden]")) makeCurrent(table.querySelector("tbody:not([hidden]) .cell"));
  });

  function describe({ target }) {
    const cell = target.closest(".cell");
    if (!cell) return;
    const { name, opset, type } = placeOf(cell);
    const state = cell.title || (cell.matches(".untried") ? "not tried" : "not allowed by the schema");
    document.getElementById("cell").textContent = `${name}, opset ${opset}, ${type}: ${state}`;
  }
  table.addEventListener("pointerover", describe);
  table.addEventListener("focusin", describe);

  table.addEventListener("keydown", (event) => {
    const cell = event.target.closest(".cell");
    if (cell && event.key === "Enter") cell.querySelector("a")?.click();
    const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
    if (!cell || !step || event.altKey || event.metaKey) return;
    event.preventDefault();
    const rows = shownRows();
    const row = rows[rows.indexOf(cell.parentElement) + step[0]];
    const next = row && cellsOf(row)[cellsOf(cell.parentElement).indexOf(cell) + step[1]];
    if (next) {
      makeCurrent(next);
      next.focus();
    }
  });

  table.addEventListener("click", (event) => {
    const [cell, link] = [event.target.closest(".cell"), event.target.closest("a")];
    if (cell) {
      makeCurrent(cell);
      cell.focus();
    }
    if (!link || !defectsForm) return;
    event.preventDefault();
    const { name } = link.closest("tbody").dataset;
    const row = name.startsWith("graphs") ? "is:graph" : `op:${name}`;
    const { opset, type } = cell ? placeOf(cell) : {};
    // Shrinking may have moved a cell's failures to another cell, or a graph's to one operator.
    const filters = cell ? [`${row} opset:${opset} type:${type.replace(" ", "-")}`, row] : [row];
    goToDefects(filters, document.getElementById(decodeURIComponent(link.hash.slice(1))));
  });
}

if (document.getElementById("conformance")) setUpMatrix(document.getElementById("conformance"));
