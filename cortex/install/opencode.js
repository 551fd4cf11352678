// Cortex's plugin for OpenCode. `cortex install` writes it anew, so changes made here are lost.
// It only carries messages: every decision is made by the `cortex` command. Where that is missing, it does nothing.
import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { createInterface } from "node:readline";

const FIRST_CHOICE = "~/.local/share/cortex/bin/cortex".replace(/^~/, homedir);
const PATIENCE_MS = 30_000;

function start(args, cwd, options) {
  const child = spawn(existsSync(FIRST_CHOICE) ? FIRST_CHOICE : "cortex", args, { cwd, ...options });
  child.stdin?.on("error", () => {});
  return child;
}

// Anything that a hook throws refuses the call, so a failure here is a pass.
function hook(payload) {
  return new Promise((resolve) => {
    // The `timeout` option's timer would outlast a command that fails to start, and keep the process from exiting.
    const options = { stdio: ["pipe", "pipe", "ignore"], signal: AbortSignal.timeout(PATIENCE_MS) };
    const child = start(["hook", "--agent", "opencode"], payload.cwd, options);
    let text = "";
    child.on("error", () => resolve("{}")).on("close", () => resolve(text));
    child.stdout.setEncoding("utf8").on("data", (chunk) => (text += chunk));
    child.stdin.end(JSON.stringify(payload));
  })
    .then((text) => JSON.parse(text) ?? {})
    .catch(() => ({}));
}

// One process serves every chat. It ends when its input closes, and is started again if it dies.
function connect(cwd) {
  const waiting = new Map();
  const asking = new Map();
  let child;
  let count = 0;

  function open() {
    const opened = start(["bridge"], cwd, { stdio: "pipe" });
    let complaint = "";
    const lost = (cause) => {
      if (child !== opened) return;
      child = undefined;
      for (const answer of waiting.values()) answer({ error: `cortex: ${complaint.trim() || cause}` });
    };
    opened.on("error", (error) => lost(error.message)).on("close", (code, signal) => lost(`exit ${signal ?? code}`));
    opened.stderr.on("data", (chunk) => (complaint = (complaint + chunk).slice(-2000)));
    createInterface({ input: opened.stdout }).on("line", (line) => {
      try {
        const reply = JSON.parse(line);
        (reply.question ? asking : waiting).get(reply.id)?.(reply);
      } catch {
        complaint = line;
      }
    });
    return opened;
  }

  const send = (message) => child?.stdin.write(JSON.stringify(message) + "\n");
  const hold = (verb) => [child, child?.stdin, child?.stdout, child?.stderr].forEach((part) => part?.[verb]?.());

  async function request(message, signal, ask) {
    signal?.throwIfAborted();
    child ??= open();
    const id = ++count;
    const abort = () => send({ id, method: "abort" });
    signal?.addEventListener("abort", abort);
    asking.set(id, async ({ question, prompts }) => {
      const asker = child; // one that is started later counts its questions anew
      const approved = await ask(prompts);
      if (child === asker) send({ id, method: "answer", question, approved });
    });
    hold("ref");
    const reply = await new Promise((answer) => (waiting.set(id, answer), send({ id, ...message })));
    signal?.removeEventListener("abort", abort);
    waiting.delete(id);
    asking.delete(id);
    if (!waiting.size) hold("unref");
    if (reply.error) throw new Error(reply.error);
    return reply;
  }

  return { request, close: () => child?.stdin.end() };
}

const attachment = ({ media_type: mime, data }) => ({ type: "file", mime, url: `data:${mime};base64,${data}` });

// The permissions that OpenCode holds for this call. Without them, Cortex reads them from OpenCode's files.
async function permissionsOf(client, { agent, sessionID }) {
  const [agents, session] = await Promise.all([client.app.agents(), client.session.get({ path: { id: sessionID } })]);
  return [...agents.data.find(({ name }) => name === agent).permission, ...(session.data.permission ?? [])];
}

// OpenCode's terminal takes the command or path that a prompt shows from the arguments of the call that asks.
// So they are added to that call while it waits. Returns the function that takes them away again.
async function showInPrompt(client, { sessionID, messageID, callID }, input) {
  async function change(update) {
    const { data } = await client.session.message({ path: { id: sessionID, messageID } });
    const part = data.parts.find((one) => one.callID === callID);
    const body = { ...part, state: { ...part.state, input: update(part.state.input) } };
    const url = `/session/${sessionID}/message/${messageID}/part/${part.id}`;
    await client._client.patch({ url, body, headers: { "Content-Type": "application/json" } });
    return part.state.input;
  }
  const original = await change((given) => ({ ...given, ...input }));
  return () => change(() => original); // the call may have ended by then
}

