package io.ackgate;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.CompletionStage;

/**
 * A subscription's name, its handler, and how a {@link Worker} is to run that. It is immutable:
 * each {@code with} method returns a copy.
 */
public final class Subscription {
  /** Every kind of handler, in the form of the most general. A blocking one returns null. */
  record Work(AsyncBatchHandler handler, boolean blocking, int batchSize, Duration maxWait) {
    Work {
      atLeastOne("size", batchSize);
      maxWait = Durations.notNegative("maxWait", maxWait);
    }

    /** Returns null if the work is already done. */
    CompletionStage<?> start(Batch batch) throws Exception {
      CompletionStage<?> stage = handler.handle(batch);
      return blocking ? null : Objects.requireNonNull(stage, "the handler returned no stage");
    }
  }

  final String name;
  final Work work;
  final int concurrency;
  final String version;
  final long maxInFlightBytes;

  private Subscription(String name, Work work) {
    this(name, work, 1, "", 64 << 20);
  }

  private Subscription(
      String name, Work work, int concurrency, String version, long maxInFlightBytes) {
    if (Objects.requireNonNull(name, "name").isEmpty()) {
      throw new IllegalArgumentException("the subscription's name is empty");
    }
    atLeastOne("concurrency", concurrency);
    atLeastOne("maxInFlightBytes", maxInFlightBytes);
    this.name = name;
    this.work = work;
    this.concurrency = concurrency;
    this.version = Objects.requireNonNull(version, "handlerVersion");
    this.maxInFlightBytes = maxInFlightBytes;
  }

  /** Each call of the handler has a thread to itself. */
  public static Subscription of(String name, Handler handler) {
    Objects.requireNonNull(handler, "handler");
    return ofBatches(name, 1, Duration.ZERO, batch -> handler.handle(batch.messages().get(0)));
  }

  /** A few threads call the handler, and a call lasts until its stage completes. */
  public static Subscription ofAsync(String name, AsyncHandler handler) {
    Objects.requireNonNull(handler, "handler");
    return ofAsyncBatches(name, 1, Duration.ZERO, batch -> handler.handle(batch.messages().get(0)));
  }

  /**
   * A batch starts when it has {@code size} messages, or {@code maxWait} after it has both a
   * message and a free call. The wait counts toward the messages' timeout.
   */
  public static Subscription ofBatches(
      String name, int size, Duration maxWait, BatchHandler handler) {
    Objects.requireNonNull(handler, "handler");
    AsyncBatchHandler blocking =
        batch -> {
          handler.handle(batch);
          return null;
        };
    return new Subscription(name, new Work(blocking, true, size, maxWait));
  }

  /** Batches as in {@link #ofBatches}, called as in {@link #ofAsync}. */
  public static Subscription ofAsyncBatches(
      String name, int size, Duration maxWait, AsyncBatchHandler handler) {
    Objects.requireNonNull(handler, "handler");
    return new Subscription(name, new Work(handler, false, size, maxWait));
  }

  /** How many calls run at once, counting cancelled ones that have yet to end. By default one. */
  public Subscription withConcurrency(int concurrency) {
    return new Subscription(name, work, concurrency, version, maxInFlightBytes);
  }

  /** Stored with failures, so that those of one release can be found. */
  public Subscription withHandlerVersion(String version) {
    return new Subscription(name, work, concurrency, version, maxInFlightBytes);
  }

  /** Payload bytes held at once, by default 64 MiB. One message is always allowed. */
  public Subscription withMaxInFlightBytes(long maxInFlightBytes) {
    return new Subscription(name, work, concurrency, version, maxInFlightBytes);
  }

  /** The name that the gateway knows it by. */
  public String name() {
    return name;
  }

  @Override
  public String toString() {
    return "Subscription[" + name + "]";
  }

  int maxInFlight() {
    return (int) Math.min((long) concurrency * work.batchSize(), Integer.MAX_VALUE);
  }

  private static void atLeastOne(String name, long value) {
    if (value < 1) {
      throw new IllegalArgumentException(name + " must be at least 1, but is " + value);
    }
  }
}
