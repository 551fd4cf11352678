// Talk to the server. The key is kept in localStorage, which, unlike a cookie, no other port can see.

export const KEY = "cortex-key";

export class SignedOutError extends Error {}

export const hasKey = () => localStorage.getItem(KEY) !== null;

export async function callServer(method, url, body, signal) {
  const headers = { Accept: "text/html", Authorization: `Bearer ${localStorage.getItem(KEY)}` };
  const response = await fetch(url, { method, body, headers, signal });
  if (response.status === 401) throw new SignedOutError("Cortex has been restarted. Sign in again.");
  return response;
}

// The HTML at a private `/ui` route. Throws with the server's message if the request fails.
export async function fetchPart(url, method = "GET", body) {
  const response = await callServer(method, url, body);
  if (!response.ok) throw new Error((await response.json()).error);
  return parse(await response.text()).body;
}

// Trade a token for a key that lasts until the browser signs out or the server stops. Returns whether it was accepted.
export async function signIn(token) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.trim()));
  const response = await fetch("/ui/session", { method: "POST", headers: { "x-reflex-token": bytes } });
  if (response.ok) localStorage.setItem(KEY, (await response.json()).key);
  return response.ok;
}

// The browser forgets its key even if the server cannot be told.
export async function signOut() {
  await callServer("DELETE", "/ui/session").catch(() => {});
  localStorage.removeItem(KEY);
}

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");
