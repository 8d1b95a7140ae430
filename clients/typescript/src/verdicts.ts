/** What a handler throws to choose its verdict, and the verdict that anything thrown becomes. */

import { types } from "node:util";

import { clampDelay } from "./numbers.js";

const MAX_CAUSES = 3;
const reasonBytes = Buffer.alloc(1024);

const SCOPES = ["message", "tenant", "subscription"] as const;

/** What waits for as long as a deferred message does. */
export type DeferScope = (typeof SCOPES)[number];

/** What the gateway is told of a message. */
export type Verdict =
  | { readonly kind: "ack" }
  | {
      readonly kind: "nak" | "defer";
      readonly reason: string;
      readonly delayMs?: number;
      /** Set on a defer that holds more than its message. */
      readonly scope?: DeferScope;
    }
  | { readonly kind: "terminate"; readonly reason: string };

export const ACK: Verdict = Object.freeze({ kind: "ack" });
export const HAND_BACK: Verdict = Object.freeze({ kind: "defer", reason: "", delayMs: 0 });

export interface RetryOptions {
  /** How long until the next delivery. By default the subscription's backoff decides. */
  delayMs?: number | undefined;
  cause?: unknown;
}

export interface DeferOptions extends RetryOptions {
  /** With "tenant" or "subscription", all messages of that scope wait as long. */
  scope?: DeferScope | undefined;
}

/** No retry can help. The message becomes a dead letter. */
export class Terminate extends Error {
  override readonly name: string = "Terminate";
}

class Retry extends Error {
  readonly delayMs: number | undefined;

  constructor(reason?: string, options: RetryOptions = {}) {
    super(reason, options);
    this.delayMs = options.delayMs === undefined ? undefined : clampDelay(options.delayMs);
  }
}

/** The attempt failed, and a later one may succeed. Spends an attempt. */
export class Nak extends Retry {
  override readonly name: string = "Nak";
}

/** Not now: something that the work needs is not there yet. Spends no attempt. */
export class Defer extends Retry {
  override readonly name: string = "Defer";
  readonly scope: DeferScope;

  constructor(reason?: string, options: DeferOptions = {}) {
    super(reason, options);
    this.scope = options.scope ?? "message";
    if (!SCOPES.includes(this.scope)) {
      throw new TypeError('scope must be "message", "tenant" or "subscription"');
    }
  }
}

/** Also true of an error from another realm, as under Jest. */
export function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

/** Whether the handler meant it as a verdict, rather than failed. */
export function isChosen(thrown: unknown): boolean {
  return thrown instanceof Terminate || thrown instanceof Retry;
}

/** Never throws, whatever it is given: every delivery needs an outcome. */
export function verdictOf(thrown: unknown): Verdict {
  try {
    if (thrown instanceof Terminate) return { kind: "terminate", reason: cut(thrown.message) };
    if (!(thrown instanceof Retry)) return { kind: "nak", reason: cut(describe(thrown)) };
    const { delayMs } = thrown;
    const scope = thrown instanceof Defer ? thrown.scope : "message";
    return {
      kind: thrown instanceof Defer ? "defer" : "nak",
      reason: cut(thrown.message),
      ...(delayMs !== undefined && { delayMs: clampDelay(delayMs) }),
      ...(scope !== "message" && { scope }),
    };
  } catch {
    return { kind: "nak", reason: "the handler threw something that has no text" };
  }
}

/** With its causes, since "fetch failed" alone tells an operator nothing. */
function describe(thrown: unknown, causes = MAX_CAUSES): string {
  const text = String(thrown);
  const cause = causes > 0 && isError(thrown) ? thrown.cause : undefined;
  return isError(cause) ? `${text}: ${describe(cause, causes - 1)}` : text;
}

/** At most 1 KiB of UTF-8, in whole characters. */
function cut(reason: string): string {
  return reasonBytes.toString("utf8", 0, reasonBytes.write(reason));
}
