// The process that hosts one JavaScript project rule. It writes a greeting, and then answers each line of JSON with one
// line. python_host.py describes the protocol.
import { writeSync } from "node:fs";
import { pathToFileURL } from "node:url";

// What the rule prints goes to stderr, so that it cannot be taken for an answer.
const sendLater = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);
process.on("unhandledRejection", (error) => console.error(error));

// A stream costs more than most rules do, so it gets only what the pipe does not take at once.
function send(line) {
  const data = Buffer.from(`${line}\n`);
  let sent = 0;
  try {
    if (!process.stdout.writableLength) sent = writeSync(1, data);
  } catch (error) {
    if (error.code !== "EAGAIN") throw error;
  }
  if (sent < data.length) sendLater(data.subarray(sent));
}

const failure = (error) =>
  JSON.stringify({ error: String(error).slice(0, 300), traceback: String(error?.stack ?? "").slice(0, 4000) });

// Returns a promise only if the work does.
function reply(work) {
  const encoded = (answer) => JSON.stringify(answer) ?? "null";
  let line;
  try {
    const answer = work();
    if (typeof answer?.then === "function") return Promise.resolve(answer).then(encoded).catch(failure).then(send);
    line = encoded(answer);
  } catch (error) {
    line = failure(error);
  }
  send(line);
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

// Events are answered in order, one at a time.
const lines = [];
let partial = "";
let isAnswering = false;

async function answerAll() {
  isAnswering = true;
  while (lines.length) {
    for (const line of lines.splice(0)) {
      const context = JSON.parse(line);
      if (!context.command) delete context.command;
      const pending = reply(() => reflex[context.event](context));
      if (pending) await pending;
    }
  }
  isAnswering = false;
}

let answered;
process.stdin.on("data", (data) => {
  const parts = data.toString("latin1").split("\n"); // events are ASCII
  parts[0] = partial + parts[0];
  partial = parts.pop();
  for (const line of parts) lines.push(line);
  if (!isAnswering) answered = answerAll();
});
process.stdin.on("end", () => Promise.resolve(answered).finally(() => process.exit(0)));
