package io.ackgate;

import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import ackgate.v1.Worker.Open;
import ackgate.v1.Worker.Progress;
import ackgate.v1.Worker.Ready;
import ackgate.v1.Worker.Revocation;
import ackgate.v1.Worker.RevocationReason;
import ackgate.v1.Worker.WorkRequest;
import ackgate.v1.Worker.WorkResponse;
import ackgate.v1.WorkerServiceGrpc;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.Status;
import java.lang.System.Logger.Level;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/**
 * One {@code Work} call, from its connection to its status. The thread in {@link #run} writes and
 * watches for silence, and the network's thread reads. Neither runs a handler, so no handler can
 * hold up a heartbeat.
 */
final class WorkStream {
  private static final int SILENT_INTERVALS = 3;

  /** Connecting takes what it takes, however short the heartbeat is. */
  private static final long SHORTEST_READY_TIMEOUT = SECONDS.toNanos(5);

  private static final long READY_TIMEOUT_WHEN_LEAVING = SECONDS.toNanos(1);

  /**
   * Deliveries may be on their way when the limit drops to zero, and closing the sending side then
   * would leave them unanswered. So a drain waits for that limit's receipt, for this long.
   */
  private static final long QUIET_TIMEOUT = SECONDS.toNanos(1);

  /**
   * A gateway that gives no such receipts is sent progress on this lease, which it cannot know. Its
   * revocation stands in for the receipt.
   */
  private static final String PROBE = "drain-probe";

  private static final long NEVER = Long.MAX_VALUE;

  private final Open open;
  private final Leases leases;
  private final Runner runner;
  private final Bell bell;
  private final Consumer<Ready> onReady;

  /** Times here are nanoseconds since this one, so that they can be compared. */
  private final long origin = System.nanoTime();

  private volatile Ready ready;
  private volatile long readyAt;
  private volatile long heardAt;
  private volatile boolean probeAnswered;
  private volatile int zerosConfirmed;
  private volatile Status ending;

  // Only the thread in `run` uses these.
  private ClientCall<WorkRequest, WorkResponse> call;
  private int limit;
  private int ceiling = Integer.MAX_VALUE;
  private int zerosSent;
  private long interval;
  private long sentAt;
  private long quietAt = NEVER;
  private long giveUpAt = NEVER;
  private boolean attached;
  private boolean sendingClosed;

  WorkStream(Open open, Leases leases, Runner runner, Bell bell, Consumer<Ready> onReady) {
    this.open = open;
    this.leases = leases;
    this.runner = runner;
    this.bell = bell;
    this.onReady = onReady;
    this.interval = Durations.fromProto(open.getHeartbeatInterval()).toNanos();
  }

  /** Null until the gateway has answered. */
  Ready ready() {
    return ready;
  }

  long nanosSinceReady() {
    return now() - readyAt;
  }

  /** Makes {@link #run} return this status, unless it has one. No frame is read afterwards. */
  synchronized void end(Status status) {
    if (ending == null) {
      ending = status;
    }
    bell.ring();
  }

  Status run(Endpoint endpoint) {
    ManagedChannel channel;
    try {
      channel =
          endpoint
              .channel()
              .directExecutor()
              .maxInboundMessageSize(open.getMaxFrameBytes())
              .build();
    } catch (IllegalArgumentException error) {
      // A TLS file may be missing while it is being replaced.
      return Status.UNAVAILABLE.withDescription(error.getMessage());
    }
    try {
      call = channel.newCall(WorkerServiceGrpc.getWorkMethod(), CallOptions.DEFAULT);
      call.start(new Listener(), endpoint.metadata());
      call.request(2);
      limit = leases.limit();
      Open first = open.toBuilder().setMaxInFlight(limit).addAllHeldLeases(leases.attach()).build();
      send(WorkRequest.newBuilder().setOpen(first).build());
      heardAt = now();
      while (ending == null) {
        long wait = step() - now();
        if (wait > 0) {
          bell.await(wait);
        }
      }
    } finally {
      end(Status.CANCELLED);
      channel.shutdownNow();
      leases.detach(ending.isOk() && sendingClosed);
    }
    return ending;
  }

  /** Does what is due, and returns when to look again if the bell stays silent. */
  private long step() {
    if (!attached && ready != null) {
      attach();
    }
    long deadline = silenceDeadline();
    if (now() >= deadline) {
      String text = "the gateway was silent for " + NANOSECONDS.toMillis(now() - heardAt) + " ms";
      end(Status.UNAVAILABLE.withDescription(text));
      return 0;
    }
    // While the network is behind, outcomes wait in `leases`, where they are bounded.
    if (sendingClosed || !call.isReady()) {
      return deadline;
    }
    // A little early, since "at least this often" has to survive the scheduler.
    long heartbeatAt = sentAt + interval / 5 * 4;
    WorkRequest frame = attached ? nextFrame() : WorkRequest.getDefaultInstance();
    if (frame.getSerializedSize() > 0 || now() >= heartbeatAt) {
      send(frame);
      return 0;
    }
    if (!isQuiet() && now() < quietAt) {
      return Math.min(quietAt, Math.min(deadline, heartbeatAt));
    }
    if (leases.readyToLeave()) {
      sendingClosed = true;
      call.halfClose();
    }
    return Math.min(deadline, heartbeatAt);
  }

