// @ts-check
// Keeps a page fresh. It is always replaced whole, so no figure is older than the page says. Idiomorph changes only the
// nodes that differ, which keeps the focus and a selection.

import { showButtons } from "./page.js";

/** @type {{ morph: (old: Element, fresh: Element, options: object) => void }} */
const Idiomorph = Reflect.get(globalThis, "Idiomorph");

/** The server gives up on Redis sooner than this, and says so. */
const PATIENCE = 12000;
/** A request that has taken this long is shown as hung while it goes on. */
const HUNG_AFTER = 4000;
/** A click this soon after another row has come under the pointer was meant for the one that was there. */
const REACTION_TIME = 700;

/** @type {(id: string) => HTMLElement | null} */
const byId = (id) => document.getElementById(id);

/** Idiomorph matches nodes by their ids. A `data-key` is unique only among its siblings. @param {Element} root @returns {void} */
function giveIds(root) {
  for (const it of Array.from(root.querySelectorAll("[data-key]"))) {
    const key = Array.from(new TextEncoder().encode(it.getAttribute("data-key") ?? ""), (byte) => byte.toString(36)).join("_");
    it.id = `${it.parentElement?.closest("[data-key]")?.id ?? root.id}-${key}`;
  }
}

/** @param {Element | null} old @param {Element | null} fresh @returns {void} */
function morph(old, fresh) {
  if (!old || !fresh) throw new Error("that is none of our pages");
  [old, fresh].forEach(giveIds);
  const beforeNodeMorphed = (/** @type {Node} */ node) => !(node instanceof Element && node.hasAttribute("data-keep"));
  fresh.remove();
  Idiomorph.morph(old, fresh, { ignoreActiveValue: true, callbacks: { beforeNodeMorphed } });
  showButtons();
}

let pointer = { x: -1, y: -1 };
let rowChangedAt = -Infinity;
document.addEventListener("pointermove", ({ clientX: x, clientY: y }) => (pointer = { x, y }));
document.addEventListener("click", (event) => {
  if (event.detail > 0 && event.timeStamp - rowChangedAt < REACTION_TIME) event.preventDefault();
}, { capture: true });

/** Keeps the row under the pointer, or else the focus, at its place on the screen. @param {Element} main @param {Element | null} fresh @returns {void} */
function update(main, fresh) {
  const pointedAt = () => document.elementFromPoint(pointer.x, pointer.y)?.closest("main tr") ?? null;
  const [row, focused] = [pointedAt(), main.contains(document.activeElement) ? document.activeElement : null];
  const anchor = row ?? (focused === main ? null : focused);
  const top = anchor?.getBoundingClientRect().top ?? 0;
  morph(main, fresh);
  if (focused instanceof HTMLElement && document.activeElement !== focused) {
    (focused.isConnected ? focused : byId("main"))?.focus({ preventScroll: true });
  }
  if (anchor?.isConnected && top >= 0 && top <= innerHeight) scrollBy(0, anchor.getBoundingClientRect().top - top);
  if (row && pointedAt() !== row) rowChangedAt = performance.now();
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

/** @param {string} link @param {number} delay @returns {Promise<[number, Document]>} */
async function fetchAfter(link, delay) {
  await new Promise((resolve) => setTimeout(resolve, delay));
  if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  const timer = setTimeout(showHang, HUNG_AFTER);
  try {
    const response = await fetch(new URL(link, location.origin + location.pathname), { signal: AbortSignal.timeout(PATIENCE) });
    return [response.status, new DOMParser().parseFromString(await response.text(), "text/html")];
  } finally {
    clearTimeout(timer);
  }
}

/** @returns {void} */
function showHang() {
  showTrouble("The dashboard does not answer, or waits for Redis. What you see may be out of date.");
}

/** @param {HTMLElement} main @returns {Promise<void>} */
async function refresh(main) {
  const [status, page] = await fetchAfter(location.search, Number(main.dataset.refresh));
  const problem = page.getElementById("problem");
  if (status >= 500 && problem && !byId("problem")) {
    // The last figures are worth more than a page with only the error.
    return showTrouble(`${page.querySelector("h1")?.textContent}. ${problem.textContent}`);
  }
  figuresTime = performance.now() - Number(page.getElementById("age")?.dataset.millis ?? 0);
  morph(byId("state"), page.getElementById("state"));
  if (!byId("banners")?.dataset.follow && page.getElementById("banners")?.dataset.follow) {
    morph(byId("banners"), page.getElementById("banners"));
  }
  update(main, page.getElementById("main"));
  document.title = page.title;
  showTrouble("");
  showAge();
}

/** @param {HTMLElement} main @returns {Promise<void>} */
async function keepFresh(main) {
  while (main.dataset.refresh) await refresh(main).catch(showHang);
}

/** A job's progress, and a result that may cease to be true, are followed on every page. @returns {Promise<void>} */
async function followBanners() {
  const link = byId("banners")?.dataset.follow;
  const answer = link ? await fetchAfter(link, 0).catch(() => null) : null;
  const fresh = answer?.[1].getElementById("banners");
  // It may have been dismissed meanwhile.
  if (fresh && byId("banners")?.dataset.follow === link) morph(byId("banners"), fresh);
  setTimeout(followBanners, 1500);
}

setInterval(showAge, 1000);
setTimeout(followBanners, 500);
document.querySelectorAll("main").forEach(keepFresh);
