package io.ackgate;

import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicInteger;

/** Daemon threads, so that a handler that hangs cannot keep the process alive. */
final class Threads {
  /** Tells handlers of cancellations. It has no thread while there are none. */
  static final Executor BACKGROUND = Executors.newCachedThreadPool(named("ackgate-cancellation"));

  private Threads() {}

  static ThreadFactory named(String prefix) {
    AtomicInteger count = new AtomicInteger();
    return task -> {
      Thread thread = new Thread(task, prefix + "-" + count.incrementAndGet());
      thread.setDaemon(true);
      return thread;
    };
  }
}
