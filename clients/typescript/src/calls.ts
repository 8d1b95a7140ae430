/** The two kinds of handler, and what the end of a call means. The test kit shares this. */

import type { Message } from "./message.js";
import { isError } from "./verdicts.js";

/**
 * Returning acks. Throwing `Terminate`, `Defer` or `Nak` gives that verdict, and anything else
 * that is thrown naks. A promise is awaited.
 */
export type Handler = (message: Message) => unknown;

/** The messages of a batch that did not succeed, each with what a `Handler` would have thrown. */
export type Failures = ReadonlyMap<Message, unknown>;

export interface BatchContext {
  /** Aborts once every lease of the batch is gone. Each message also has a signal of its own. */
  readonly signal: AbortSignal;
  /** Restarts the timeout of every message in the batch. */
  readonly progress: () => void;
}

/**
 * Returning acks all the messages, and throwing gives all the same verdict. To give each its own,
 * return the `Failures`: the rest are acked.
 */
export type BatchHandler = (
  messages: Message[],
  batch: BatchContext,
  // eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- it may return nothing
) => void | Failures | PromiseLike<void | Failures>;

export function checkHandler(handler: unknown): void {
  if (typeof handler !== "function") throw new TypeError("a handler must be a function");
  if (Object.prototype.toString.call(handler).includes("Generator")) {
    throw new TypeError("a handler cannot be a generator: its body would never run");
  }
}

/** An error that is returned counts as thrown, since an ack would lose the message. */
export function checkResult(result: unknown): void {
  if (result !== undefined && isError(result)) throw result;
}

/** Reads what a batch handler returned. Throws if all the messages have failed. */
export function failuresIn(result: unknown, messages: readonly Message[]): Failures | undefined {
  checkResult(result);
  if (Array.isArray(result) && result.some(isFailure)) {
    throw new TypeError("a batch handler must return its failures as a Map from message to error");
  }
  if (!(result instanceof Map)) return undefined;
  const known = new Set<unknown>(messages);
  for (const key of result.keys()) {
    if (!known.has(key)) {
      throw new TypeError("the keys of a batch's failures must be its messages, and not their ids");
    }
  }
  return result as Failures;
}

/** An error, or a rejection from `Promise.allSettled`. */
function isFailure(item: unknown): boolean {
  return isError(item) || (item as { status?: unknown } | undefined)?.status === "rejected";
}
