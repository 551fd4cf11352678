// Show a page, and keep it up to date.
//
//   data-live         an element with an id, which is fetched again: from the attribute's URL, or else with the page
//   data-follow       a box in it that stays scrolled to its end, for as long as the user leaves it there
//   data-keep-height  a row in it, with one child, whose height no update changes, so that the rows below stay in place
//   data-log          a list in it whose older entries the server leaves out, putting a `data-gap` in their place. The
//                     entries have ids, and those that the user is reading or has selected stay
//   data-watch        a URL that answers with a version. When that differs from `data-version`, the page is out of date

import { checkAge, holdingMoved, setStale, staleness } from "./buttons.js";
import { callServer, parse, SignedOutError } from "./server.js";
import { Idiomorph } from "./vendor/idiomorph.js";

const PATIENCE = 10_000; // milliseconds
const served = new WeakMap(); // each live part's HTML as it was served, before the user expanded anything in it
const loaded = new Map(); // the HTML at the `data-load` of each open <details> in a live part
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
  loaded.clear();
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

// Change only the nodes that differ, so that the focus, the selection and the scroll positions stay.
function update(part, fresh) {
  served.set(part, fresh.outerHTML);
  const resting = all("[data-follow]", part).filter((box) => !isAtEnd(box) || hasSelection(box));
  for (const log of all("[data-log]", fresh)) keepEntriesInUse(document.getElementById(log.id), log, resting);
  const scrolled = all("[tabindex]", part).map((box) => [box, box.scrollLeft, box.scrollTop]);
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = getSelection();
  const callbacks = {
    beforeAttributeUpdated: (name) => !["open", "aria-busy", "style"].includes(name),
    beforeNodeMorphed: (old, next) => (old.nodeType === Node.TEXT_NODE ? editText(old, next.data) : !old.isEqualNode(next)),
  };
  const heights = all("[data-keep-height]", part).map((row) => [row, heightOf(row)]);
  for (const [row, height] of heights) row.style.height = `${height}px`;
  Idiomorph.morph(part, fresh, { callbacks });
  const unchanged = heights.filter(([row, height]) => heightOf(row.firstElementChild) === height);
  for (const [row] of unchanged) row.style.height = "";
  // Idiomorph may take a node out and put it back, which resets these.
  for (const [box, left, top] of scrolled) if (box.scrollLeft !== left || box.scrollTop !== top) box.scrollTo(left, top);
  const hasMoved = getSelection().anchorNode !== anchorNode || getSelection().focusNode !== focusNode;
  if (!isCollapsed && hasMoved && anchorNode.isConnected && focusNode.isConnected) {
    const within = (node, offset) => [node, Math.min(offset, node.length ?? node.childNodes.length)];
    getSelection().setBaseAndExtent(...within(anchorNode, anchorOffset), ...within(focusNode, focusOffset));
  }
  for (const box of all("[data-follow]", part)) if (!resting.includes(box)) box.scrollTop = box.scrollHeight;
}

// Add to `fresh` the entries of `old` up to the last one in use, so that nothing above that one moves.
function keepEntriesInUse(old, fresh, resting) {
  if (!old || (old.matches("[data-follow]") && !resting.includes(old))) return;
  const view = old.matches("[data-follow]") ? old.getBoundingClientRect() : { top: 0, bottom: innerHeight };
  const isInUse = (entry) => {
    const { top, bottom } = entry.getBoundingClientRect();
    return (top < view.bottom && bottom > view.top) || hasSelection(entry);
  };
  const entries = [...old.children].slice(0, 4 * fresh.children.length + 100); // "Select all" would keep everything
  const kept = entries.slice(0, entries.findLastIndex(isInUse) + 1);
  const added = new Map([...fresh.children].map((entry) => [entry.id, entry]));
  const keptIds = new Set([...kept, entries[kept.length]].map((entry) => entry?.id));
  const gap = fresh.querySelector(":scope > [data-gap]");
  if (kept.length && gap && keptIds.has(gap.nextElementSibling?.id)) added.delete(gap.id); // nothing is missing here
  const copies = kept.map((entry) => {
    const next = added.get(entry.id);
    added.delete(entry.id);
    return next && next.textContent !== entry.textContent ? next : entry.cloneNode(true);
  });
  fresh.replaceChildren(...copies, ...added.values());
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
