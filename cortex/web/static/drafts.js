// Unsaved edits, kept in localStorage so that they outlast the tab, the server and the sign-in.
//
// A draft is { format, agent, name, text, base, version, time }. `agent` is empty for a new one, and `base` and
// `version` are the saved text that the edits started from. Each editor writes under a key of its own, so two tabs
// never overwrite each other.

const PREFIX = "cortex-draft:";
const OWN = "cortex-last-draft"; // in sessionStorage: the key that this tab wrote last
const FORMAT = 1;

const keys = () => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));

export const newKey = () => PREFIX + crypto.randomUUID();
export const isDraftKey = (key) => Boolean(key?.startsWith(PREFIX));
export const drop = (key) => localStorage.removeItem(key);
export const dropAll = () => keys().forEach(drop);
export const prefer = (key) => sessionStorage.setItem(OWN, key);

// Newest first, each with its `key`. A draft of another format is left alone.
export function all() {
  return keys().flatMap(read).sort((one, other) => other.time - one.time);
}

function read(key) {
  try {
    const draft = JSON.parse(localStorage.getItem(key));
    return draft.format === FORMAT && typeof draft.text === "string" ? [{ ...draft, key }] : [];
  } catch {
    return [];
  }
}

// This tab's draft of an agent, or else the newest.
export function find(agent) {
  const drafts = all().filter((draft) => draft.agent === agent);
  return drafts.find(({ key }) => key === sessionStorage.getItem(OWN)) ?? drafts[0];
}

// Returns whether the browser had room for it.
export function keep(key, draft) {
  try {
    localStorage.setItem(key, JSON.stringify({ ...draft, format: FORMAT, time: Date.now() }));
    prefer(key);
    return true;
  } catch {
    return false;
  }
}
