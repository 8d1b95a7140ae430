package io.ackgate;

import static org.junit.jupiter.api.Assertions.assertNotNull;

import ackgate.v1.Worker.Delivery;
import ackgate.v1.Worker.Open;
import ackgate.v1.Worker.Outcome;
import ackgate.v1.Worker.Ready;
import ackgate.v1.Worker.Revocation;
import ackgate.v1.Worker.RevocationReason;
import ackgate.v1.Worker.WorkRequest;
import ackgate.v1.Worker.WorkResponse;
import ackgate.v1.WorkerServiceGrpc;
import io.grpc.BindableService;
import io.grpc.Server;
import io.grpc.Status;
import io.grpc.netty.shaded.io.grpc.netty.NettyServerBuilder;
import io.grpc.stub.StreamObserver;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** A gateway whose every move a test makes, for what the real one cannot be made to do on cue. */
final class ScriptedGateway extends WorkerServiceGrpc.WorkerServiceImplBase
    implements AutoCloseable {
  private final BlockingQueue<Call> calls = new LinkedBlockingQueue<>();
  private final Server server;

  ScriptedGateway() throws IOException {
    server = serve(this);
  }

  static Server serve(BindableService service) throws IOException {
    return NettyServerBuilder.forAddress(new InetSocketAddress("127.0.0.1", 0))
        .maxInboundMessageSize(16 << 20)
        .addService(service)
        .build()
        .start();
  }

  static <T> T next(BlockingQueue<T> queue) throws InterruptedException {
    T item = queue.poll(20, TimeUnit.SECONDS);
    assertNotNull(item, "nothing came");
    return item;
  }

  Worker.Builder worker() {
    return Worker.builder()
        .environment(Map.of())
        .server("127.0.0.1:" + server.getPort())
        .heartbeatInterval(Duration.ofMinutes(1));
  }

  /** The next call, with its {@code Open} read and not yet answered. */
  Call opened() throws InterruptedException {
    return next(calls);
  }

  @Override
  public StreamObserver<WorkRequest> work(StreamObserver<WorkResponse> responses) {
    return new Call(responses);
  }

  @Override
  public void close() {
    server.shutdownNow();
  }

  /**
   * Confirms limits, revokes the lease of any progress report, and ends when the worker closes its
   * side.
   */
  final class Call implements StreamObserver<WorkRequest> {
    final BlockingQueue<Outcome> outcomes = new LinkedBlockingQueue<>();
    final BlockingQueue<Integer> limits = new LinkedBlockingQueue<>();
    private final StreamObserver<WorkResponse> responses;
    final BlockingQueue<String> progress = new LinkedBlockingQueue<>();
    volatile Open open;
    volatile boolean grantsLimitReceipts = true;
    volatile boolean confirmsLimits = true;
    volatile boolean closed;

    private Call(StreamObserver<WorkResponse> responses) {
      this.responses = responses;
    }

    Call ready() {
      return ready(open.getMaxInFlight());
    }

    Call ready(int limit) {
      Ready.Builder ready = Ready.newBuilder().setMaxInFlight(limit);
      ready.setHeartbeatInterval(open.getHeartbeatInterval());
      ready.setReattachGrace(open.getReattachGrace());
      ready.setLimitReceipts(grantsLimitReceipts && open.getWantLimitReceipts());
      return send(WorkResponse.newBuilder().setReady(ready));
    }

    /** Each message's id is its lease. */
    Call deliver(String... leases) {
      WorkResponse.Builder frame = WorkResponse.newBuilder();
      for (String lease : leases) {
        frame.addDeliveries(Delivery.newBuilder().setLease(lease).setId(lease));
      }
      return send(frame);
    }

    Call revoke(String lease, RevocationReason reason) {
      return send(
          WorkResponse.newBuilder()
              .addRevoked(Revocation.newBuilder().setLease(lease).setReason(reason)));
    }

    Call confirm(int limit) {
      return send(WorkResponse.newBuilder().setMaxInFlight(limit));
    }

    synchronized void end(Status status) {
      responses.onError(status.asException());
    }

    private synchronized Call send(WorkResponse.Builder frame) {
      responses.onNext(frame.build());
      return this;
    }

    @Override
    public void onNext(WorkRequest frame) {
      if (frame.hasOpen()) {
        open = frame.getOpen();
        calls.add(this);
      }
      if (frame.hasMaxInFlight()) {
        if (grantsLimitReceipts && confirmsLimits) {
          confirm(frame.getMaxInFlight());
        }
        limits.add(frame.getMaxInFlight());
      }
      for (var report : frame.getProgressList()) {
        progress.add(report.getLease());
        revoke(report.getLease(), RevocationReason.REVOCATION_REASON_NOT_HELD);
      }
      outcomes.addAll(frame.getOutcomesList());
    }

    @Override
    public void onError(Throwable error) {}

    @Override
    public synchronized void onCompleted() {
      closed = true;
      responses.onCompleted();
    }
  }
}