// Cortex sends only what OpenCode's own permissions ask about: anything else would pass here without a prompt.
async function askUser(client, context, prompts, feedback) {
  for (const { ask, input } of prompts) {
    const restore = await showInPrompt(client, context, input).catch(() => undefined);
    try {
      await context.ask(ask);
    } catch (error) {
      if (error?.feedback) feedback.push(error.message); // it quotes what the user typed with the refusal
      return false;
    } finally {
      await restore?.().catch(() => {});
    }
  }
  return true;
}

export const Cortex = async (input) => {
  // The user's copy and the project's are both loaded, with the same input.
  const served = (globalThis[Symbol.for("cortex.served")] ??= new WeakSet());
  if (served.has(input)) return {};
  served.add(input);

  const cwd = input.directory;
  const bridge = connect(cwd);
  let timer;
  const tooLate = new Promise((resolve) => (timer = setTimeout(resolve, PATIENCE_MS)));
  const about = await Promise.race([bridge.request({ method: "describe" }), tooLate]).catch(() => undefined);
  clearTimeout(timer);

  const tool = {};
  for (const [name, description] of Object.entries(about?.tools ?? {})) {
    const execute = async (args, context) => {
      await context.ask?.({ permission: "code_mode", patterns: ["*"], always: ["*"], metadata: {} });
      const rules = await permissionsOf(input.client, context).catch(() => undefined);
      const { sessionID: session, agent } = context;
      const message = { method: "run", session, agent, args, rules, can_ask: Boolean(context.ask) };
      const feedback = [];
      const ask = (prompts) => askUser(input.client, context, prompts, feedback);
      const { text, images } = await bridge.request(message, context.abort, ask);
      const output = [text, ...feedback].join("\n\n");
      return images?.length ? { output, attachments: images.map(attachment) } : output;
    };
    tool[name] = { description, args: about.schema.properties, execute };
  }
  const call = ({ sessionID, callID, tool }) => ({ session: sessionID, call: callID, tool, cwd });
  // A tool that throws skips `tool.execute.after`. Only an event tells of it, which OpenCode does not wait for and
  // which has no result to add to, so its note goes out with the chat's next result.
  const running = new Map();
  const notes = new Map();
  let reported = Promise.resolve();
  const key = ({ sessionID, callID }) => `${sessionID}/${callID}`;

  function reportFailure(part) {
    const args = running.get(key(part));
    if (!running.delete(key(part))) return;
    reported = reported.then(async () => {
      const { note } = await hook({ event: "after", ...call(part), args, output: part.state.error, failed: true });
      if (note) notes.set(part.sessionID, [...(notes.get(part.sessionID) ?? []), note]);
    });
  }

  function takeNotes(sessionID, last) {
    const all = new Set([...(notes.get(sessionID) ?? []), last]);
    notes.delete(sessionID);
    return [...all].filter(Boolean).join("\n");
  }

  return {
    tool,
    // Given as `args` alone, every argument would be required.
    "tool.definition": async ({ toolID }, output) => {
      if (Object.hasOwn(tool, toolID)) output.jsonSchema = about.schema;
    },
    "experimental.chat.system.transform": async (_, output) => {
      if (about) output.system.push(about.guide);
    },
    "tool.execute.before": async (details, output) => {
      await reported;
      const answer = await hook({ event: "before", ...call(details), args: output.args });
      if (answer.action === "deny") throw new Error(answer.reason);
      if (answer.action === "modify") Object.assign(output.args, answer.args); // a new object would be ignored
      running.set(key(details), output.args);
    },
    "tool.execute.after": async (details, output) => {
      running.delete(key(details));
      const parts = Array.isArray(output?.content) ? output.content : undefined; // an MCP tool's result
      const text = parts?.map((part) => part.text ?? "").join("\n") ?? output?.output;
      const result = { args: details.args, output: text, exit_code: output?.metadata?.exit, failed: output?.isError };
      const note = takeNotes(details.sessionID, (await hook({ event: "after", ...call(details), ...result })).note);
      if (note && parts) parts.push({ type: "text", text: note });
      else if (note && output) output.output = `${output.output ?? ""}\n\n${note}`;
    },
    "chat.message": async ({ sessionID }, message) => {
      const typed = (message?.parts ?? []).filter((part) => part.type === "text" && !part.synthetic);
      await reported;
      notes.delete(sessionID);
      await hook({ event: "prompt", session: sessionID, cwd, output: typed.map((part) => part.text).join("\n") });
    },
    event: async ({ event }) => {
      const part = event.type === "message.part.updated" ? event.properties.part : undefined;
      if (part?.type === "tool" && part.state?.status === "error") reportFailure(part);
      if (event.type === "session.idle") {
        await reported;
        await hook({ event: "stop", session: event.properties.sessionID, cwd });
      }
      if (event.type === "server.instance.disposed") bridge.close();
    },
  };
};
