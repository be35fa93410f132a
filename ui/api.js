// The AM's JSON API, with the token from the sign-in link.

const KEY = "heddle-token";
const RETRY_MS = 2000;
let clockOffsetMs = 0;

export class Refusal extends Error {
  constructor(status, failure) {
    super(failure.message);
    Object.assign(this, { status, fix: failure.fix });
  }
}

export const keepToken = (token) => (token ? localStorage.setItem(KEY, token) : localStorage.removeItem(KEY));

// By the AM's clock.
export const now = () => Date.now() + clockOffsetMs;

async function send(method, path, signal) {
  const token = localStorage.getItem(KEY);
  const headers = token ? { authorization: `Bearer ${encodeURIComponent(token)}` } : {};
  const response = await fetch(`api/v1/${path}`, { method, headers, signal });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ error: { message: response.statusText } }));
  throw new Refusal(response.status, body.error);
}

export const get = async (path, signal) => (await send("GET", path, signal)).json();
export const post = (path) => send("POST", path);

export async function session(signal) {
  const found = await get("session", signal);
  clockOffsetMs = found.now_ms - Date.now();
  return found;
}

// Hands over the rows of a stream of events as they come. True if the stream said that it had ended.
export async function follow(path, signal, take) {
  const reader = (await send("GET", path, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const events = (rest + piece.value).split("\n\n");
    rest = events.pop();
    take(events.filter((event) => event.startsWith("data: ")).map((event) => JSON.parse(event.slice(6))));
    if (events.some((event) => event.startsWith("event: end"))) return true;
  }
  return false;
}

// Does `work` again and again, until it gives true or the page is left. A hidden page asks for nothing.
export async function repeat(page, periodMs, work) {
  while (!page.signal.aborted) {
    let pauseMs = periodMs;
    try {
      const isDone = document.hidden ? false : await work();
      if (!page.signal.aborted) page.report(null);
      if (isDone === true) return;
    } catch (error) {
      if (!page.signal.aborted) page.report(error);
      pauseMs = Math.max(periodMs, RETRY_MS);
    }
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }
}
