// Serve one JavaScript reflex: a greeting, then one line of JSON for each line.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

// The reflex's own printing must not get in among the answers.
const send = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);
process.on("unhandledRejection", (error) => console.error(error));

async function reply(work) {
  let line;
  try {
    line = JSON.stringify(await work()) ?? "null";
  } catch (error) {
    line = JSON.stringify({ error: String(error).slice(0, 300) });
  }
  send(`${line}\n`);
}

let reflex;
await reply(async () => {
  const exported = await import(pathToFileURL(process.argv[2]).href);
  reflex = exported.default?.default ?? exported.default ?? exported.reflex ?? exported;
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
