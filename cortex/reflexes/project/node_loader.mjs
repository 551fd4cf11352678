// Lets a rule be TypeScript, and import agentreflex's helpers without installing them. It is given to `node --import`,
// with the paths of the compiler and of typescript.py's cache in its query, and registers its own module hooks.
import { createHash } from "node:crypto";
import { existsSync, readFileSync, statSync } from "node:fs";
import { createRequire, register } from "node:module";
import { fileURLToPath } from "node:url";
import { isMainThread } from "node:worker_threads";
import { convert } from "./node_convert.mjs";

if (isMainThread) register(import.meta.url);

const settings = new URL(import.meta.url).searchParams;
const TYPESCRIPT = /^file:.*\.[cm]?ts$/;

export function resolve(specifier, context, next) {
  const parent = context.parentURL;
  if (["agentreflex", "@agentreflex/core"].includes(specifier)) {
    const directories = createRequire(parent).resolve.paths(specifier);
    // The package `agentreflex` is a command line, so only the other one can be the real helpers.
    if (specifier === "agentreflex" || !directories.some((directory) => existsSync(`${directory}/${specifier}`)))
      return { url: new URL("agentreflex.mjs", import.meta.url).href, shortCircuit: true };
  } else if (/^\.\.?\//.test(specifier) && parent?.startsWith("file:")) {
    const endings = [".ts", ".js", ".mjs", "/index.ts", "/index.js"];
    const names = [specifier, specifier.replace(/js$/, "ts"), ...endings.map((ending) => specifier + ending)];
    const found = names.find((name) => statSync(new URL(name, parent), { throwIfNoEntry: false })?.isFile());
    return next(found ?? specifier, context);
  }
  return next(specifier, context);
}

export function load(url, context, next) {
  if (!TYPESCRIPT.test(url)) return next(url, context);
  const content = readFileSync(new URL(url));
  const converted = cached(content) ?? convert(settings.get("compiler"), content.toString());
  if (converted.error) throw new SyntaxError(`${fileURLToPath(url)}, ${converted.error}`);
  return { source: converted.source, format: converted.format, shortCircuit: true };
}

function cached(content) {
  if (!existsSync(settings.get("cache"))) return undefined;
  const { modules } = JSON.parse(readFileSync(settings.get("cache"), "utf8"));
  return modules[createHash("sha256").update(content).digest("hex")];
}
