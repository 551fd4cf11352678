// The editor's page: check the text while it is typed, keep a draft of it, and save it.
//
//   data-editor   the name of one of the `actions` below, which the button performs
//
// Every page loads this file. Only the editor's loads editor-view.js, and CodeMirror with it.

import { confirmed, showDialog, showError, toast } from "./actions.js";
import { staleness } from "./buttons.js";
import * as drafts from "./drafts.js";
import { here, refresh, show } from "./pages.js";
import { callServer, fetchPart, hasKey, parse } from "./server.js";

const byId = (id) => document.getElementById(id);

// The open editor, or null: { agent, name, view, base, version, key, restored, isKept, timer }. `base` is the saved text
// that the edits started from, `key` is that of its draft, and `restored` that of the draft that it began with. `name`
// is for the list of drafts, and comes from the server, which masks it.
let editing = null;
let opening = null;

const hasUnsavedText = () => Boolean(editing) && editing.view.text() !== editing.base;

export async function mayLeave() {
  if (!hasUnsavedText()) return true;
  if (!(await confirmed("Your changes are not saved.", "Discard them"))) return false;
  editing.view.setText(editing.base); // the next page may fail to load
  return true;
}

// The buttons are there before the editor has loaded, so an early press waits for it.
export async function editorAction(button) {
  await opening;
  await actions[button.dataset.editor](button);
}

const actions = {
  save,
  compare: showConflict,
  add: ({ dataset }) => editing?.view.add(dataset.list, dataset.template),
  suggest: () => editing?.view.suggest(),
  jump: ({ dataset }) => editing?.view.jumpTo(dataset.place),
  async discard() {
    editing.view.setText(editing.base);
    await show(here(), { push: false });
  },
  async reload() {
    byId("details").close();
    if (await mayLeave()) await show(here(), { push: false });
  },
  async forget({ dataset }) {
    if (!(await confirmed("This draft is not saved anywhere else.", "Discard it"))) return;
    drafts.drop(dataset.key);
    listDrafts();
    byId("main").focus();
  },
};

async function open() {
  clearTimeout(editing?.timer);
  editing?.view.destroy();
  editing = null;
  const host = byId("source");
  if (!host) return;
  const { createView } = await import("./editor-view.js");
  if (!host.isConnected) return;
  const { id: agent, version } = host.dataset;
  const saved = byId("saved-text").value;
  for (const { key } of drafts.all().filter((one) => version && one.agent === agent && one.text === saved)) drafts.drop(key);
  const draft = drafts.find(agent);
  const view = createView(host, draft?.text ?? saved, { agent, help: byId("help"), onChange });
  const name = draft?.name ?? byId("verdict").dataset.name;
  editing = { agent, name, view, base: draft?.base ?? saved, version: draft?.version ?? version, key: drafts.newKey(), restored: draft?.key, isKept: true };
  if (draft) {
    // The draft goes on from its own version, so that a newer saved one is a conflict.
    const query = new URLSearchParams({ id: agent, version: draft.version });
    byId("save").dataset.send = `POST /ui/save?${query}`;
    if (agent) byId("elsewhere").dataset.live = `/ui/elsewhere?${query}`;
    setTime(byId("restored"), draft.time);
    byId("restored").hidden = false;
    refresh();
  }
  await check();
}

function onChange() {
  keepDraft();
  checkIn(250);
}

function keepDraft() {
  const { agent, name, view, base, version, key } = editing;
  if (hasUnsavedText() && hasKey()) {
    editing.isKept = drafts.keep(key, { agent, name, text: view.text(), base, version });
    if (editing.isKept) drafts.drop(editing.restored);
  } else {
    dropDraft();
  }
  byId("unkept").hidden = editing.isKept;
}

function dropDraft() {
  [editing.key, editing.restored].forEach(drafts.drop);
  editing.isKept = true;
  byId("restored").hidden = true;
}

function checkIn(milliseconds) {
  clearTimeout(editing.timer);
  editing.timer = setTimeout(() => check().catch(showError), milliseconds);
}

