package io.ackgate;

import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** A worker's hold on one delivery. It has no payload, so it is cheap to keep until its receipt. */
final class Lease {
  enum State {
    /** The handler has yet to end, and its verdict will count. */
    LIVE,
    /** The handler has yet to end, and the gateway keeps the slot until it gets an outcome. */
    TIMED_OUT,
    /** The handler has yet to end, and its slot is kept only by lowering the worker's limit. */
    ORPHANED,
    FINISHED
  }

  final String id;
  final Consumer<Lease> onProgress;

  // Guarded by the Leases that made it.
  State state = State.LIVE;
  Verdict verdict;

  private volatile boolean cancelled;
  private CompletableFuture<Void> cancellation;

  Lease(String id, Consumer<Lease> onProgress) {
    this.id = id;
    this.onProgress = onProgress;
  }

  boolean isCancelled() {
    return cancelled;
  }

  /** Only sets the flag. The future runs users' code, so it is completed apart, under no lock. */
  void markCancelled() {
    cancelled = true;
  }

  /** Made on demand, since most handlers never ask. */
  synchronized CompletableFuture<Void> cancellation() {
    if (cancellation == null) {
      cancellation = new CompletableFuture<>();
    }
    return cancellation;
  }
}
