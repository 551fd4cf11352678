// Converts TypeScript to JavaScript, without checking types. As a program, it takes the compiler's path as its argument
// and a JSON object of sources on its standard input, and prints an object with the same keys. See typescript.py.
import { readFileSync, realpathSync } from "node:fs";
import module from "node:module";
import { fileURLToPath } from "node:url";

// Gives {source, format}, as a loader must, or {error}.
export function convert(compiler, text) {
  const ts = module.createRequire(import.meta.url)(compiler);
  const compilerOptions = { target: "es2022", module: "preserve" };
  const { outputText: source, diagnostics } = ts.transpileModule(text, { compilerOptions, reportDiagnostics: true });
  const [first] = diagnostics;
  if (first) {
    const line = text.slice(0, first.start).split("\n").length;
    return { error: `line ${line}: ${ts.flattenDiagnosticMessageText(first.messageText, " ")}` };
  }
  // The compiler adds an empty export to a module whose imports were all types.
  const script = source.replace(/^export \{\};$/m, "");
  const isCommonJs = !/^(import|export)\b/m.test(script) && /\b(require\(|module\.exports\b)/.test(script);
  return isCommonJs ? { source: script, format: "commonjs" } : { source, format: "module" };
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  if (module.register) {
    const sources = Object.entries(JSON.parse(readFileSync(0, "utf8")));
    const converted = sources.map(([key, text]) => [key, convert(process.argv[2], text)]);
    console.log(JSON.stringify(Object.fromEntries(converted)));
  } else {
    console.error(`Node ${process.versions.node} is too old: TypeScript needs 20.6 or later.`);
    process.exitCode = 1;
  }
}