async function check() {
  const asking = editing;
  const text = asking.view.text();
  const response = await callServer("POST", `/ui/preview?id=${asking.agent}`, text).catch(() => null);
  const answer = await response?.text();
  if (editing !== asking || asking.view.text() !== text) return;
  if (!response) return checkIn(2000); // the banner says that the server is gone
  if (!response.ok) throw new Error(JSON.parse(answer).error);
  const fresh = parse(answer);
  const buttons = [...fresh.querySelectorAll("#verdict button")];
  const lines = asking.view.mark(buttons.map((button) => ({ ...button.dataset, message: button.querySelector("span").textContent })));
  buttons.forEach((button, at) => (button.querySelector("strong").textContent = `Line ${lines[at]}`));
  const items = buttons.map((button, at) => [lines[at], button.parentElement]).sort(([one], [other]) => one - other);
  fresh.querySelector("#verdict ul")?.append(...items.map(([, item]) => item));
  const verdict = fresh.getElementById("verdict");
  const { name } = verdict.dataset;
  byId("verdict").dataset.name = name;
  if (name && name !== asking.name) {
    asking.name = name;
    if (drafts.all().some(({ key }) => key === asking.key)) keepDraft();
  }
  if (!verdict.isEqualNode(byId("verdict"))) byId("verdict").replaceChildren(...verdict.childNodes);
  // A text that is half typed keeps the last good diagram, faded.
  const [drawing, freshDrawing] = [document, fresh].map((page) => page.getElementById("drawing"));
  const isValid = freshDrawing.childElementCount > 0;
  if (isValid) drawing.replaceChildren(...freshDrawing.childNodes);
  drawing.classList.toggle("stale", !isValid);
}

async function save(button) {
  if (!editing) return;
  const saving = editing;
  const text = saving.view.text();
  button.ariaBusy = "true";
  try {
    const response = await callServer(...button.dataset.send.split(" "), text);
    const answer = await response.json();
    if (editing !== saving) return;
    if (response.status === 412) toast(answer.error, true);
    if ([409, 412].includes(response.status)) return await showConflict();
    byId("details").close();
    if (answer.problems) saving.view.jumpTo(answer.problems[0].place);
    if (!response.ok) throw new Error(answer.error);
    // Whatever was typed while the request was under way stays in the draft.
    if (saving.view.text() === text) dropDraft();
    saving.base = text;
    toast(answer.message);
    await show(answer.location);
  } finally {
    button.ariaBusy = null;
  }
}

async function showConflict() {
  const { agent, view, base, version } = editing;
  const edit = JSON.stringify({ base: version ? base : "", text: view.text() });
  showDialog(await fetchPart(`/ui/conflict?id=${agent}`, "POST", edit));
}

function listDrafts() {
  const list = byId("drafts");
  if (!list) return;
  const rows = drafts.all().map(({ key, agent, name, time }) => {
    const row = list.querySelector("template").content.firstElementChild.cloneNode(true);
    const link = row.querySelector("a");
    link.textContent = `Continue editing ${name || agent || "a new agent"}`;
    link.setAttribute("href", agent ? `/agents/${encodeURIComponent(agent)}/edit` : "/new");
    link.onclick = () => drafts.prefer(key);
    row.querySelector("button").dataset.key = key;
    setTime(row, time);
    return row;
  });
  list.replaceChildren(...list.querySelectorAll("header, template"), ...rows);
  list.hidden = !rows.length;
}

function setTime(parent, time) {
  parent.querySelector("time").textContent = new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

addEventListener("page-shown", () => {
  listDrafts();
  opening = open().catch(showError);
});

addEventListener("storage", ({ key }) => drafts.isDraftKey(key) && listDrafts());
addEventListener("signed-out", drafts.dropAll);

// Signing in again reloads the page, and the draft comes back then. Signing out in another tab must not be held up.
addEventListener("beforeunload", (event) => {
  if (hasUnsavedText() && hasKey() && !(editing.isKept && staleness() === "signed-out")) event.preventDefault();
});

addEventListener("keydown", (event) => {
  const isSave = event.key?.toLowerCase() === "s" || (event.key === "Enter" && event.target.id === "source");
  if (!editing || !isSave || !(event.ctrlKey || event.metaKey) || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat && !document.querySelector("dialog[open]")) byId("save").click();
}, { capture: true });
