// Completion, help and templates. This file finds the place in the text; the server says what belongs there.

import { child, dataOf, formatted, insertion, isJson, locate, members, replacement, rootOf, selectionAfter } from "./editor-json.js";
import { callServer } from "./server.js";
import { EditorView, Facet, pickedCompletion, startCompletion } from "./vendor/codemirror.js";

export const agentId = Facet.define({ combine: ([id]) => id });

// Resolves to { help, keys, values, variables, failureBranch }, each option being { label, value, detail, info }.
async function ask(state, path) {
  const body = JSON.stringify({ document: dataOf(state, rootOf(state)), path }, (_, value) => value?.toWellFormed?.() ?? value);
  const response = await callServer("POST", `/ui/suggest?id=${state.facet(agentId)}`, body);
  if (!response.ok) throw new Error((await response.json()).error);
  return response.json();
}

// Help and completion just stay away while the server is gone, which the page's banner reports.
const askQuietly = (state, path) => ask(state, path).catch(() => null);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const prose = (text) => element("div", ...text.split("`").map((part, at) => (at % 2 ? element("code", part) : part)));

// The help for the key or the object at a position, as an element, or null.
export async function helpAt(state, position) {
  const { path, member } = locate(state, position);
  const help = (await askQuietly(state, member ? [...path, member.key] : path))?.help;
  return help ? element("div", element("strong", help.label), " ", element("span", help.detail), " ", prose(help.info)) : null;
}

export async function hoverHelp({ state }, position) {
  const { member } = locate(state, position);
  const dom = member && (await helpAt(state, position));
  if (!dom) return null;
  dom.className = "help";
  const { from, to } = [member.name, member.value].find((node) => node?.from <= position && position <= node.to) ?? member;
  return { pos: from, end: Math.min(to, state.doc.lineAt(from).to), above: true, create: () => ({ dom }) };
}

// What is being typed at the cursor: a string, which may not be closed yet, or else a bare word.
// `from` and `to` span all of it, and `start` is where its content begins.
function tokenAt(state, position) {
  const line = state.doc.lineAt(position);
  const column = position - line.from;
  for (const found of line.text.matchAll(/"(?:[^"\\]|\\.)*("?)/g)) {
    const end = found.index + found[0].length;
    if (found.index >= column || column > end - found[1].length) continue;
    const from = line.from + found.index;
    return { isString: true, from, start: from + 1, to: found[1] ? line.from + end : position };
  }
  const from = position - line.text.slice(0, column).match(/[\w-]*$/)[0].length;
  return { isString: false, from, start: from, to: position + line.text.slice(column).match(/^[\w-]*/)[0].length };
}

export async function complete({ state, pos, explicit }) {
  const token = tokenAt(state, pos);
  const typed = state.sliceDoc(token.start, pos);
  const before = state.sliceDoc(0, token.from).trimEnd();
  const isValue = before.endsWith(":");
  if (!explicit && !token.isString && !typed && !isValue) return null; // after a bracket or a comma, Enter starts a line
  // An unfinished token can throw the parser off, so the tree is read with a finished one in its place.
  const blank = state.update({ changes: { from: token.from, to: token.to, insert: isValue || token.isString ? '""' : "" } }).state;
  const { path, container, member } = locate(blank, token.from);
  if (!container) return null;
  if (container.name === "Object" && !isValue) return completeKey(state, token, path);

  const index = members(blank, container).filter(({ from }) => from < token.from).length;
  const answer = await askQuietly(blank, [...path, container.name === "Array" ? index : (member?.key ?? "")]);
  if (!answer) return null;
  const [, opened] = typed.match(/\{\{\s*([\w.[\]-]*)$/) ?? [];
  if (opened !== undefined) return result(pos - opened.length, answer.variables, writeVariable(""));
  if (answer.values.length) return result(token.start, answer.values, ({ value }, now) => replacement(now.state, now.from, now.to, (indent) => formatted(value, indent)));
  return explicit && token.isString ? result(pos, answer.variables, writeVariable("{{")) : null;
}

async function completeKey(state, token, path) {
  const isRenaming = /^\s*:/.test(state.sliceDoc(token.to));
  const blank = state.update({ changes: { from: token.from, to: token.to, insert: isRenaming ? '""' : "" } }).state;
  const answer = await askQuietly(blank, path);
  if (!answer) return null;
  const write = ({ label, value, isTemplate }, now) => {
    if (isTemplate) {
      const { from, to } = locate(now.state, now.from).container;
      return replacement(now.state, from, to, (indent) => formatted(value, indent));
    }
    if (isRenaming) return { from: now.from, to: now.to, insert: JSON.stringify(label) };
    return replacement(now.state, now.from, now.to, () => `${JSON.stringify(label)}: ${JSON.stringify(value)}`);
  };
  // In empty braces, a template can take the place of the whole object.
  const isEmpty = !members(blank, locate(blank, token.from).container).length;
  const templates = isEmpty ? answer.values.map((option) => ({ ...option, isTemplate: true })) : [];
  return result(token.start, [...templates, ...answer.keys], write);
}

const writeVariable = (opening) => ({ label }, { state, start, position }) => {
  const [rest] = opening ? [""] : state.sliceDoc(position, state.doc.lineAt(position).to).match(/^(?:[\w.[\]-]*\s*\}\})?/);
  const insert = `${opening}${label}}}`;
  return { from: start, to: position + rest.length, insert, selection: { anchor: start + insert.length } };
};

