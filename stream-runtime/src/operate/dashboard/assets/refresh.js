// @ts-check
// Keeps a live page fresh. It changes the page in place, so that the focus, a selection and the row under the pointer
// stay what they are. An element with a `data-key` only ever stands for the same thing.

import { showButtons } from "./page.js";

/** The server gives up on Redis sooner than this, and says so. */
const PATIENCE = 12000;
/** A request that has taken this long is shown as hung while it goes on. */
const HUNG_AFTER = 4000;

/** @type {(id: string) => HTMLElement | null} */
const byId = (id) => document.getElementById(id);
/** @type {(node: Node) => string | undefined} */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/** Makes `old` equal to `fresh`, and keeps as many of its nodes as it can. @param {Node} old @param {Node} fresh @returns {void} */
function morph(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  old.getAttributeNames().filter((name) => !fresh.hasAttribute(name)).forEach((name) => old.removeAttribute(name));
  Array.from(fresh.attributes).forEach(({ name, value }) => old.getAttribute(name) === value || old.setAttribute(name, value));
  const unused = Array.from(old.childNodes);
  const children = Array.from(fresh.childNodes).map((child) => {
    const at = unused.findIndex((node) => node.nodeName === child.nodeName && keyOf(node) === keyOf(child));
    if (at < 0) return child;
    const [kept] = unused.splice(at, 1);
    morph(kept, child);
    return kept;
  });
  unused.forEach((node) => node.remove());
  children.forEach((child, at) => old.childNodes[at] === child || old.insertBefore(child, old.childNodes[at] ?? null));
}

/** Updates the rows and figures that are there, and adds, moves and removes none. @param {Element} main @param {Element} fresh @returns {void} */
function updateInPlace(main, fresh) {
  const selector = "[data-row][data-key], [data-live][data-key]";
  const freshByKey = new Map(Array.from(fresh.querySelectorAll(selector), (it) => [keyOf(it), it]));
  const selection = getSelection();
  for (const old of Array.from(main.querySelectorAll(selector))) {
    const counterpart = freshByKey.get(keyOf(old));
    if (selection?.toString() && selection.containsNode(old, true)) continue;
    if (counterpart) morph(old, counterpart);
    else old.classList.add("gone");
    if (!counterpart) old.querySelectorAll("button").forEach((button) => (button.disabled = true));
  }
}

// On a touch screen, what was touched last counts as hovered for ever, so a finger holds the rows only for a while.
let pointsUntil = Infinity;
document.addEventListener("pointerover", ({ pointerType }) => {
  pointsUntil = pointerType === "touch" ? performance.now() + 10000 : Infinity;
});

/** @param {HTMLElement} main @param {Element} fresh @returns {void} */
function update(main, fresh) {
  const pointedAt = main.querySelector("tr:hover, [data-row]:hover, form[method=post]:hover");
  const focused = document.activeElement instanceof HTMLElement && main.contains(document.activeElement) ? document.activeElement : null;
  const anchor = pointedAt ?? (focused === main ? null : focused);
  const top = anchor?.getBoundingClientRect().top ?? 0;
  const isHeld = (pointedAt && performance.now() < pointsUntil) || getSelection()?.toString();
  const holds = Boolean(isHeld) && fresh.hasAttribute("data-refresh");
  (holds ? updateInPlace : morph)(main, fresh);
  byId("held")?.toggleAttribute("hidden", !holds);
  if (focused && document.activeElement !== focused) (focused.isConnected ? focused : main).focus({ preventScroll: true });
  if (anchor?.isConnected && top >= 0 && top <= innerHeight) scrollBy(0, anchor.getBoundingClientRect().top - top);
  showButtons();
}

/** @param {string} text @returns {void} */
function showTrouble(text) {
  const banner = byId("gone");
  if (banner && banner.textContent !== text) Object.assign(banner, { textContent: text, hidden: !text });
}

let figuresTime = performance.now() - Number(byId("age")?.dataset.millis);

/** @returns {void} */
function showAge() {
  const [label, seconds] = [byId("age"), Math.round((performance.now() - figuresTime) / 1000)];
  if (label) label.textContent = seconds < 120 ? `${seconds}s` : `${Math.floor(seconds / 60)}m`;
}

/** @param {HTMLElement} main @returns {Promise<void>} */
async function refresh(main) {
  const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(PATIENCE) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [fresh, banners, freshBanners] = [page.querySelector("main"), byId("banners"), page.getElementById("banners")];
  if (!fresh || !banners || !freshBanners) throw new Error("that is none of our pages");
  if (!response.ok) {
    // The last figures are worth more than a page with only the error.
    return showTrouble(`${page.querySelector("h1")?.textContent}. ${page.getElementById("problem")?.textContent}`);
  }
  showTrouble("");
  morph(banners, freshBanners);
  figuresTime = performance.now() - Number(page.getElementById("age")?.dataset.millis ?? 0);
  update(main, fresh);
  showAge();
}

/** @param {HTMLElement} main @returns {Promise<void>} */
async function keepFresh(main) {
  const hung = () => showTrouble("The dashboard does not answer, or waits for Redis. What you see may be out of date.");
  while (main.dataset.refresh) {
    await new Promise((resolve) => setTimeout(resolve, Number(main.dataset.refresh)));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    const timer = setTimeout(hung, HUNG_AFTER);
    await refresh(main).catch(hung);
    clearTimeout(timer);
  }
}

setInterval(showAge, 1000);
document.querySelectorAll("main").forEach(keepFresh);
