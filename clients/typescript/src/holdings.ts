/** The messages of one subscription whose handlers have yet to end, and the way to answer them. */

import { Delivered, type Holder } from "./delivered.js";
import { deliveriesIn } from "./frames.js";
import type { Logger } from "./logger.js";
import type { Command } from "./streams/port.js";
import { ACK, isChosen, isError, type Verdict, verdictOf } from "./verdicts.js";

/** Progress that is reported more often than this is sent together. */
const PROGRESS_GAP_MS = 1;

export class Holdings implements Holder {
  readonly #send: (command: Command) => void;
  readonly #logger: Logger;
  readonly #unfinished = new Map<string, Delivered>();
  #finished: string[] = [];
  readonly #verdicts = new Map<string, Verdict>();
  readonly #progress = new Set<string>();
  readonly #progressSent = new WeakMap<Delivered, number>();
  #flushing = false;

  constructor(
    readonly subscription: string,
    send: (command: Command) => void,
    logger: Logger,
  ) {
    this.#send = send;
    this.#logger = logger;
  }

  get unfinished(): number {
    return this.#unfinished.size;
  }

  /** Each message that this returns needs one `finish`, cancelled or not. */
  accept(frame: Uint8Array): Delivered[] {
    return deliveriesIn(frame).map((delivery) => {
      const message = new Delivered(delivery, this);
      this.#unfinished.set(delivery.lease, message);
      return message;
    });
  }

  /** Cancels these leases, or all. Returns the messages that were not cancelled before. */
  cancel(why: string, leases: Iterable<string> = this.#unfinished.keys()): Delivered[] {
    const messages = [...leases]
      .flatMap((lease) => this.#unfinished.get(lease) ?? [])
      .filter((message) => !message.cancelled);
    for (const message of messages) message.cancel(why);
    if (messages.length > 0) this.#log("warn", `cancelling ${name(messages)}: ${why}`);
    return messages;
  }

  finish(message: Delivered, verdict: Verdict): void {
    const { lease } = message;
    this.#unfinished.delete(lease);
    this.#finished.push(lease);
    if (verdict !== ACK) this.#verdicts.set(lease, verdict);
    this.#flushSoon();
  }

  /** Finishes these messages with what their handler threw. */
  fail(messages: readonly Delivered[], thrown: unknown): void {
    const verdict = verdictOf(thrown);
    for (const message of messages) this.finish(message, verdict);
    if (!isChosen(thrown) && messages.some((message) => !message.cancelled)) {
      this.#log("error", `the handler failed on ${name(messages)} with ${withoutText(thrown)}`);
    }
  }

  progress(messages: readonly Delivered[]): void {
    const now = performance.now();
    let due = false;
    for (const message of messages) {
      if (!this.#unfinished.has(message.lease)) continue;
      this.#progress.add(message.lease);
      if (now - (this.#progressSent.get(message) ?? -Infinity) >= PROGRESS_GAP_MS) {
        this.#progressSent.set(message, now);
        due = true;
      }
    }
    // At once, since the caller may be keeping the event loop from turning.
    if (due) this.flush();
    else this.#flushSoon();
  }

  flush(): void {
    if (this.#progress.size > 0) {
      this.#send({ kind: "progress", leases: [...this.#progress] });
      this.#progress.clear();
    }
    if (this.#finished.length > 0) {
      this.#send({ kind: "finish", leases: this.#finished, verdicts: this.#verdicts });
      this.#finished = [];
      this.#verdicts.clear();
    }
  }

  /** All that ends in one turn of the event loop goes together. */
  #flushSoon(): void {
    if (this.#flushing) return;
    this.#flushing = true;
    setImmediate(() => {
      this.#flushing = false;
      this.flush();
    });
  }

  #log(level: keyof Logger, line: string): void {
    this.#logger[level](`${this.subscription}: ${line}`);
  }
}

function name(messages: readonly Delivered[]): string {
  return String(messages[0]) + (messages.length > 1 ? ` and ${messages.length - 1} more` : "");
}

/** The type and the stack. An error's text often quotes the payload, so only the gateway gets it. */
function withoutText(thrown: unknown): string {
  try {
    if (!isError(thrown)) return `a thrown ${typeof thrown}`;
    const { name, message, stack = "" } = thrown;
    // If the text was changed after the stack was made, there is no telling where it ends.
    const start = stack.indexOf(message);
    const lines = start < 0 ? [] : stack.slice(start + message.length).split("\n");
    return [name, ...lines.slice(1).filter((line) => line.startsWith("    at "))].join("\n");
  } catch {
    return "an error that cannot be read";
  }
}
