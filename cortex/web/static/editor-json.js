// Read and change JSON text by its syntax tree, which exists even while the text is half typed.
//
// A path is a list of keys and indexes. A place is the server's name for one, such as `steps[1].route[0].next`.

import { ensureSyntaxTree, syntaxTree } from "./vendor/codemirror.js";

const VALUES = ["Object", "Array", "String", "Number", "True", "False", "Null"];

const treeOf = (state) => ensureSyntaxTree(state, state.doc.length, 500) ?? syntaxTree(state);
const isContainer = (node) => node.name === "Object" || node.name === "Array";
const valuesIn = (node) => VALUES.flatMap((name) => node.getChildren(name)).sort((one, other) => one.from - other.from);

export const rootOf = (state) => valuesIn(treeOf(state).topNode)[0];

function parsed(text, fallback) {
  try {
    return JSON.parse(text);
  } catch {
    return fallback;
  }
}

export const isJson = (state) => parsed(state.doc.toString()) !== undefined;

// The members of an object or a list, each as { key, name, value, from, to }. `name` and `value` are nodes.
export function members(state, node) {
  if (node?.name === "Array") return valuesIn(node).map((value, key) => ({ key, value, from: value.from, to: value.to }));
  return (node?.getChildren("Property") ?? []).flatMap((property) => {
    const name = property.getChild("PropertyName");
    return name ? [{ key: dataOf(state, name), name, value: valuesIn(property)[0], from: property.from, to: property.to }] : [];
  });
}

export const child = (state, node, key) => members(state, node).findLast((member) => member.key === key)?.value;

// As much of a node's data as can be read.
export function dataOf(state, node) {
  if (!node) return null;
  if (!isContainer(node)) return parsed(state.sliceDoc(node.from, node.to), "");
  const entries = members(state, node).map(({ key, value }) => [key, dataOf(state, value)]);
  return node.name === "Array" ? entries.map(([, value]) => value) : Object.fromEntries(entries);
}

// The innermost object or list around a position, as { path, container, member }, with the member there if any.
export function locate(state, position) {
  const path = [];
  const isInside = (node) => node && isContainer(node) && node.from < position && (position < node.to || !"]}".includes(node.lastChild.name || "?"));
  let container = rootOf(state);
  if (!isInside(container)) return { path };
  for (;;) {
    const member = members(state, container).find(({ from, to }) => from <= position && position <= to);
    if (!isInside(member?.value)) return { path, container, member };
    path.push(member.key);
    container = member.value;
  }
}

// A function from a place to the range that shows it. A key that is missing is shown at the object that lacks it.
export function rangeFinder(state) {
  const found = new Map();
  const visit = (node, place) => {
    for (const member of members(state, node)) {
      const inner = member.name ? `${place}${place && "."}${member.key}` : `${place}[${member.key}]`;
      found.set(inner, member);
      if (member.value) visit(member.value, inner);
    }
  };
  const root = rootOf(state);
  visit(root, "");
  return (place) => {
    const [, line, column] = place.match(/^line (\d+), column (\d+)$/) ?? [];
    if (line) return characterAt(state.doc.line(Math.min(line, state.doc.lines)), column);
    while (place && !found.has(place)) place = place.slice(0, Math.max(place.lastIndexOf("."), place.lastIndexOf("["), 0));
    const { from, to } = found.get(place) ?? root ?? { from: 0, to: 0 };
    return { from, to: Math.min(to, state.doc.lineAt(from).to) };
  };
}

// The server counts columns in code points.
function characterAt(line, column) {
  const from = line.from + [...line.text].slice(0, column - 1).join("").length;
  const [word] = line.text.slice(from - line.from).match(/^(?:"[^"]*"?|\w+|.)?/u);
  return word ? { from, to: from + word.length } : { from: Math.max(line.from, from - 1), to: from };
}

const indentAt = (state, position) => state.doc.lineAt(position).text.match(/^\s*/)[0];

export const formatted = (value, indent) => JSON.stringify(value, null, 2).replaceAll("\n", `\n${indent}`);

// The change that writes `text(indent)` as the member number `index` of an object or a list, with its comma.
export function insertion(state, container, index, text) {
  const all = members(state, container);
  const outer = indentAt(state, container.from);
  const neighbour = all[index] ?? all.at(-1);
  const hasOwnLine = neighbour && !state.sliceDoc(state.doc.lineAt(neighbour.from).from, neighbour.from).trim();
  const indent = hasOwnLine ? indentAt(state, neighbour.from) : `${outer}  `;
  if (!neighbour) return { from: container.from + 1, to: container.to - 1, insert: `\n${indent}${text(indent)}\n${outer}` };
  if (all[index]) return { from: neighbour.from, insert: `${hasOwnLine ? "" : `\n${indent}`}${text(indent)},\n${indent}` };
  return { from: neighbour.to, insert: `,\n${indent}${text(indent)}` };
}

// The change that writes `text(indent)` over a range in a container, with the commas that its neighbours then need.
export function replacement(state, from, to, text) {
  const before = state.sliceDoc(0, from).trimEnd();
  const needsComma = /^\s*[^\s,\]}:]/.test(state.sliceDoc(to));
  const change = { from, to, insert: text(indentAt(state, from)) + (needsComma ? "," : "") };
  return /[^,:[{]$/.test(before) ? { ...change, from: before.length, insert: `,${state.sliceDoc(before.length, from)}${change.insert}` } : change;
}

// What to select after a change: the inside of its last value, which is the one to fill in.
export function selectionAfter({ from, insert }) {
  const last = [...insert.matchAll(/"(?:[^"\\]|\\.)*"(\s*:)?|\[\]|\{\}|[\w.]+/g)].findLast((found) => !found[1]);
  const isType = /"type": $/.test(insert.slice(0, last.index));
  const [start, end] = [from + last.index, from + last.index + last[0].length];
  if (isType && last[0] !== '""') return { anchor: end };
  return /^["[{]/.test(last[0]) ? { anchor: start + 1, head: end - 1 } : { anchor: start, head: end };
}
