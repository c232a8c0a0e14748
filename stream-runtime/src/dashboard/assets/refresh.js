// @ts-check
// Swaps in a fresh copy of a live page, and keeps the keyboard's and the tables' place.

/** @type {(selector: string) => HTMLElement[]} */
const all = (selector) => Array.from(document.querySelectorAll(selector));

/** @returns {Promise<void>} */
async function refresh() {
  const response = await fetch(location.origin + location.pathname + location.search);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  if (!fresh) throw new Error("no page");
  if (getSelection()?.toString()) return;
  const focusable = "main a, main button, main [tabindex]";
  const focused = all(focusable).find((it) => it === document.activeElement)?.dataset.key;
  const scrolled = all(".scroll").map((it) => it.scrollLeft);
  all("main")[0].replaceChildren(...Array.from(fresh.childNodes));
  all(".scroll").forEach((it, at) => (it.scrollLeft = scrolled[at] ?? 0));
  if (focused) all(focusable).find((it) => it.dataset.key === focused)?.focus({ preventScroll: true });
}

/** @returns {Promise<void>} */
async function keepFresh() {
  const failed = !document.hidden && (await refresh().then(() => false, () => true));
  all("#gone")[0].hidden = !failed;
  setTimeout(keepFresh, 5000);
}

setTimeout(keepFresh, 5000);
