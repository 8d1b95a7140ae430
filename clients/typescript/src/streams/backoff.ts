/** How long to wait before opening the next stream. */

// Each wait is under a third of the outage so far: a deploy is noticed within a fraction of a
// second, and a takeover well within the reattach grace.
const FIRST_MS = 50;
const FACTOR = 1.3;
const LONGEST_MS = 5000;
const STABLE_AFTER_MS = 1000;

export class Backoff {
  #next = FIRST_MS;
  #afterReady = FIRST_MS;

  /** `workedMs` is how long the last stream was ready, if it ever was. */
  delayMs(workedMs: number | undefined): number {
    if (workedMs !== undefined) {
      // A stream that worked starts the backoff again, unless they keep ending at once.
      if (workedMs >= STABLE_AFTER_MS) this.#afterReady = FIRST_MS;
      this.#next = this.#afterReady;
      this.#afterReady = grow(this.#afterReady);
    }
    const delay = this.#next * (1 - Math.random() / 2);
    this.#next = grow(this.#next);
    return delay;
  }
}

function grow(ms: number): number {
  return Math.min(ms * FACTOR, LONGEST_MS);
}
