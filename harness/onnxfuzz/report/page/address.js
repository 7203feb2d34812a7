"use strict";
// The page is whole without its scripts, which only hide parts of it.
// The query of the address holds the view: the filters, and what is open. So it can be shared, reloaded and gone back to.

const forms = [...document.querySelectorAll("form")];
const fields = forms.flatMap((form) => [...form.querySelectorAll("input, select")]);
const foldable = [...document.querySelectorAll(".entry, .another")];
const openIds = () => foldable.filter((each) => each.open).map((each) => each.id);
const openAtFirst = openIds();
const views = []; // each shows what its form asks for
let typingIn = null;

function wordsIn(field) {
  return field.value.toLowerCase().split(/\s+/).filter(Boolean);
}

function addressOfView(hash) {
  const address = new URL(location.href);
  const query = address.searchParams;
  for (const name of ["open", ...fields.map((field) => field.name)]) query.delete(name);
  for (const form of forms) {
    for (const [name, value] of new FormData(form)) if (value) query.append(name, value);
  }
  const open = openIds();
  if (open.join() !== openAtFirst.join()) for (const id of open.length ? open : [""]) query.append("open", id);
  address.hash = hash;
  return address.href;
}

// A word that is being typed is one step of the history, not one for each letter.
function remember(field = null, hash = "") {
  if (addressOfView(hash || location.hash) === location.href) return;
  const continues = field?.type === "search" && field === typingIn;
  history[continues ? "replaceState" : "pushState"](null, "", addressOfView(hash));
  typingIn = field;
}

function targetOfAddress() {
  try {
    return document.getElementById(decodeURIComponent(location.hash.slice(1)));
  } catch {
    return null; // a stray % in the address
  }
}

function restore() {
  const query = new URLSearchParams(location.search);
  for (const field of fields) {
    if (field.type === "checkbox") field.checked = query.getAll(field.name).includes(field.value);
    else field.value = query.get(field.name) ?? "";
    if (field.selectedIndex < 0) field.value = "";
  }
  const open = new Set(query.has("open") ? query.getAll("open") : openAtFirst);
  const target = targetOfAddress();
  const entry = target?.closest(".entry");
  for (const each of foldable) each.open = open.has(each.id) || Boolean(entry && each.contains(target));
  typingIn = null;
  for (const view of views) view();
  if (entry) {
    entry.hidden = false;
    target.scrollIntoView();
  }
  history.replaceState(null, "", addressOfView(location.hash));
}

for (const form of forms) {
  form.hidden = false;
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    for (const view of views) view();
    remember(target);
  });
}
addEventListener("popstate", restore);
addEventListener("DOMContentLoaded", () => {
  restore();
  // Not before now: Firefox unfolds the target of the address by itself, while the page still loads.
  document.addEventListener("toggle", ({ target }) => target.matches(".entry, .another") && remember(), true);
  if (!location.hash && new URLSearchParams(location.search).get("open")) {
    document.querySelector(".entry[open]:not([hidden])")?.scrollIntoView();
  }
});