  /** Whether the gateway has been told of a drain, and has no more deliveries on their way. */
  private boolean isQuiet() {
    // Counted, since the receipt for a zero from before the drain may come after its start.
    boolean confirmed = quietAt != NEVER && ready.getLimitReceipts() && zerosConfirmed == zerosSent;
    return confirmed || probeAnswered;
  }

  private void attach() {
    attached = true;
    if (ready.getMaxInFlight() > 0 && ready.getMaxInFlight() < limit) {
      ceiling = limit = ready.getMaxInFlight();
    }
    long granted = Durations.fromProto(ready.getHeartbeatInterval()).toNanos();
    interval = granted > 0 ? granted : interval;
    runner.expectAtMost(ceiling);
  }

  private long silenceDeadline() {
    long silence = SILENT_INTERVALS * interval;
    if (attached) {
      return heardAt + silence;
    }
    // A worker with nothing to hand over waits only a moment, in case deliveries are coming.
    if (giveUpAt == NEVER && leases.isDraining() && leases.held() == 0) {
      giveUpAt = now() + READY_TIMEOUT_WHEN_LEAVING;
    }
    return Math.min(giveUpAt, heardAt + Math.max(silence, SHORTEST_READY_TIMEOUT));
  }

  private WorkRequest nextFrame() {
    WorkRequest.Builder frame = WorkRequest.newBuilder();
    // Read before the limit, so that the drain cannot go ahead of the limit of zero.
    if (quietAt == NEVER && leases.isDraining()) {
      quietAt = now() + QUIET_TIMEOUT;
      if (!ready.getLimitReceipts()) {
        frame.addProgress(Progress.newBuilder().setLease(PROBE));
      }
    }
    leases.fill(frame);
    int wanted = Math.min(leases.limit(), ceiling);
    if (wanted != limit) {
      limit = wanted;
      frame.setMaxInFlight(wanted);
      zerosSent += wanted == 0 ? 1 : 0;
    }
    return frame.build();
  }

  private void send(WorkRequest frame) {
    call.sendMessage(frame);
    sentAt = now();
  }

  private synchronized void receive(WorkResponse frame) {
    if (ending != null) {
      return;
    }
    heardAt = now();
    leases.recorded(frame.getRecordedList());
    // Deliveries before revocations, since one frame may hold both for the same lease.
    List<Message> messages = leases.accept(frame.getDeliveriesList());
    if (frame.getRevokedCount() > 0) {
      revoke(frame.getRevokedList());
    }
    if (frame.hasMaxInFlight() && frame.getMaxInFlight() == 0) {
      zerosConfirmed++;
      bell.ring();
    }
    if (frame.hasReady()) {
      readyAt = now();
      ready = frame.getReady();
      bell.ring();
      onReady.accept(ready);
    }
    if (!messages.isEmpty()) {
      runner.submit(messages);
    }
  }

  private void revoke(List<Revocation> revocations) {
    List<Lease> cancelled = new ArrayList<>();
    int timeouts = 0;
    for (Revocation revocation : revocations) {
      boolean timedOut = revocation.getReason() == RevocationReason.REVOCATION_REASON_TIMED_OUT;
      Lease lease = leases.revoke(revocation.getLease(), timedOut);
      if (lease != null) {
        cancelled.add(lease);
        timeouts += timedOut ? 1 : 0;
      } else if (revocation.getLease().equals(PROBE)) {
        probeAnswered = true;
        bell.ring();
      }
    }
    if (!cancelled.isEmpty()) {
      runner.cancel(cancelled);
      String text = "cancelling " + timeouts + " messages that timed out, and ";
      text += cancelled.size() - timeouts + " that this worker no longer holds";
      Log.log(Level.WARNING, open.getSubscription(), text);
    }
  }

  private long now() {
    return System.nanoTime() - origin;
  }

  private final class Listener extends ClientCall.Listener<WorkResponse> {
    @Override
    public void onMessage(WorkResponse frame) {
      receive(frame);
      call.request(1);
    }

    @Override
    public void onReady() {
      bell.ring();
    }

    @Override
    public void onClose(Status status, Metadata trailers) {
      end(status);
    }
  }
}
