package io.ackgate;

import ackgate.v1.Worker.Delivery;
import ackgate.v1.Worker.Progress;
import ackgate.v1.Worker.WorkRequest;
import io.ackgate.Lease.State;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;

/**
 * What a worker holds of one subscription, and what it has yet to tell the gateway. This outlives
 * streams, does no I/O and has no clock. Each collection has at most one entry for a lease, and the
 * worker's limit bounds the leases.
 */
final class Leases {
  /** With reasons of 1 KiB, this many outcomes stay well below the gateway's 4 MiB for a frame. */
  static final int MAX_PER_FRAME = 2000;

  private final String subscription;
  private final int maxInFlight;
  private final Runnable onChange;
  private final Consumer<Lease> onProgress = this::progress;

  /** Live, or answered and without a receipt. */
  private final Map<String, Lease> held = new LinkedHashMap<>();

  private final Set<Lease> timedOut = new HashSet<>();
  private final Set<Lease> progressed = new LinkedHashSet<>();
  private final Deque<Lease> unsent = new ArrayDeque<>();
  private int live;
  private int orphans;
  private boolean draining;

  /** {@code onChange} says that there may be more to send. It must not block. */
  Leases(String subscription, int maxInFlight, Runnable onChange) {
    this.subscription = subscription;
    this.maxInFlight = maxInFlight;
    this.onChange = onChange;
  }

  /** How many leases still need the gateway. */
  synchronized int held() {
    return held.size();
  }

  /** How many messages are with a handler, or waiting for one. */
  synchronized int unfinished() {
    return live + timedOut.size() + orphans;
  }

  synchronized boolean isDraining() {
    return draining;
  }

  /** The limit to ask of the gateway. */
  synchronized int limit() {
    return draining ? 0 : Math.max(0, maxInFlight - orphans);
  }

  // From handlers.

  /** Must be called once for each message that {@link #accept} returned, cancelled or not. */
  void finish(Batch batch, Verdict otherwise) {
    List<Message> messages = batch.messages();
    // The batch's monitor comes first, since a handler may hold it while it reports progress.
    synchronized (batch) {
      synchronized (this) {
        for (int i = 0; i < messages.size(); i++) {
          Message message = messages.get(i);
          finish(message.lease, batch.verdictOf(message, otherwise));
        }
      }
    }
    onChange.run();
  }

  private void finish(Lease lease, Verdict verdict) {
    switch (lease.state) {
      case LIVE -> {
        live--;
        answer(lease, verdict);
      }
      case TIMED_OUT -> {
        timedOut.remove(lease);
        answer(lease, Verdict.HAND_BACK);
      }
      case ORPHANED -> orphans--;
      case FINISHED -> {}
    }
    lease.state = State.FINISHED;
  }

  private synchronized void progress(Lease lease) {
    if (lease.state == State.LIVE && progressed.add(lease)) {
      onChange.run();
    }
  }

  // From the stream.

  /** Starts a stream, and returns the leases to list. Outcomes with no receipt are sent again. */
  synchronized List<String> attach() {
    unsent.clear();
    held.values().stream().filter(lease -> lease.verdict != null).forEach(unsent::add);
    return List.copyOf(held.keySet());
  }

  /** Ends a stream. With {@code cleanly}, all that was sent on it is known to have arrived. */
  synchronized void detach(boolean cleanly) {
    if (cleanly) {
      Set<Lease> kept = new HashSet<>(unsent);
      held.values().removeIf(lease -> lease.verdict != null && !kept.contains(lease));
    }
    orphanTimedOut();
  }

  /** Returns the messages to run. While draining, hands them back instead. */
  synchronized List<Message> accept(List<Delivery> deliveries) {
    List<Message> messages = new ArrayList<>(deliveries.size());
    for (Delivery delivery : deliveries) {
      Lease lease = new Lease(delivery.getLease(), onProgress);
      held.put(lease.id, lease);
      if (draining) {
        lease.state = State.FINISHED;
        answer(lease, Verdict.HAND_BACK);
        onChange.run();
      } else {
        live++;
        messages.add(new Message(subscription, delivery, lease));
      }
    }
    return messages;
  }

  synchronized void recorded(List<String> ids) {
    for (String id : ids) {
      Lease lease = held.get(id);
      if (lease != null && lease.verdict != null) {
        held.remove(id);
      }
    }
  }

  /** Returns the lease if this cancels it, else null. */
  synchronized Lease revoke(String id, boolean byTimeout) {
    Lease lease = held.remove(id);
    if (lease == null || lease.state != State.LIVE) {
      return null;
    }
    cancel(lease, byTimeout ? State.TIMED_OUT : State.ORPHANED);
    return lease;
  }

  /** Moves into the frame as much as fits of the progress and outcomes that are to be sent. */
  void fill(WorkRequest.Builder frame) {
    List<Lease> answered;
    synchronized (this) {
      Iterator<Lease> reports = progressed.iterator();
      while (reports.hasNext() && frame.getProgressCount() < MAX_PER_FRAME) {
        Lease lease = reports.next();
        reports.remove();
        if (lease.state == State.LIVE) {
          frame.addProgress(Progress.newBuilder().setLease(lease.id));
        }
      }
      answered = new ArrayList<>(Math.min(unsent.size(), MAX_PER_FRAME));
      while (!unsent.isEmpty() && answered.size() < MAX_PER_FRAME) {
        answered.add(unsent.remove());
      }
    }
    // A verdict never changes once set, so handlers need not wait for this.
    for (Lease lease : answered) {
      frame.addOutcomes(lease.verdict.toOutcome(lease.id));
    }
  }

  /**
   * Whether the sending side may close. Once no lease is live, this first answers for handlers that
   * hang after a timeout.
   */
  synchronized boolean readyToLeave() {
    if (live > 0) {
      return false;
    }
    timedOut.forEach(lease -> answer(lease, Verdict.HAND_BACK));
    orphanTimedOut();
    if (!unsent.isEmpty()) {
      onChange.run();
    }
    return unsent.isEmpty();
  }

  // From the worker.

  synchronized void drain() {
    draining = true;
    onChange.run();
  }

  /** Gives up every live lease without blame. Returns those that this cancels. */
  synchronized List<Lease> handBack() {
    List<Lease> cancelled = orphanLive();
    cancelled.forEach(lease -> answer(lease, Verdict.HAND_BACK));
    return cancelled;
  }

  /** The gateway keeps none of these leases. Returns those that this cancels. */
  synchronized List<Lease> forget() {
    List<Lease> cancelled = orphanLive();
    held.clear();
    return cancelled;
  }

  // The rest needs the lock.

  private void answer(Lease lease, Verdict verdict) {
    lease.verdict = verdict;
    unsent.add(lease);
  }

  private void cancel(Lease lease, State state) {
    live--;
    if (state == State.TIMED_OUT) {
      timedOut.add(lease);
    } else {
      orphans++;
    }
    lease.state = state;
    lease.markCancelled();
    onChange.run();
  }

  private List<Lease> orphanLive() {
    List<Lease> found = held.values().stream().filter(each -> each.state == State.LIVE).toList();
    found.forEach(lease -> cancel(lease, State.ORPHANED));
    return found;
  }

  private void orphanTimedOut() {
    timedOut.forEach(lease -> lease.state = State.ORPHANED);
    orphans += timedOut.size();
    timedOut.clear();
  }
}
