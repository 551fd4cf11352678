// Show a page, and keep its live parts up to date.

import { callServer, parse } from "./server.js";

const served = new WeakMap(); // each live part's HTML as it was served, before the user expanded anything in it
let shown = null;
let visits = 0;

export const here = () => location.pathname + location.search;
export const current = () => shown;
const liveParts = () => [...document.querySelectorAll("[data-live]")];

export async function show(url, { push = true } = {}) {
  const visit = ++visits;
  const page = parse(await (await callServer("GET", url)).text());
  if (visit !== visits) return;
  if (push && url !== here()) history.pushState(null, "", url);
  const [wasShown, focused] = [shown, document.activeElement?.id];
  shown = here();
  document.title = page.title;
  document.getElementById("app").replaceWith(page.getElementById("app"));
  for (const part of liveParts()) served.set(part, part.outerHTML);
  if (wasShown) {
    const isSamePage = wasShown.split("?")[0] === location.pathname;
    ((isSamePage && document.getElementById(focused)) || document.getElementById("main")).focus({ preventScroll: true });
    if (!isSamePage) scrollTo(0, 0);
  }
}

export async function refresh() {
  if (!liveParts().length) return;
  const visit = visits;
  const response = await callServer("GET", shown);
  const page = parse(await response.text());
  if (visit !== visits || !response.ok) return;
  for (const part of liveParts()) {
    const fresh = page.getElementById(part.id);
    if (fresh && fresh.outerHTML !== served.get(part) && !isSelectedIn(part)) replace(part, fresh);
  }
}

function isSelectedIn(part) {
  const selection = getSelection();
  return !selection.isCollapsed && part.contains(selection.anchorNode);
}

// Swap in a new version of a live part, keeping what is expanded, the focus and the scroll positions.
function replace(part, fresh) {
  served.set(fresh, fresh.outerHTML);
  const kept = [...part.querySelectorAll("[id]")].map((old) => ({
    id: old.id,
    open: old.open,
    place: [old.scrollLeft, old.scrollTop],
    hasFocus: old === document.activeElement,
  }));
  part.replaceWith(fresh);
  for (const { id, open, place, hasFocus } of kept) {
    const now = document.getElementById(id);
    if (!now) continue;
    if (open !== undefined) now.open = open;
    if (place.some(Boolean)) now.scrollTo(...place);
    if (hasFocus) now.focus({ preventScroll: true });
  }
}

export async function keepFresh() {
  if (!document.hidden) {
    const isConnected = await refresh().then(() => true, () => false);
    document.getElementById("offline")?.toggleAttribute("hidden", isConnected);
  }
  setTimeout(keepFresh, document.querySelector("[data-live] .busy") ? 700 : 2000);
}
