package io.ackgate;

import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;

/**
 * How long to wait before opening the next stream, in nanoseconds. Each wait is under a third of
 * the outage so far, so a deploy is noticed at once, and a takeover well within the reattach grace.
 */
final class Backoff {
  private static final long FIRST = TimeUnit.MILLISECONDS.toNanos(50);
  private static final long LONGEST = TimeUnit.SECONDS.toNanos(5);
  private static final long STABLE_AFTER = TimeUnit.SECONDS.toNanos(1);

  private long next = FIRST;
  private long afterReady = FIRST;

  /** A stream that worked starts the backoff again, unless they keep ending at once. */
  void workedFor(long nanos) {
    next = nanos >= STABLE_AFTER ? FIRST : afterReady;
    afterReady = grow(next);
  }

  long next() {
    long delay = ThreadLocalRandom.current().nextLong(next / 2, next);
    next = grow(next);
    return delay;
  }

  private static long grow(long delay) {
    return Math.min(delay * 13 / 10, LONGEST);
  }
}
