// Decide when a button that changes something may be pressed.
//
// It may not while the page is stale. Nor may it be clicked just after it has appeared or moved, since that click was
// aimed at something else. The keyboard is exempt from that wait, because the focus stays with its button.

const ACTING = "button[data-send], button[data-dialog], dialog button[value=yes]";
const HOLD = 700; // milliseconds; longer than a slow double click
const STALE_AFTER = 15_000; // milliseconds without an answer from the server

const heldUntil = new WeakMap();
let staleReason = "";
let lastContact = Date.now();

const acting = (root = document) => [...root.querySelectorAll(ACTING)];
const isHeld = (button) => heldUntil.get(button) > Date.now();
const needsServer = (button) => Boolean(button.dataset.send || button.dataset.dialog);

export const staleness = () => staleReason;

// `reason` names the template of the banner, or is empty if the page is up to date.
export function setStale(reason) {
  if (reason !== staleReason) fillFromTemplate("stale", reason);
  staleReason = reason;
  // A dialog covers the banner, so it repeats the words.
  const [bar, words] = ["#details > .actions", "#stale span"].map((selector) => document.querySelector(selector));
  if (words) bar?.setAttribute("data-stale", words.textContent);
  else bar?.removeAttribute("data-stale");
  if (!reason) lastContact = Date.now();
  markDisabled();
}

// Replace an element's content with that of the template `ID-NAME`, or with nothing.
export function fillFromTemplate(id, name) {
  document.getElementById(id)?.replaceChildren(document.getElementById(`${id}-${name}`)?.content.cloneNode(true) ?? "");
}

// Timers do not run in a hidden tab or on a sleeping computer, so the page may be older than it knows.
export function checkAge() {
  if (!staleReason && Date.now() - lastContact > STALE_AFTER) setStale("asleep");
}

export function mayPress(button, event) {
  checkAge();
  const isStray = event.detail > 1 || (event.detail === 1 && isHeld(button));
  return !button.ariaBusy && !(button.matches(ACTING) && isStray) && !(staleReason && needsServer(button));
}

export function hold(buttons) {
  for (const button of buttons) heldUntil.set(button, Date.now() + HOLD);
  markDisabled();
  setTimeout(markDisabled, HOLD + 20);
}

export const holdAllIn = (root) => hold(acting(root));

// Call `change`, and hold the buttons that it has added, moved or given another request.
export function holdingMoved(change) {
  const describe = (button) => {
    const { x, y } = button.getBoundingClientRect();
    return [button.dataset.send, button.dataset.dialog, Math.round(x), Math.round(y)].join();
  };
  const before = new Set(acting().map(describe));
  change();
  hold(acting().filter((button) => !before.has(describe(button))));
}

// `aria-disabled` and not `disabled`, which would take the focus away.
function markDisabled() {
  for (const button of acting()) button.ariaDisabled = isHeld(button) || (staleReason && needsServer(button)) ? "true" : null;
}
