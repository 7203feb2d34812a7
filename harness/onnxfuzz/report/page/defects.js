// Filter the list of defects.

const PAGE = 25;
const defectsForm = document.querySelector("#defects form");
const defects = [...document.querySelectorAll(".entry")].map((element) => ({
  element,
  ...element.dataset,
  findings: [...element.querySelectorAll("[data-verdict]")].map((each) => each.dataset),
}));

function textOf(defect) {
  defect.text ??= [...defect.element.querySelectorAll(".words")].map((each) => each.textContent.toLowerCase()).join("\n");
  return defect.text;
}

// Terms such as `opset:13` all have to hold of one finding.
const TERMS = new Map(
  Object.entries({
    op: (finding, name) => finding.op.toLowerCase().split(" ").some((each) => each === name || each.endsWith(`::${name}`)),
    opset: (finding, number) => finding.opset === number,
    type: (finding, name) => finding.type?.replace(" ", "-") === name,
    is: (finding, what) => what === "graph" && finding.row === "graphs",
  }),
);

function filterFor(words) {
  const parts = words.map((word) => word.split(/:(.*)/));
  const terms = parts.filter(([key, value]) => value && TERMS.has(key));
  const plain = words.filter((_, at) => !terms.includes(parts[at]));
  return (defect) =>
    defect.findings.some((finding) => terms.every(([key, value]) => TERMS.get(key)(finding, value))) &&
    plain.every((word) => textOf(defect).includes(word));
}

const CHOICES = {
  impact: (defect, value) => defect.impact === value,
  verdict: (defect, value) => defect.findings.some((finding) => finding.verdict === value),
  status: (defect, value) => defect.status === value,
};

function setUpDefects(section) {
  const more = section.querySelector(".more");
  const number = (count) => count.toLocaleString("en");
  let limit = PAGE;

  function show() {
    const chosen = new FormData(defectsForm);
    const fits = (defect, name) => {
      const values = chosen.getAll(name).filter(Boolean);
      return !values.length || values.some((value) => CHOICES[name](defect, value));
    };
    const worded = defects.filter(filterFor(wordsIn(defectsForm.elements.q)));
    const passing = (except) =>
      worded.filter((defect) => Object.keys(CHOICES).every((name) => name === except || fits(defect, name)));
    // Each choice counts what it would show, given the other filters.
    for (const name of Object.keys(CHOICES)) {
      const others = passing(name);
      for (const choice of defectsForm.querySelectorAll(`input[name=${name}], [name=${name}] [data-name]`)) {
        const count = others.filter((defect) => CHOICES[name](defect, choice.value)).length;
        if (choice.matches("option")) {
          choice.textContent = `${choice.dataset.name} (${number(count)})`;
        } else {
          choice.nextElementSibling.textContent = number(count);
          choice.parentElement.classList.toggle("none", !count);
        }
      }
    }
    const passed = passing();
    const visible = new Set(passed.filter((defect, at) => at < limit || defect.element.open));
    for (const defect of defects) defect.element.hidden = !visible.has(defect);
    defectsForm.elements.shown.value = `${number(passed.length)} of ${number(defects.length)} defects`;
    section.querySelector(".empty").hidden = passed.length > 0;
    more.hidden = visible.size === passed.length;
    more.textContent = `Show ${number(passed.length - visible.size)} more`;
  }

  views.push(show);
  defectsForm.addEventListener("input", () => (limit = PAGE), true);
  more.addEventListener("click", () => {
    limit = Infinity;
    show();
  });
  section.addEventListener("click", async ({ target }) => {
    if (!target.matches(".command button")) return;
    const command = target.previousElementSibling;
    getSelection().selectAllChildren(command);
    await navigator.clipboard.writeText(command.textContent);
    target.className = "copied";
    setTimeout(() => (target.className = ""), 1500);
  });
}

// Shows the defects of the first of these filters that any defect passes. `finding` is opened.
function goToDefects(filters, finding) {
  defectsForm.reset();
  const passes = (filter) => defects.some(filterFor(filter.toLowerCase().split(" ")));
  defectsForm.elements.q.value = filters.find(passes) ?? "";
  for (const each of foldable) each.open = Boolean(finding && each.contains(finding));
  for (const view of views) view();
  remember(null, "#defects");
  document.getElementById("defects").scrollIntoView();
  defectsForm.elements.q.focus({ preventScroll: true });
}

if (defectsForm) setUpDefects(document.getElementById("defects"));
