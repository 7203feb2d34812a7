"use strict";
// The page is whole without this script, which only hides parts of it.

const PAGE = 40;

function wordsOf(form) {
  return form.elements.words.value.toLowerCase().split(/\s+/).filter(Boolean);
}

function activate(form, apply) {
  form.hidden = false;
  form.addEventListener("input", apply);
  form.addEventListener("submit", (event) => event.preventDefault());
  apply();
}

function setUpFindings(section) {
  const form = section.querySelector("form");
  if (!form) return;
  const more = section.querySelector(".more");
  const entries = [...section.querySelectorAll(".entry")].map((element) => ({ element, ...element.dataset }));
  const textOf = (entry) => (entry.text ??= entry.element.textContent.toLowerCase());
  const matches = (entry, word) =>
    word.startsWith("op:") ? entry.operators.split(" ").includes(word.slice(3)) : textOf(entry).includes(word);
  let limit = PAGE;

  function apply() {
    const words = wordsOf(form);
    const verdicts = new FormData(form).getAll("verdict");
    const status = form.elements.status.value;
    const distinct = form.elements.distinct.checked;
    const causes = new Set();
    let passing = 0;
    for (const entry of entries) {
      const passes =
        (!verdicts.length || verdicts.includes(entry.verdict)) &&
        (!status || status === entry.status) &&
        !(distinct && causes.has(entry.cause)) &&
        words.every((word) => matches(entry, word));
      if (passes) causes.add(entry.cause);
      entry.element.hidden = !passes || ++passing > limit;
    }
    form.elements.shown.value = `${passing.toLocaleString("en")} of ${entries.length.toLocaleString("en")}`;
    section.querySelector(".empty").hidden = passing > 0;
    more.hidden = passing <= limit;
    more.textContent = `Show ${(passing - limit).toLocaleString("en")} more`;
  }

  function revealTarget() {
    const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
    if (!target?.matches(".entry")) return;
    target.hidden = false;
    target.open = true;
    target.scrollIntoView();
  }

  form.addEventListener("input", () => (limit = PAGE));
  more.addEventListener("click", () => {
    limit = Infinity;
    apply();
  });
  section.addEventListener("click", async ({ target }) => {
    if (!target.matches(".command button")) return;
    const command = target.previousElementSibling;
    getSelection().selectAllChildren(command);
    await navigator.clipboard.writeText(command.textContent);
    target.className = "copied";
    setTimeout(() => (target.className = ""), 1500);
  });
  document.querySelector(".matrix")?.addEventListener("click", ({ target }) => {
    const link = target.closest("a");
    if (!link) return;
    form.reset();
    form.elements.words.value = `op:${link.textContent}`;
    apply();
  });
  activate(form, apply);
  addEventListener("hashchange", revealTarget);
  revealTarget();
}

function setUpMatrix(section) {
  if (!section) return;
  const form = section.querySelector("form");
  const operators = [...section.querySelectorAll("tbody")];
  activate(form, () => {
    const words = wordsOf(form);
    for (const rows of operators) {
      const name = rows.querySelector("th").textContent.toLowerCase();
      rows.hidden =
        (form.elements.failing.checked && !("failing" in rows.dataset)) || !words.every((word) => name.includes(word));
    }
    form.elements.shown.value = `${operators.filter((rows) => !rows.hidden).length} of ${operators.length}`;
  });
}

setUpMatrix(document.getElementById("conformance"));
setUpFindings(document.getElementById("findings"));
