package io.ackgate;

import ackgate.v1.Worker.Open;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ThreadFactory;

/**
 * Runs handlers for one or more subscriptions. A worker runs once, and any thread may use it.
 *
 * <pre>{@code
 * Worker.builder()
 *     .subscribe(Subscription.of("billing", message -> charge(message)).withConcurrency(32))
 *     .build()
 *     .run();
 * }</pre>
 */
public final class Worker implements AutoCloseable {
  /** Where a worker stands with one subscription. */
  public enum State {
    CONNECTING,
    READY,
    DRAINING,
    STOPPED
  }

  private final List<Session> sessions;
  private final Supervisor supervisor;

  private Worker(List<Session> sessions, Duration drainTimeout) {
    this.sessions = sessions;
    this.supervisor = new Supervisor(sessions, drainTimeout);
  }

  /** A builder with the defaults. */
  public static Builder builder() {
    return new Builder();
  }

  /**
   * Works until stopped, drains, and returns. SIGTERM, SIGINT or an interrupt stops it, and a
   * further SIGINT or interrupt ends the drain early. The thread keeps its interrupt status.
   *
   * @throws WorkerException if the gateway refuses a subscription, once the others have drained
   */
  public void run() {
    Signals.add(supervisor);
    Throwable failure;
    try {
      supervisor.start();
      failure = awaitTermination();
    } finally {
      Signals.remove(supervisor);
    }
    if (failure instanceof Error error) {
      throw error;
    }
    if (failure != null) {
      throw (RuntimeException) failure;
    }
  }

  /**
   * Starts working and returns at once, leaving signals to the program. The JVM stays alive until
   * the worker has stopped.
   */
  public Worker start() {
    supervisor.start();
    return this;
  }

  /** Starts the drain and returns at once, so a handler may call it. */
  public void stop() {
    supervisor.stop();
  }

  /** Drains, and waits for that. An interrupt ends the drain early. */
  @Override
  public void close() {
    supervisor.stop();
    awaitTermination();
  }

  /**
   * Completes after the drain, with a {@link WorkerException} if the gateway refused the worker.
   */
  public CompletionStage<Void> termination() {
    return supervisor.terminated.minimalCompletionStage();
  }

  /** The state of each subscription now, by name. */
  public Map<String, State> state() {
    Map<String, State> states = new LinkedHashMap<>();
    sessions.forEach(session -> states.put(session.name, session.state()));
    return Collections.unmodifiableMap(states);
  }

  @Override
  public String toString() {
    return "Worker" + state();
  }

  /** Returns the failure, or null. */
  private Throwable awaitTermination() {
    boolean interrupted = false;
    try {
      while (true) {
        try {
          supervisor.terminated.get();
          return null;
        } catch (ExecutionException error) {
          return error.getCause();
        } catch (InterruptedException interrupt) {
          interrupted = true;
          supervisor.stopOrHurry();
        }
      }
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  /** A worker's settings. A mistake throws {@link IllegalArgumentException}. */
  public static final class Builder extends ClientBuilder<Builder> {
    private final Map<String, Subscription> subscriptions = new LinkedHashMap<>();
    private String name;
    private Duration heartbeatInterval = Duration.ofSeconds(5);
    private Duration reattachGrace = Duration.ofSeconds(10);
    private Duration drainTimeout = Duration.ofSeconds(20);
    private int maxFrameBytes = 16 << 20;
    private ThreadFactory threadFactory;

    private Builder() {}

    /** Adds a subscription with its handler. */
    public Builder subscribe(Subscription subscription) {
      if (subscriptions.putIfAbsent(subscription.name, subscription) != null) {
        throw new IllegalArgumentException(subscription.name + " already has a handler");
      }
      return this;
    }

    /** Shown in status and stored with failures. By default HOST:PID. */
    public Builder name(String name) {
      this.name = Objects.requireNonNull(name, "name");
      return this;
    }

    /** Each side gives the other up after three silent intervals. By default 5 s. */
    public Builder heartbeatInterval(Duration interval) {
      heartbeatInterval = Durations.positive("heartbeatInterval", interval, Duration.ofHours(1));
      return this;
    }

    /**
     * How long the gateway keeps this worker's leases after a stream breaks, by default 10 s. With
     * zero they go to other workers at once, and their handlers are cancelled.
     */
    public Builder reattachGrace(Duration grace) {
      reattachGrace = Durations.notNegative("reattachGrace", grace);
      return this;
    }

    /** How long running handlers have to finish once the worker is stopped. By default 20 s. */
    public Builder drainTimeout(Duration timeout) {
      drainTimeout = Durations.notNegative("drainTimeout", timeout);
      return this;
    }

    /** The largest frame, and so the largest message, that this worker takes. By default 16 MiB. */
    public Builder maxFrameBytes(int bytes) {
      if (bytes < 256) {
        throw new IllegalArgumentException("maxFrameBytes must be at least 256, but is " + bytes);
      }
      maxFrameBytes = bytes;
      return this;
    }

    /** Makes the threads that call handlers, such as virtual ones. By default they are daemons. */
    public Builder threadFactory(ThreadFactory factory) {
      threadFactory = Objects.requireNonNull(factory, "factory");
      return this;
    }

    /** Checks the settings and the TLS files, and makes no connection. */
    public Worker build() {
      if (subscriptions.isEmpty()) {
        throw new IllegalStateException("the worker has no handler: add one with subscribe");
      }
      Endpoint endpoint = endpoint();
      Open.Builder common =
          Open.newBuilder()
              .setWorkerId(UUID.randomUUID().toString())
              .setWorkerName(name == null ? host() + ":" + ProcessHandle.current().pid() : name)
              .setMaxFrameBytes(maxFrameBytes)
              .setHeartbeatInterval(Durations.toProto(heartbeatInterval))
              .setWantReceipts(true)
              .setWantLimitReceipts(true);
      if (!reattachGrace.isZero()) {
        common.setReattachGrace(Durations.toProto(reattachGrace));
      }
      List<Session> sessions = new ArrayList<>();
      for (Subscription each : subscriptions.values()) {
        ThreadFactory threads =
            Objects.requireNonNullElse(
                threadFactory, Threads.named("ackgate-" + each.name + "-handler"));
        sessions.add(new Session(each, endpoint, common.build(), threads));
      }
      return new Worker(sessions, drainTimeout);
    }

    @Override
    Builder self() {
      return this;
    }

    private static String host() {
      // Containers have the variable, and the JDK's way asks DNS, which may be slow or fail.
      String host = System.getenv("HOSTNAME");
      try {
        return host == null || host.isEmpty() ? InetAddress.getLocalHost().getHostName() : host;
      } catch (UnknownHostException error) {
        return "unknown";
      }
    }
  }
}
