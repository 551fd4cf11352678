// What a rule gets if it imports "agentreflex" or "@agentreflex/core", and has not installed it.
import { relative, resolve } from "node:path";

export const defineReflex = (rule) => rule;

const withReason = (action) => (reason) => ({ action, reason });
export const [deny, ask, block] = ["deny", "ask", "block"].map(withReason);
export const [pass, none] = ["pass", "none"].map((action) => () => ({ action }));
export const modify = (args, reason) => ({ ...withReason("modify")(reason), args });
export const inject = (context) => ({ action: "inject", context });

const QUOTED = /'([^']*)'|"((?:\\[^]|[^"\\])*)"|\\([^])/g;
const SIMPLE_COMMAND = new RegExp(`(?:${QUOTED.source}|[<>]&|&>|[^;&|()\`\\n])+`, "g");
const WORD = new RegExp(`(?:${QUOTED.source}|\\S)+`, "g");

const unquoted = (word) =>
  word.replace(QUOTED, (_, single, double, escaped) => single ?? escaped ?? double.replace(/\\(["\\$`])/g, "$1"));

// The simple commands of a line, each with its text and its words. Nothing is expanded.
export function parseCommand(line = "") {
  const texts = (line.replaceAll("\\\n", "").match(SIMPLE_COMMAND) ?? []).map((text) => text.trim());
  return texts.filter(Boolean).map((raw) => ({ raw, argv: raw.match(WORD).map(unquoted) }));
}

function matchesAny(text, globs, wildcards) {
  const translate = (glob) => glob.replace(/\*\*\/|\/\*\*$|\*\*|[^\w\s]/g, (part) => wildcards[part] ?? `\\${part}`);
  return [globs].flat().some((glob) => new RegExp(`^${translate(glob)}$`, "s").test(text));
}

export function commandMatches(line, globs) {
  const wildcards = { "**/": ".*/", "/**": "/.*", "**": ".*", "*": ".*", "?": "." };
  return [line, ...parseCommand(line).map(({ raw }) => raw)].some((text) => matchesAny(text, globs, wildcards));
}

export function pathMatchesGlob(file, globs, cwd) {
  const name = relative(cwd, resolve(cwd, file));
  const wildcards = { "**/": "(.*/)?", "/**": "(/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]" };
  const plain = [globs].flat().map((glob) => glob.replace(/^\.\//, ""));
  return name.split("/")[0] !== ".." && matchesAny(name, plain, wildcards);
}
