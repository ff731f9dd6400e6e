// Talks to the server. The key is kept in localStorage, which unlike a cookie belongs to one port.
import { setText } from "./dom.js";

const KEY = "spotter.key";
const PATIENCE_MS = 60000;
const RETRY_MS = 3000;

export const signIn = (key) => localStorage.setItem(KEY, key);
export const isSignedIn = () => localStorage.getItem(KEY) !== null;

export function signOut() {
  localStorage.removeItem(KEY);
  dispatchEvent(new Event("hashchange"));
}

/** Calls back when another tab has signed in or out. */
export function onSignChange(callback) {
  addEventListener("storage", (event) => [KEY, null].includes(event.key) && callback());
}

/** Rejects with an Error whose `code` is the server's, if it gave one. */
export async function call(operation, input) {
  const key = localStorage.getItem(KEY);
  const response = await fetch("api", {
    method: "POST",
    headers: { "X-Spotter-Key": key, "X-Amz-Target": `Web.${operation}` },
    body: JSON.stringify(input),
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => null);
  const output = await response?.json().catch(() => null);
  if (!output) throw new Error("The server does not answer, so this page may be out of date.");
  if (response.ok) return output;
  if (output.__type === "SignedOut" && key === localStorage.getItem(KEY)) signOut();
  throw Object.assign(new Error(output.message), { code: output.__type });
}

/** Shows what has gone wrong, or with nothing, that all is well again. */
export function complain(error) {
  setText(document.getElementById("trouble"), error?.message ?? "");
}

/**
 * Runs `step` now, and again after the milliseconds that it returns, until it returns none or
 * `signal` is aborted. Steps never overlap, and none starts while the tab is hidden. The function
 * that this returns asks for a step at once.
 */
export function poll(signal, step) {
  let timer;
  let busy = false;
  let owed = false;
  let failed = false;
  async function run() {
    clearTimeout(timer);
    owed = busy || document.hidden;
    if (owed || signal.aborted) return;
    busy = true;
    let pause;
    try {
      pause = await step();
      if (failed) complain();
      failed = false;
    } catch (error) {
      if (!signal.aborted) complain(error);
      failed = true;
      pause = RETRY_MS;
    }
    busy = false;
    if (owed || pause !== undefined) timer = setTimeout(run, owed ? 0 : pause);
  }
  document.addEventListener("visibilitychange", () => owed && run(), { signal });
  queueMicrotask(run);
  return run;
}
