import { Defer, type Message, Nak, Terminate } from "ackgate";

const TOO_MANY_REQUESTS = 429;
/** The other client errors that time can cure: Request Timeout and Too Early. */
const PASSING = new Set([408, 425]);

/** Returning acks. If the request itself fails, the error naks and the backoff applies. */
export async function send(url: URL, message: Message): Promise<void> {
  const response = await fetch(url, {
    method: "POST",
    headers: {
      "Content-Type": message.header("Content-Type") ?? "application/json",
      // The same on every attempt, so the receiver can drop repeats. An id may be any text.
      "Idempotency-Key": encodeURIComponent(message.id),
      ...message.traceContext,
    },
    body: message.payload,
    // Following a redirect can turn the POST into a GET, whose 200 would ack an unsent message.
    redirect: "manual",
    // Aborts at the subscription's timeout.
    signal: message.signal,
  });
  await response.body?.cancel();

  const { ok, status, headers } = response;
  if (ok) return;
  const reason = `the receiver answered ${status}`;
  const delayMs = retryAfterMs(headers);
  // The limit is the endpoint's, so all of this tenant's messages wait, and none spends an attempt.
  if (status === TOO_MANY_REQUESTS) throw new Defer(reason, { delayMs, scope: "tenant" });
  if (status >= 400 && status < 500 && !PASSING.has(status)) throw new Terminate(reason);
  throw new Nak(reason, { delayMs });
}

/** `Retry-After` is seconds or a date. With neither, or no wait at all, the backoff decides. */
function retryAfterMs(headers: Headers): number | undefined {
  const value = headers.get("Retry-After") ?? "";
  // A date is by the receiver's clock, which may not agree with ours.
  const now = httpDate(headers.get("Date") ?? "") || Date.now();
  const ms = /^\d+$/.test(value) ? Number(value) * 1000 : httpDate(value) - now;
  return ms > 0 ? ms : undefined;
}

/** `Date.parse` alone takes "1.5" for a date, and a date with no zone for local time. */
function httpDate(text: string): number {
  if (!/^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)/.test(text)) return NaN;
  return Date.parse(text.endsWith("GMT") ? text : `${text} GMT`);
}
