/** Runs a subscription's handler, never more than `concurrency` calls at once. */

import { type BatchHandler, checkResult, failuresIn, type Handler } from "./calls.js";
import { Cancellable, type Delivered } from "./delivered.js";
import type { Holdings } from "./holdings.js";
import { ACK, HAND_BACK } from "./verdicts.js";

/** After starting calls for this long, the event loop gets a turn, for outcomes and revocations. */
const SLICE_MS = 5;

/** Finishes each message that it is given. What waits here is bounded by the gateway. */
export abstract class Runner {
  protected readonly holdings: Holdings;
  protected waiting: Delivered[] = [];
  readonly #concurrency: number;
  #running = 0;
  #scheduled = false;

  constructor(holdings: Holdings, concurrency: number) {
    this.holdings = holdings;
    this.#concurrency = concurrency;
  }

  submit(messages: Delivered[]): void {
    this.waiting = this.waiting.concat(messages);
    this.schedule();
  }

  /** Some messages were cancelled. Those that have yet to start never will. */
  cancelled(why: string): void {
    for (const message of this.waiting) {
      if (message.cancelled) this.holdings.finish(message, HAND_BACK);
    }
    this.waiting = this.waiting.filter((message) => !message.cancelled);
    this.cancelCalls?.(why);
  }

  /** For calls that have a signal of their own. */
  protected cancelCalls?(why: string): void;

  /** The gateway sends at most this many messages at once. */
  limit?(limit: number): void;

  /** No more messages will come. */
  drain?(): void;

  /** Starts a call with the waiting messages from `index` on. Returns how many it took. */
  protected abstract start(index: number): number;

  /** Not at once: a revocation may be next on the port, behind the delivery that it ends. */
  protected schedule(): void {
    if (this.#scheduled || this.waiting.length === 0) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      this.#fill();
    });
  }

  protected get full(): boolean {
    return this.#running >= this.#concurrency;
  }

  protected began(): void {
    this.#running++;
  }

  protected ended(): void {
    this.#running--;
    this.schedule();
  }

  #fill(): void {
    const until = performance.now() + SLICE_MS;
    let index = 0;
    let late = false;
    while (!late && index < this.waiting.length && !this.full) {
      const taken = this.start(index);
      if (taken === 0) break;
      index += taken;
      late = performance.now() > until;
    }
    this.waiting.splice(0, index);
    this.holdings.flush();
    // After the promises that are already settled, so that their outcomes go before the next call.
    if (late) setImmediate(this.schedule.bind(this));
  }
}

export class SingleRunner extends Runner {
  readonly #handler: Handler;

  constructor(holdings: Holdings, concurrency: number, handler: Handler) {
    super(holdings, concurrency);
    this.#handler = handler;
  }

  protected start(index: number): number {
    const message = this.waiting[index];
    if (!message) return 0;
    try {
      const handler = this.#handler;
      const result = handler(message);
      if (result === undefined) this.holdings.finish(message, ACK);
      else void this.#await(message, result);
    } catch (thrown) {
      this.holdings.fail([message], thrown);
    }
    return 1;
  }

  async #await(message: Delivered, result: unknown): Promise<void> {
    this.began();
    try {
      checkResult(await result);
      this.holdings.finish(message, ACK);
    } catch (thrown) {
      this.holdings.fail([message], thrown);
    } finally {
      this.ended();
    }
  }
}

export interface Batching {
  size: number;
  maxWaitMs: number;
}

export class BatchRunner extends Runner {
  readonly #handler: BatchHandler;
  readonly #batching: Batching;
  readonly #batches = new Map<Cancellable, Delivered[]>();
  readonly #arrivals = new WeakMap<Delivered, number>();
  /** How many messages are worth waiting for. */
  #enough: number;
  /** When a batch last ended while no other could start. */
  #freeSince = 0;
  #draining = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(holdings: Holdings, concurrency: number, batching: Batching, handler: BatchHandler) {
    super(holdings, concurrency);
    this.#handler = handler;
    this.#batching = batching;
    this.#enough = batching.size;
  }

  override submit(messages: Delivered[]): void {
    const now = performance.now();
    for (const message of messages) this.#arrivals.set(message, now);
    super.submit(messages);
  }

  protected override cancelCalls(why: string): void {
    if (this.waiting.length === 0) clearTimeout(this.#timer);
    for (const [batch, messages] of this.#batches) {
      if (!batch.cancelled && messages.every((message) => message.cancelled)) batch.cancel(why);
    }
  }

  override limit(limit: number): void {
    this.#enough = Math.min(this.#batching.size, limit);
  }

  override drain(): void {
    this.#draining = true;
    this.schedule();
  }

  protected start(index: number): number {
    clearTimeout(this.#timer);
    const first = this.waiting[index];
    if (!first) return 0;
    // The gateway could not fill this batch while the last one held its slots.
    const since = Math.max(this.#arrivals.get(first) ?? 0, this.#freeSince);
    const leftMs = since + this.#batching.maxWaitMs - performance.now();
    if (this.waiting.length - index < this.#enough && leftMs > 0 && !this.#draining) {
      this.#timer = setTimeout(this.schedule.bind(this), leftMs);
      return 0;
    }
    const messages = this.waiting.slice(index, index + this.#batching.size);
    void this.#call(messages);
    return messages.length;
  }

  async #call(messages: Delivered[]): Promise<void> {
    const { holdings } = this;
    const handler = this.#handler;
    const batch = new Cancellable();
    const context = {
      get signal() {
        return batch.signal;
      },
      progress() {
        holdings.progress(messages);
      },
    };
    this.began();
    this.#batches.set(batch, messages);
    try {
      // A copy, which the handler may sort or empty.
      const failures = failuresIn(await handler([...messages], context), messages);
      for (const message of messages) {
        if (failures?.has(message)) holdings.fail([message], failures.get(message));
        else holdings.finish(message, ACK);
      }
    } catch (thrown) {
      holdings.fail(messages, thrown);
    } finally {
      this.#batches.delete(batch);
      if (this.full) this.#freeSince = performance.now();
      this.ended();
    }
  }
}
