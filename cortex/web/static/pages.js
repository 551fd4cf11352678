// Show a page, and keep it up to date.
//
//   data-live         an element with an id, which is fetched again: from the attribute's URL, or else with the page
//   data-follow       a box in it that stays scrolled to its end, for as long as the user leaves it there
//   data-keep-height  a row in it, with one child, whose height no update changes, so that the rows below stay in place
//   data-watch        a URL that answers with a version. When that differs from `data-version`, the page is out of date

import { checkAge, holdingMoved, setStale, staleness } from "./buttons.js";
import { callServer, parse, SignedOutError } from "./server.js";
import { Idiomorph } from "./vendor/idiomorph.js";

const PATIENCE = 10_000; // milliseconds
const served = new WeakMap(); // each live part's HTML as it was served, before the user expanded anything in it
let shown = null;
let visits = 0;
let refreshes = 0;

export const here = () => location.pathname + location.search;
export const current = () => shown;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

export async function show(url, { push = true } = {}) {
  const visit = ++visits;
  const page = parse(await (await callServer("GET", url)).text());
  if (visit !== visits) return;
  if (push && url !== here() + location.hash) history.pushState(null, "", url);
  const [wasShown, focused] = [shown, document.activeElement?.id];
  shown = here();
  document.title = page.title;
  document.getElementById("app").replaceWith(page.getElementById("app"));
  for (const part of all("[data-live]")) served.set(part, part.outerHTML);
  for (const box of all("[data-follow]")) box.scrollTop = box.scrollHeight;
  setStale("");
  if (wasShown) {
    const isSamePage = wasShown.split("?")[0] === location.pathname;
    ((isSamePage && document.getElementById(focused)) || document.getElementById("main")).focus({ preventScroll: true });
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

// Change only the nodes that differ, so that the focus, the selection and the scroll positions stay.
function update(part, fresh) {
  served.set(part, fresh.outerHTML);
  const resting = all("[data-follow]", part).filter((box) => !isAtEnd(box) || hasSelection(box));
  const callbacks = {
    beforeAttributeUpdated: (name) => !["open", "aria-busy", "style"].includes(name),
    beforeNodeMorphed: (old, next) => old.nodeType !== Node.TEXT_NODE || editText(old, next.data),
  };
  const heights = all("[data-keep-height]", part).map((row) => [row, heightOf(row)]);
  for (const [row, height] of heights) row.style.height = `${height}px`;
  Idiomorph.morph(part, fresh, { callbacks });
  const unchanged = heights.filter(([row, height]) => heightOf(row.firstElementChild) === height);
  for (const [row] of unchanged) row.style.height = "";
  for (const box of all("[data-follow]", part)) if (!resting.includes(box)) box.scrollTop = box.scrollHeight;
}

// Setting a node's whole text would drop a selection in it, so only what follows the common start is replaced.
function editText(node, text) {
  const old = node.data;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same++;
  if (old !== text) node.replaceData(same, old.length - same, text.slice(same));
  return false;
}

// The user may still change a row's height, by opening or closing something in it.
addEventListener("click", ({ target }) => target.closest("summary")?.closest("[data-keep-height]")?.style.removeProperty("height"));

const heightOf = (element) => element.getBoundingClientRect().height;
const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 4;
const hasSelection = (box) => !getSelection().isCollapsed && getSelection().containsNode(box, true);

export async function keepFresh() {
  if (shown && !document.hidden) {
    checkAge();
    await refresh();
  }
  setTimeout(keepFresh, !staleness() && document.querySelector("[data-live] .busy") ? 700 : 2000);
}
