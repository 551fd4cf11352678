// Handle the page's controls. The server renders all markup; `data-` attributes say what a control does.

import { hasUnsavedText, markSaved, previewSoon } from "./editor.js";
import { current, here, keepFresh, refresh, show } from "./pages.js";
import { callServer, hasKey, signIn } from "./server.js";

const byId = (id) => document.getElementById(id);
const root = document.documentElement;
let toastTimer;

function toast(message, isFailure = false) {
  byId("toast").textContent = message;
  byId("toast").classList.toggle("failure", isFailure);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), isFailure ? 8000 : 3000);
}

const showError = (error) => toast(error instanceof TypeError ? "Cortex does not answer." : error.message, true);
const listen = (target, type, handler) => target.addEventListener(type, (event) => handler(event).catch(showError));

function confirmed(question, answer) {
  const dialog = byId("question");
  byId("question-text").textContent = question;
  dialog.querySelector(".primary").textContent = answer;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

const mayLeave = async () => !hasUnsavedText() || confirmed("Your changes are not saved.", "Discard them");

// data-send="METHOD URL", with data-body (the id of a field), data-confirm, and data-force for a conflict.
async function send(button) {
  const { send: request, body, confirm, force } = button.dataset;
  if (button.ariaBusy || (confirm && !(await confirmed(confirm, button.textContent.trim())))) return;
  const [method, url] = request.split(" ");
  button.ariaBusy = "true";
  try {
    let response = await callServer(method, url, byId(body)?.value);
    if (response.status === 409 && force) {
      if (!(await confirmed((await response.json()).error, force))) return;
      response = await callServer(method, `${url}&force=true`, byId(body)?.value);
    }
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.error);
    if (answer.message) toast(answer.message);
    markSaved();
    await (answer.location ? show(answer.location) : refresh());
  } finally {
    button.ariaBusy = null;
  }
}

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
    if (await mayLeave()) await show(control.getAttribute("href"));
  } else if (control.closest("dialog")) {
    byId("question").close(control.value);
  } else if (control.dataset.send) {
    await send(control);
  } else if (control.dataset.copy) {
    await navigator.clipboard.writeText(location.origin + control.dataset.copy);
    toast("Copied.");
  } else if (control.id === "theme") {
    switchTheme();
  }
});

listen(document, "change", async ({ target }) => {
  if (target.dataset.go) await show(target.dataset.go + encodeURIComponent(target.value));
});

listen(document, "input", async ({ target }) => {
  if (target.dataset.preview) previewSoon(showError);
});

// Ctrl+Enter or Ctrl+S in a field presses the button that sends it.
listen(document, "keydown", async (event) => {
  const button = event.target.id && document.querySelector(`[data-body="${CSS.escape(event.target.id)}"]`);
  if (button && (event.ctrlKey || event.metaKey) && (event.key === "Enter" || (event.key === "s" && button.id === "save"))) {
    event.preventDefault();
    await send(button);
  }
});

listen(document, "submit", async (event) => {
  event.preventDefault();
  await signIn(byId("token").value);
  await show(here(), { push: false });
});

listen(window, "popstate", async () => {
  if (here() === current() || !current()) return;
  if (await mayLeave()) await show(here(), { push: false });
  else history.pushState(null, "", current());
});

listen(window, "beforeunload", async (event) => {
  if (hasUnsavedText()) event.preventDefault();
});

listen(window, "signed-out", async () => {
  if (!byId("sign-in") && !hasUnsavedText()) location.reload();
});

async function enter() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  try {
    if (token) {
      history.replaceState(null, "", here());
      await signIn(token);
    }
    if (hasKey() && byId("sign-in")) await show(here(), { push: false });
  } finally {
    byId("sign-in")?.removeAttribute("hidden");
    byId("token")?.focus();
  }
}

listen(window, "hashchange", enter);
if (localStorage.getItem("cortex-theme")) root.dataset.theme = localStorage.getItem("cortex-theme");
enter().catch(showError).then(keepFresh);
