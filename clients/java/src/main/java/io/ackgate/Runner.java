package io.ackgate;

import io.ackgate.Subscription.Work;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;

/**
 * Gathers messages into batches, of one unless the handler asks for more, and runs the handler on
 * them within its concurrency. No method waits for a handler.
 *
 * <p>It is not a thread pool, which would wake a thread for each message. Here each thread that
 * finds work wakes at most one more, so quick handlers share a few threads and slow ones soon have
 * one each.
 */
final class Runner {
  private static final long NEVER = Long.MAX_VALUE;

  private record Queued(Message message, long dueAt) {}

  private final Subscription subscription;
  private final Work work;
  private final Leases leases;
  private final ThreadFactory threadFactory;
  private final int maxThreads;

  private final ReentrantLock lock = new ReentrantLock();
  private final Condition available = lock.newCondition();

  /** Bounded by the worker's limit. */
  private final Deque<Queued> queue = new ArrayDeque<>();

  /** What each thread of a blocking handler is running, or null. */
  private final Map<Thread, Batch> interruptible = new HashMap<>();

  /** No batch that is not full starts before this. */
  private long notBefore = System.nanoTime();

  private int fullSize;
  private int calls;
  private int threads;
  private int idle;
  private boolean waking;
  private boolean timing;
  private boolean flushing;
  private boolean closed;

  Runner(Subscription subscription, Leases leases, ThreadFactory threadFactory) {
    this.subscription = subscription;
    this.work = subscription.work;
    this.leases = leases;
    this.threadFactory = threadFactory;
    this.fullSize = work.batchSize();
    int cores = Math.max(2, Runtime.getRuntime().availableProcessors());
    this.maxThreads =
        Math.min(subscription.concurrency, work.blocking() ? Integer.MAX_VALUE : cores);
  }

  void submit(List<Message> messages) {
    long dueAt = System.nanoTime() + work.maxWait().toNanos();
    change(() -> messages.forEach(message -> queue.add(new Queued(message, dueAt))));
  }

  /** Stops batches from waiting for more messages than can come. */
  void expectAtMost(int messages) {
    change(() -> fullSize = Math.min(work.batchSize(), messages));
  }

  /** From now on no batch waits to be full. */
  void flush() {
    change(() -> flushing = true);
  }

  /** Tells handlers of leases that are already marked as cancelled. */
  void cancel(List<Lease> cancelled) {
    if (cancelled.isEmpty()) {
      return;
    }
    // Both an interrupt and a callback can block, which the network's thread must not.
    Threads.BACKGROUND.execute(
        () -> {
          change(this::dropCancelled);
          cancelled.forEach(lease -> lease.cancellation().complete(null));
        });
  }

  /** Lets each thread end once it has nothing to do. */
  void close() {
    change(
        () -> {
          closed = true;
          dropCancelled();
          available.signalAll();
        });
  }

  private void runThread() {
    lock.lock();
    try {
      waking = false;
    } finally {
      lock.unlock();
    }
    boolean afterCall = false;
    Batch batch;
    while ((batch = take(afterCall)) != null) {
      afterCall = call(batch);
      batch = null; // An idle thread must not keep payloads alive.
    }
  }

  /** Returns whether the call has ended, rather than left a stage. */
  private boolean call(Batch batch) {
    try {
      CompletionStage<?> stage = work.start(batch);
      if (stage != null) {
        stage.whenComplete(
            (result, error) -> {
              finish(batch, error);
              change(this::endCall);
            });
        return false;
      }
    } catch (Throwable error) {
      finish(batch, error);
      return true;
    }
    finish(batch, null);
    return true;
  }

  private void finish(Batch batch, Throwable error) {
    if (error == null) {
      leases.finish(batch, Verdict.ack());
      return;
    }
    Throwable cause = Verdict.unwrap(error);
    try {
      if (!(cause instanceof VerdictException || batch.isCancelled())) {
        Log.handlerFailed(subscription.name, batch, cause);
      }
    } finally {
      leases.finish(batch, Verdict.of(cause));
    }
  }

  /** Waits for the next batch. Null means that the thread is to end. */
  private Batch take(boolean afterCall) {
    lock.lock();
    try {
      if (afterCall) {
        endCall();
      }
      if (work.blocking() && afterCall) {
        interruptible.put(Thread.currentThread(), null);
      }
      while (!closed) {
        long wait = untilDue();
        if (wait > 0) {
          await(wait);
          continue;
        }
        Batch batch = nextBatch();
        if (batch != null) {
          calls++;
          Thread.interrupted(); // It was meant for the call before.
          if (work.blocking()) {
            interruptible.put(Thread.currentThread(), batch);
          }
          wakeOne();
          return batch;
        }
      }
      return null;
    } finally {
      lock.unlock();
    }
  }

  private void change(Runnable change) {
    lock.lock();
    try {
      change.run();
      wakeOne();
    } finally {
      lock.unlock();
    }
  }

  // The rest needs the lock.

  private void endCall() {
    // The gateway could not fill the next batch while this one held its slots.
    if (calls-- == subscription.concurrency && work.batchSize() > 1) {
      notBefore = System.nanoTime() + work.maxWait().toNanos();
    }
  }

  /** Nanoseconds until a call may start. */
  private long untilDue() {
    if (queue.isEmpty() || calls >= subscription.concurrency) {
      return NEVER;
    }
    if (flushing || queue.size() >= fullSize) {
      return 0;
    }
    long now = System.nanoTime();
    return Math.max(queue.element().dueAt() - now, notBefore - now);
  }

  /** Null if all that was queued is cancelled. */
  private Batch nextBatch() {
    List<Message> messages = new ArrayList<>(Math.min(work.batchSize(), queue.size()));
    while (messages.size() < work.batchSize() && !queue.isEmpty()) {
      Message message = queue.remove().message();
      if (!skipIfCancelled(message)) {
        messages.add(message);
      }
    }
    return messages.isEmpty() ? null : new Batch(messages);
  }

  private boolean skipIfCancelled(Message message) {
    boolean cancelled = message.isCancelled();
    if (cancelled) {
      leases.finish(new Batch(List.of(message)), Verdict.HAND_BACK);
    }
    return cancelled;
  }

  private void dropCancelled() {
    queue.removeIf(queued -> skipIfCancelled(queued.message()));
    for (Map.Entry<Thread, Batch> call : interruptible.entrySet()) {
      if (call.getValue() != null && call.getValue().isCancelled()) {
        call.setValue(null); // Once only, so that it can clean up in peace.
        call.getKey().interrupt();
      }
    }
  }

  /** One idle thread keeps the time for a batch that is not full. */
  private void await(long nanos) {
    boolean timer = nanos != NEVER && !timing;
    timing |= timer;
    idle++;
    try {
      if (timer) {
        available.awaitNanos(nanos);
      } else {
        available.await();
      }
    } catch (InterruptedException late) {
      // It was meant for the call before, and the caller looks again.
    } finally {
      idle--;
      timing &= !timer;
      waking = false;
    }
  }

  private void wakeOne() {
    if (waking || closed) {
      return;
    }
    long wait = untilDue();
    if (wait == NEVER || (wait > 0 && timing)) {
      return;
    }
    if (idle > 0) {
      available.signal();
      waking = true;
    } else if (threads < maxThreads) {
      threadFactory.newThread(this::runThread).start();
      threads++;
      waking = true;
    }
  }
}
