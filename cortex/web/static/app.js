// Connect the page's events to the other scripts, and sign in and out. The server renders all markup.

import { openDialog, send, showError, toast } from "./actions.js";
import { checkAge, fillFromTemplate, mayPress } from "./buttons.js";
import { editorAction, mayLeave } from "./editor.js";
import { current, here, keepFresh, refresh, show } from "./pages.js";
import { fetchPart, hasKey, KEY, SignedOutError, signIn, signOut } from "./server.js";

const byId = (id) => document.getElementById(id);
const root = document.documentElement;
const listen = (target, type, handler, options) => target.addEventListener(type, (event) => handler(event).catch(showError), options);

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("cortex-theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

listen(document, "click", async (event) => {
  const control = event.target.closest("a[href^='/'], button");
  if (!control) return;
  if (control.matches("a")) {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    control.closest("dialog")?.close();
    if (await mayLeave()) await show(control.getAttribute("href"));
  } else if (!mayPress(control, event)) {
    event.preventDefault();
  } else if (control.dataset.editor) {
    await editorAction(control);
  } else if (control.dataset.send) {
    await send(control);
  } else if (control.dataset.dialog) {
    await openDialog(control);
  } else if (control.closest("dialog")) {
    control.closest("dialog").close(control.value);
  } else if (control.dataset.copy) {
    await navigator.clipboard.writeText(location.origin + control.dataset.copy);
    toast("Copied.");
  } else if (control.id === "theme") {
    switchTheme();
  } else if (control.id === "reload") {
    if (await mayLeave()) await show(here(), { push: false });
  } else if (control.id === "sign-in-again") {
    location.reload();
  } else if (control.id === "sign-out" && (await mayLeave())) {
    await signOut();
    dispatchEvent(new Event("signed-out"));
    location.reload();
  }
});

listen(document, "change", async ({ target }) => {
  if (target.dataset.go) await show(target.dataset.go + encodeURIComponent(target.value));
});

// A <details> with `data-load` fetches its content when it is first opened.
listen(document, "toggle", async ({ target }) => {
  if (!target.open || !target.dataset.load) return;
  const content = await fetchPart(target.dataset.load);
  if (!target.dataset.load) return; // an update has filled it meanwhile
  delete target.dataset.load;
  const summary = target.querySelector("summary"); // it stays in place, since it has the focus
  while (summary.nextSibling) summary.nextSibling.remove();
  summary.after(...content.childNodes);
}, { capture: true });

// Ctrl+Enter in a field presses the button that sends it.
listen(document, "keydown", async (event) => {
  const button = event.target.id && document.querySelector(`[data-body="${CSS.escape(event.target.id)}"]`);
  if (button && (event.ctrlKey || event.metaKey) && event.key === "Enter") {
    event.preventDefault();
    if (!event.repeat) button.click();
  }
});

// Apart from the sign-in form, a form shows its `action` with the fields that are filled in.
listen(document, "submit", async (event) => {
  event.preventDefault();
  if (event.target.id === "sign-in") return enter(byId("token").value, "wrong-token");
  if (!event.target.hasAttribute("action")) return; // its button opens a dialog
  const filled = [...new FormData(event.target)].filter(([, value]) => value);
  await show(`${event.target.getAttribute("action")}?${new URLSearchParams(filled)}`);
});

listen(window, "popstate", async () => {
  if (here() === current() || !current()) return;
  if (await mayLeave()) await show(here(), { push: false });
  else history.pushState(null, "", current());
});

listen(document, "visibilitychange", async () => {
  if (document.hidden || !current()) return;
  checkAge();
  await refresh();
});

// Another tab has signed in or out.
listen(window, "storage", async ({ key }) => {
  if (key !== KEY) return;
  if (hasKey()) await enter();
  else location.reload();
});

// Sign in with the token, if there is one, and show the page. `failure` is the message for a token that is refused.
async function enter(token, failure) {
  let why = token && !(await signIn(token)) ? failure : "";
  if (current()) return why ? toast("That link is from an earlier start of Cortex. Open the newest one.", true) : refresh();
  try {
    if (hasKey()) await show(here() + location.hash, { push: false });
  } catch (error) {
    if (!(error instanceof SignedOutError)) throw error;
    why ||= "old-key";
  } finally {
    byId("sign-in")?.removeAttribute("hidden");
    fillFromTemplate("failure", why);
    byId("token")?.focus();
  }
}

function tokenInAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) history.replaceState(null, "", here());
  return token;
}

listen(window, "hashchange", async () => {
  const token = tokenInAddress();
  if (token) await enter(token, "old-link");
});

if (localStorage.getItem("cortex-theme")) root.dataset.theme = localStorage.getItem("cortex-theme");
enter(tokenInAddress(), "old-link").catch(showError).then(keepFresh);
