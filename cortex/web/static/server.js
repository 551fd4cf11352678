// Talk to the server. The key is kept in localStorage, which, unlike a cookie, no other port can see.

const KEY = "cortex-key";

export const hasKey = () => localStorage.getItem(KEY) !== null;

export async function callServer(method, url, body) {
  const response = await fetch(url, {
    method,
    body,
    headers: { Accept: "text/html", Authorization: `Bearer ${localStorage.getItem(KEY)}` },
  });
  if (response.status === 401) {
    localStorage.removeItem(KEY);
    dispatchEvent(new Event("signed-out"));
    throw new Error("Sign in again: Cortex has been restarted.");
  }
  return response;
}

// Trade a token for a key that lasts as long as the server does.
export async function signIn(token) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.trim()));
  const response = await fetch("/ui/session", { method: "POST", headers: { "x-reflex-token": bytes } });
  if (!response.ok) throw new Error("That token is not right.");
  localStorage.setItem(KEY, (await response.json()).key);
}

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");
