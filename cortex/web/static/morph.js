// Update a part of the page in place. Only the nodes that differ change, so the focus, the selection and the scroll
// positions stay. If the element with the focus goes, its nearest container takes the focus.
//
//   data-anchor       while a `data-follow` box in it is in view, the page scrolls to make up for changes above it
//   data-follow       a box that stays scrolled to its end, for as long as the user leaves it there
//   data-keep-height  a row, with one child, whose height no update changes, so that the rows below stay in place
//   data-log          a list whose older entries the server leaves out, putting a `data-gap` in their place. The
//                     entries have ids, and those that the user is reading or has selected stay

import { Idiomorph } from "./vendor/idiomorph.js";

export const all = (selector, root = document) => [...root.querySelectorAll(selector)];

let holder = null; // the container that was made focusable to take the focus
let lastFocus = null; // outside any dialog

export function morph(part, fresh) {
  const focus = part.contains(document.activeElement) ? placeOf(document.activeElement) : null;
  const anchor = all("[data-anchor] [data-follow]", part).find(isInView)?.closest("[data-anchor]");
  const anchorTop = anchor?.getBoundingClientRect().top;
  const resting = all("[data-follow]", part).filter((box) => !isAtEnd(box) || hasSelection(box));
  for (const log of all("[data-log]", fresh)) keepEntriesInUse(document.getElementById(log.id), log, resting);
  const scrolled = all("[tabindex]", part).map((box) => [box, box.scrollLeft, box.scrollTop]);
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = getSelection();
  const callbacks = {
    beforeAttributeUpdated: (name, node) => !["open", "aria-busy", "style"].includes(name) && !(name === "tabindex" && node === holder),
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
  // Browsers do this themselves only if the page is scrolled past what has changed.
  if (anchor?.isConnected && anchorTop >= 0) scrollBy(0, anchor.getBoundingClientRect().top - anchorTop);
  if (focus) restoreFocus(focus);
}

// Only ids tell what an element is, since an update may reuse a node for something else.
function placeOf(element) {
  const containers = [];
  for (let one = element.parentElement; one; one = one.parentElement) if (one.id) containers.push(one.id);
  return { element, id: element.id, request: requestOf(element), containers };
}

// The focus never goes to another control, on which a repeated Enter would act.
function restoreFocus({ element, id, request, containers }) {
  const isUnchanged = element.isConnected && !element.id && requestOf(element) === request;
  const same = id ? document.getElementById(id) : isUnchanged ? element : null;
  if (same !== document.activeElement) same?.focus({ preventScroll: true });
  if (same && same === document.activeElement) return;
  for (const container of containers.map((one) => document.getElementById(one))) {
    if (!container || container.matches("a, button, summary, label")) continue;
    const isLent = !container.hasAttribute("tabindex");
    if (isLent) container.tabIndex = -1;
    container.focus({ preventScroll: true });
    if (container === document.activeElement) {
      if (isLent) holder = container;
      return;
    }
    if (isLent) container.removeAttribute("tabindex");
  }
}

addEventListener("focusin", ({ target }) => {
  if (!(target instanceof Element) || target.closest("dialog")) return;
  lastFocus = placeOf(target);
  if (target === holder) return;
  holder?.removeAttribute("tabindex");
  holder = null;
});

// A dialog hands the focus back to the button that opened it, which an update may have removed meanwhile.
addEventListener("close", () => {
  const isLost = document.activeElement === document.body || document.activeElement.closest("dialog:not([open])");
  if (isLost && lastFocus) restoreFocus(lastFocus);
}, { capture: true });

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

function isInView(box) {
  const { top, bottom } = box.getBoundingClientRect();
  return top < innerHeight && bottom > 0 && !box.closest("details:not([open])");
}

const requestOf = (element) => element.dataset.send ?? element.dataset.dialog;
const heightOf = (element) => element.getBoundingClientRect().height;
const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 4;
const hasSelection = (box) => !getSelection().isCollapsed && getSelection().containsNode(box, true);
