// @ts-check
// Small helps on every page: its scroll position and focus, copying a value, and forms. The pages work without them.

const url = new URL(location.href);
export const isAfterAction = url.searchParams.has("done");
const isReturn = url.hash === "#back" || isAfterAction;

/** Names a view, whatever the order of its parameters. @returns {string} */
function view() {
  const parameters = Array.from(url.searchParams).flatMap(([name, value]) =>
    name === "of" ? Array.from(new URLSearchParams(value)) : [[name, value]]);
  return url.pathname + JSON.stringify(parameters.filter(([name, value]) => value && name !== "done").sort());
}

/** Shows the buttons that need this script. @returns {void} */
export function showButtons() {
  document.querySelectorAll("button[hidden]").forEach((button) => button.removeAttribute("hidden"));
}
showButtons();

/** @type {() => HTMLElement[]} */
const controls = () => Array.from(document.querySelectorAll("main :is(a, button:enabled, input[type=checkbox])"));
/** @type {(control: Element | null) => string} */
const labelOf = (control) => control?.getAttribute("aria-label") ?? control?.textContent ?? "";

let focus = { label: "", place: -1 };
document.addEventListener("focusin", ({ target }) => {
  if (target instanceof HTMLElement) focus = { label: labelOf(target), place: controls().indexOf(target) };
});
addEventListener("pagehide", () => sessionStorage.setItem(view(), JSON.stringify({ top: scrollY, ...focus })));

if (isReturn) {
  const { top = 0, label = "", place = -1 } = JSON.parse(sessionStorage.getItem(view()) ?? "{}");
  scrollTo(0, top);
  // The control may have gone with its row, and then the one in its place gets the focus.
  const all = controls();
  const nearest = Array.from(all).sort((a, b) => Math.abs(all.indexOf(a) - place) - Math.abs(all.indexOf(b) - place));
  if (place >= 0) (nearest.find((it) => labelOf(it) === label) ?? nearest[0])?.focus({ preventScroll: true });
  // The result of an action is shown once, and is no part of a URL to share.
  const shared = new URL(url);
  shared.searchParams.delete("done");
  history.replaceState(null, "", shared.pathname + shared.search);
}

/** @param {string} text @returns {Promise<void>} */
async function writeToClipboard(text) {
  if (isSecureContext) return navigator.clipboard.writeText(text);
  // Browsers offer `navigator.clipboard` only over HTTPS and on localhost.
  document.addEventListener("copy", (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  }, { once: true });
  if (!document.execCommand("copy")) throw new Error("the browser refuses to copy");
}

/** A page shows a value cut, indented or escaped, so this fetches the value itself. @param {string} link @returns {Promise<void>} */
async function copy(link) {
  const response = await fetch(new URL(link, location.origin + location.pathname));
  if (!response.ok) throw new Error("the value is gone");
  await writeToClipboard(new TextDecoder("utf-8", { ignoreBOM: true }).decode(await response.arrayBuffer()));
}

document.addEventListener("click", async ({ target: button }) => {
  if (!(button instanceof HTMLButtonElement)) return;
  if (button.dataset.copy) {
    button.setAttribute("aria-live", "polite");
    button.textContent = await copy(button.dataset.copy).then(() => "Copied", () => "Not copied; download it");
  } else if (button.hasAttribute("data-dismiss")) {
    button.closest("[data-follow]")?.removeAttribute("data-follow");
    button.parentElement?.remove();
  }
});

// In a search field Enter searches, and Shift and Enter begin a new line.
document.addEventListener("keydown", (event) => {
  if (event.target instanceof HTMLTextAreaElement && event.target.form?.role === "search" && event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    event.target.form?.requestSubmit();
  }
});

// "All that match" means the search that the page was made for, so it waits while the search form says something else.
const search = document.querySelector("form[role=search]");
/** @param {boolean} isEdited @returns {void} */
function markSearch(isEdited) {
  const buttons = Array.from(document.querySelectorAll("button")).filter((button) => button.value.endsWith("-all"));
  buttons.forEach((button) => Object.assign(button, { disabled: isEdited, title: isEdited ? "Search first" : "" }));
}
search?.addEventListener("input", () => markSearch(true));
// A page that Back has brought out of the browser's cache still has what was typed into it.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted && search instanceof HTMLFormElement) search.reset();
  if (persisted) markSearch(false);
});
