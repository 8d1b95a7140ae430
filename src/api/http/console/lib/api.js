// Calls AdminService, as JSON. 64-bit integers are strings, both ways.

const TOKEN = "ackgate.token";
const TIMEOUT_MS = 60_000;

/** Fires `unauthenticated` when the gateway wants another token, and `changed` after a change. */
export const events = new EventTarget();

/** `code` is gRPC's in lower case, or `unreachable` if the gateway did not answer. */
export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (secret) => sessionStorage.setItem(TOKEN, secret);
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

export async function call(method, request, signal) {
  const headers = {
    "Content-Type": "application/json",
    "Ackgate-Console": "1",
    "Ackgate-User": "console",
  };
  const token = sessionStorage.getItem(TOKEN);
  if (token !== null) headers.Authorization = `Bearer ${token}`;
  let response, text;
  try {
    response = await fetch(`api/${method}`, {
      method: "POST",
      headers,
      body: JSON.stringify(request),
      signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(signal ? [signal] : [])]),
    });
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw new ApiError("unreachable", "The gateway does not answer.");
  }
  signal?.throwIfAborted();
  if (response.status === 401 && token === sessionStorage.getItem(TOKEN)) {
    events.dispatchEvent(new Event("unauthenticated"));
  }
  const body = parse(text);
  if (response.ok && body) return body;
  if (typeof body?.code === "string") throw new ApiError(body.code.toLowerCase(), body.message);
  // Not the gateway's own words, but those of a proxy in front of it.
  throw new ApiError("unreachable", `The answer was HTTP ${response.status}, not the gateway's.`);
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Every page of a call. `request` makes the request for a page token. */
export async function* pages(method, request, signal, token = "") {
  do {
    const page = await call(method, request(token), signal);
    yield page;
    token = page.next_page_token;
  } while (token);
}
