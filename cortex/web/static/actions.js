// Send what a button's attributes say, and show the dialogs that come before it.
//
//   data-send="METHOD URL"   the request. The answer may have a `message` to show and a `location` to go to
//   data-body                the id of the field whose value is the request's body
//   data-confirm             a question to ask first
//   data-force               the label of a button that repeats the request with `force=true` after a 409
//   data-dialog              a URL whose HTML is shown in a dialog; `data-fields` is the id of a form to add to it
//   data-retry               the URL of the dialog to show after a 412
//
// A 412 means that the page was out of date. Nothing has been done then.

import { holdAllIn } from "./buttons.js";
import { refresh, show } from "./pages.js";
import { callServer, fetchPart, SignedOutError } from "./server.js";

const byId = (id) => document.getElementById(id);
let toastTimer;

export function toast(message, isFailure = false) {
  byId("toast").textContent = message;
  byId("toast").classList.toggle("failure", isFailure);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), isFailure ? 8000 : 3000);
}

export function showError(error) {
  byId("details").close(); // it would cover the message
  if (error instanceof TypeError || error instanceof SignedOutError) refresh();
  toast(error instanceof TypeError ? "Cortex does not answer." : error.message, true);
}

export function confirmed(question, answer) {
  const dialog = byId("question");
  byId("question-text").textContent = question;
  dialog.querySelector("[value=yes]").textContent = answer;
  dialog.returnValue = "";
  dialog.showModal();
  holdAllIn(dialog);
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

// The HTML has a heading with the id `details-title`, and a button without `data-send` that closes the dialog.
export function openDialog(button) {
  const fields = button.dataset.fields ? `&${new URLSearchParams(new FormData(byId(button.dataset.fields)))}` : "";
  return whileBusy(button, async () => showDialog(await fetchPart(button.dataset.dialog + fields)));
}

export function showDialog(content) {
  const dialog = byId("details");
  dialog.replaceChildren(...content.childNodes);
  dialog.onclose = () => dialog.open || dialog.replaceChildren();
  dialog.showModal();
  dialog.querySelector("[autofocus]")?.focus({ preventScroll: true }); // it may have been open already
  dialog.scrollTo(0, 0);
  holdAllIn(dialog);
}

export async function send(button) {
  const { send: request, body, confirm, force, retry } = button.dataset;
  if (confirm && !(await confirmed(confirm, button.textContent.trim()))) return;
  const [method, url] = request.split(" ");
  await whileBusy(button, async () => {
    let response = await callServer(method, url, byId(body)?.value);
    if (response.status === 409 && force) {
      if (!(await confirmed((await response.json()).error, force))) return;
      response = await callServer(method, `${url}&force=true`, byId(body)?.value);
    }
    if (response.status === 412 && retry) return showDialog(await fetchPart(retry));
    const answer = await response.json();
    byId("details").close();
    if (response.status === 412) await refresh();
    if (!response.ok) throw new Error(answer.error);
    if (answer.message) toast(answer.message);
    await (answer.location ? show(answer.location) : refresh());
  });
}

async function whileBusy(button, work) {
  button.ariaBusy = "true";
  try {
    await work();
  } finally {
    button.ariaBusy = null;
  }
}
