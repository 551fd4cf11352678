// The editor of agent.json: check and draw it while it is typed.

import { callServer, parse } from "./server.js";

let timer;

const source = () => document.getElementById("source");

export const hasUnsavedText = () => Boolean(source()) && source().value !== source().defaultValue;

export function markSaved() {
  if (source()) source().defaultValue = source().value;
}

export function previewSoon(onFailure) {
  clearTimeout(timer);
  timer = setTimeout(() => preview().catch(onFailure), 250);
}

async function preview() {
  const text = source()?.value;
  if (text === undefined) return;
  const response = await callServer("POST", source().dataset.preview, text);
  if (!response.ok) throw new Error((await response.json()).error);
  const fresh = parse(await response.text());
  if (source()?.value !== text) return;
  document.getElementById("verdict").replaceChildren(...fresh.getElementById("verdict").childNodes);
  // A text that is half typed keeps the last good diagram, faded.
  const [drawing, freshDrawing] = [document, fresh].map((page) => page.getElementById("drawing"));
  const isValid = freshDrawing.childElementCount > 0;
  if (isValid) drawing.replaceChildren(...freshDrawing.childNodes);
  drawing.classList.toggle("stale", !isValid);
}
