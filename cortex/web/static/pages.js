// Show a page, and keep it up to date.
//
//   data-live    an element with an id, which is fetched again: from the attribute's URL, or else with the page
//   data-watch   a URL that answers with a version. When that differs from `data-version`, the page is out of date

import { checkAge, holdingMoved, setStale, staleness } from "./buttons.js";
import { all, morph } from "./morph.js";
import { callServer, parse, SignedOutError } from "./server.js";

const PATIENCE = 10_000; // milliseconds
const served = new WeakMap(); // each live part's HTML as it was served, before the user expanded anything in it
const loaded = new Map(); // the HTML at the `data-load` of each open <details> in a live part
let shown = null;
let visits = 0;
let refreshes = 0;

export const here = () => location.pathname + location.search;
export const current = () => shown;

export async function show(url, { push = true } = {}) {
  const visit = ++visits;
  const page = parse(await (await callServer("GET", url)).text());
  if (visit !== visits) return;
  if (push && url !== here() + location.hash) history.pushState(null, "", url);
  const [wasShown, { id: focused, selectionStart, selectionEnd }] = [shown, document.activeElement ?? {}];
  shown = here();
  loaded.clear();
  document.title = page.title;
  document.getElementById("app").replaceWith(page.getElementById("app"));
  for (const part of all("[data-live]")) served.set(part, part.outerHTML);
  for (const box of all("[data-follow]")) box.scrollTop = box.scrollHeight;
  setStale("");
  if (wasShown) {
    const isSamePage = wasShown.split("?")[0] === location.pathname;
    ((isSamePage && document.getElementById(focused)) || document.getElementById("main")).focus({ preventScroll: true });
    if (Number.isInteger(selectionStart)) document.activeElement.setSelectionRange?.(selectionStart, selectionEnd);
    if (!isSamePage) scrollTo(0, 0);
  }
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
  dispatchEvent(new Event("page-shown"));
}

// Update the live parts, and say in the banner whether the page can be trusted.
export async function refresh() {
  const [visit, number] = [visits, ++refreshes];
  const isLatest = () => visit === visits && number === refreshes;
  const parts = all("[data-live]");
  const watched = document.querySelector("[data-watch]")?.dataset;
  const urls = new Set([...parts.map(sourceOf), ...(watched ? [watched.watch] : [])]);
  try {
    const answers = new Map(await Promise.all([...(urls.size ? urls : ["/ui/session"])].map(read)));
    if (!isLatest()) return;
    if ([...answers.values()].includes(null)) return setStale("changed");
    const pages = new Map(parts.map(sourceOf).map((url) => [url, null]));
    for (const url of pages.keys()) pages.set(url, parse(answers.get(url)));
    const pairs = parts.map((part) => [part, pages.get(sourceOf(part)).getElementById(part.id)]);
    await Promise.all(pairs.flatMap(([, fresh]) => (fresh ? all("details[data-load]", fresh).map(fillIfOpen) : [])));
    if (!isLatest()) return;
    const changed = pairs.filter(([part, fresh]) => fresh && fresh.outerHTML !== served.get(part));
    if (changed.length) holdingMoved(() => changed.forEach(([part, fresh]) => update(part, fresh)));
    setStale(watched && answers.get(watched.watch) !== watched.version ? "changed" : "");
  } catch (error) {
    if (isLatest()) setStale(error instanceof SignedOutError ? "signed-out" : "offline");
  }
}

const sourceOf = (part) => part.dataset.live || shown;

async function read(url) {
  const response = await callServer("GET", url, undefined, AbortSignal.timeout(PATIENCE));
  return [url, response.ok ? await response.text() : null];
}

// The server leaves this <details> empty, which must not take away what the user has opened.
async function fillIfOpen(fresh) {
  const url = fresh.dataset.load;
  if (!document.getElementById(fresh.id)?.open) return;
  if (!loaded.has(url)) loaded.set(url, (await read(url))[1]);
  if (loaded.get(url) === null) return loaded.delete(url);
  delete fresh.dataset.load;
  fresh.replaceChildren(fresh.querySelector("summary"), ...parse(loaded.get(url)).body.childNodes);
}

function update(part, fresh) {
  served.set(part, fresh.outerHTML);
  morph(part, fresh);
}

export async function keepFresh() {
  if (shown && !document.hidden) {
    checkAge();
    await refresh();
  }
  setTimeout(keepFresh, !staleness() && document.querySelector("[data-live] .busy") ? 700 : 2000);
}
