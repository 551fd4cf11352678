// The process that hosts one JavaScript project rule. It writes a greeting, and then answers each line of JSON with one
// line. python_host.py describes the protocol.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

// What the rule prints goes to stderr, so that it cannot be taken for an answer.
const send = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);
process.on("unhandledRejection", (error) => console.error(error));

async function reply(work) {
  let line;
  try {
    line = JSON.stringify(await work()) ?? "null";
  } catch (error) {
    line = JSON.stringify({ error: String(error).slice(0, 300), traceback: String(error?.stack ?? "").slice(0, 4000) });
  }
  send(`${line}\n`);
}

let reflex;
await reply(async () => {
  const exported = await import(pathToFileURL(process.argv[2]).href);
  reflex = exported.default?.default ?? exported.default ?? exported.reflex ?? exported;
  const handles = (one) => Boolean(one?.onToolCall ?? one?.onToolResult);
  if (!handles(reflex)) reflex = Object.values(exported).find(handles) ?? reflex;
  return {
    name: typeof reflex.name === "string" ? reflex.name : "",
    events: ["onToolCall", "onToolResult"].filter((event) => typeof reflex[event] === "function"),
  };
});
for await (const line of createInterface({ input: process.stdin, crlfDelay: Infinity })) {
  const context = JSON.parse(line);
  if (!context.command) delete context.command;
  await reply(() => reflex[context.event](context));
}
process.exit(0);