// `write` gives the change for an option. It gets the token as it is by then, since the user may have typed on.
function result(from, options, write) {
  const apply = (option) => (view, completion, start, position) => {
    const change = write(option, { ...tokenAt(view.state, position), state: view.state, start, position });
    const isFinal = typeof option.value === "string" && option.value && !/ text$/.test(option.value);
    const selection = change.selection ?? (isFinal ? endOf(change, option.value) : textOrValue(change));
    view.dispatch({ changes: change, selection, scrollIntoView: true, userEvent: "input.complete", annotations: pickedCompletion.of(completion) });
    if (/: (""|\[\]),?$/.test(change.insert)) startCompletion(view); // go on to the key's value
  };
  const shown = options.map((option) => ({ label: option.label, detail: option.detail, info: option.info ? () => prose(option.info) : undefined, apply: apply(option) }));
  return { from, options: shown };
}

// After a chosen value the cursor goes behind it, unless there is more to type in it.
const endOf = ({ from, insert }, value) => ({ anchor: from + insert.lastIndexOf('"') + (/[/]$|\.\w+$/.test(value) ? 0 : 1) });

// Of a condition such as `tests.stdout contains text`, only the last word is left to fill in.
function textOrValue(change) {
  const { anchor, head } = selectionAfter(change);
  const [word] = change.insert.slice(anchor - change.from, head - change.from).match(/(?<=(?:==|contains) )text\w*$/) ?? [];
  return word ? { anchor: head - word.length, head } : { anchor, head };
}

// Add a template to `steps`, `triggers`, `chain` or a step's `route`. The list is made if it is missing.
export async function addTemplate(view, list, label) {
  const { state } = view;
  const root = rootOf(state);
  if (!isJson(state) || root.name !== "Object") throw new Error("The text is not a JSON object. Fix that first.");
  const steps = members(state, child(state, root, "steps")).map((member) => ({ ...member, data: dataOf(state, member.value) }));
  const current = steps.find(({ from, to }) => from <= state.selection.main.head && state.selection.main.head <= to);
  const isWork = (step) => step?.value.name === "Object" && step.data.type !== "end";

  const step = isWork(current) ? current : steps.slice(0, current?.key).findLast(isWork);
  if (list === "route" && !step) throw new Error("A route belongs to a step that is not an end. Add such a step first.");
  const [owner, path] = list === "route" ? [step.value, ["steps", step.key, list]] : [root, [list]];
  const target = child(state, owner, list);
  if (target && target.name !== "Array") throw new Error(`"${list}" is not a list. Fix that first.`);

  // A step after an end, or a route after `default`, would never be reached.
  const items = dataOf(state, target) ?? [];
  let index = items.length;
  if (list === "steps" && label !== "end") index = step ? step.key + 1 : 0;
  if (list === "route" && items.at(-1)?.when?.trim?.() === "default") index--;

  const { values, failureBranch } = await ask(state, [...path, index]);
  const value = failureBranch?.route ?? values.find((option) => option.label === label).value;
  if (view.state.doc !== state.doc) return addTemplate(view, list, label);
  const change = target
    ? insertion(state, target, index, (indent) => formatted(value, indent))
    : insertion(state, owner, Infinity, (indent) => `"${list}": ${formatted([value], indent)}`);
  const selection = textOrValue(change);
  const changes = failureBranch ? failureChanges(state, owner, failureBranch.steps) : [];
  view.dispatch({ changes }, { changes: change, selection, userEvent: "input.template", effects: EditorView.scrollIntoView(selection.anchor, { y: "center" }) });
  view.focus();
  if (value.agentId) startCompletion(view);
}

// What a route on a step's failure needs to work: `allowFailure`, and the steps that it leads to.
function failureChanges(state, step, added) {
  const allowed = child(state, step, "allowFailure");
  return [
    allowed ? { from: allowed.from, to: allowed.to, insert: "true" } : insertion(state, step, Infinity, () => '"allowFailure": true'),
    insertion(state, child(state, rootOf(state), "steps"), Infinity, (indent) => added.map((one) => formatted(one, indent)).join(`,\n${indent}`)),
  ];
}
