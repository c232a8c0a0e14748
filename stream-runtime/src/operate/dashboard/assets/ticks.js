// @ts-check
// Keeps the ticks on dead letters through Back, Cancel and other pages, until an action has used them. They are kept by
// letter and not by place, since other letters stand there after a purge.

import { isAfterAction } from "./page.js";

/** @param {HTMLFormElement} form @returns {void} */
function keepTicks(form) {
  const [name, used] = [`ticks ${location.pathname} ${form.dataset.ticks}`, "ticks were used"];
  const boxes = Array.from(form.querySelectorAll("input")).filter((input) => input.type === "checkbox");
  /** @type {Set<string>} */
  let ticks = new Set();

  const show = () => {
    sessionStorage.setItem(name, JSON.stringify(Array.from(ticks)));
    boxes.forEach((box) => (box.checked = ticks.has(box.value)));
    form.querySelectorAll("[data-elsewhere]").forEach((input) => input.remove());
    const elsewhere = Array.from(ticks).filter((tick) => !boxes.some((box) => box.value === tick));
    for (const value of elsewhere) {
      form.appendChild(Object.assign(document.createElement("input"), { type: "hidden", name: "letter", value })).dataset.elsewhere = "";
    }
    const count = `${ticks.size.toLocaleString("en")} selected${elsewhere.length ? `, ${elsewhere.length.toLocaleString("en")} of them not on this page` : ""}`;
    form.querySelectorAll("output").forEach((output) => (output.value = count));
  };
  const load = (/** @type {string[]} */ early) => {
    const isUsedUp = isAfterAction && sessionStorage.getItem(used) === name;
    sessionStorage.removeItem(used);
    ticks = new Set([...(isUsedUp ? [] : JSON.parse(sessionStorage.getItem(name) ?? "[]")), ...early]);
    show();
  };

  // On a slow link, some may have been ticked before this script has come.
  load(boxes.filter((box) => box.checked).map((box) => box.value));
  addEventListener("pageshow", ({ persisted }) => persisted && load([]));
  form.addEventListener("submit", () => sessionStorage.setItem(used, name));
  form.addEventListener("change", ({ target: box }) => {
    if (box instanceof HTMLInputElement) ticks[box.checked ? "add" : "delete"](box.value);
    show();
  });
  form.querySelector("[data-select-all]")?.addEventListener("click", () => {
    const selects = boxes.some((box) => !box.checked);
    boxes.forEach((box) => ticks[selects ? "add" : "delete"](box.value));
    show();
  });
  form.querySelector("[data-select-none]")?.addEventListener("click", () => {
    ticks.clear();
    show();
  });
}

Array.from(document.forms).filter((form) => form.dataset.ticks).forEach(keepTicks);
