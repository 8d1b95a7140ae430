package io.ackgate;

import static java.nio.charset.StandardCharsets.UTF_8;

import ackgate.v1.Worker.Ack;
import ackgate.v1.Worker.Defer;
import ackgate.v1.Worker.Nak;
import ackgate.v1.Worker.Outcome;
import ackgate.v1.Worker.Terminate;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CodingErrorAction;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;

/**
 * The answer to one delivery. A reason is cut at 1 KiB, and null counts as empty. A negative delay
 * counts as zero, and with no delay the subscription's backoff decides.
 */
public final class Verdict {
  /** The four answers. */
  public enum Kind {
    ACK,
    NAK,
    DEFER,
    TERMINATE
  }

  private static final int MAX_REASON_BYTES = 1024;
  private static final Verdict ACK = new Verdict(Kind.ACK, "", null);

  /** Gives a message back at once, and counts as nothing. */
  static final Verdict HAND_BACK = defer("", Duration.ZERO);

  private final Kind kind;
  private final String reason;
  private final Duration delay;
  private final DeferScope scope;

  private Verdict(Kind kind, String reason, Duration delay) {
    this(kind, reason, delay, DeferScope.MESSAGE);
  }

  Verdict(Kind kind, String reason, Duration delay, DeferScope scope) {
    this.kind = kind;
    this.reason = cut(reason);
    this.delay = delay == null ? null : Durations.clamp(delay);
    this.scope = Objects.requireNonNull(scope, "scope");
  }

  /** The work is done. */
  public static Verdict ack() {
    return ACK;
  }

  /** The attempt failed and may succeed later. Spends an attempt. */
  public static Verdict nak(String reason) {
    return new Verdict(Kind.NAK, reason, null);
  }

  /** A nak whose next attempt comes after {@code delay}. */
  public static Verdict nak(String reason, Duration delay) {
    return new Verdict(Kind.NAK, reason, Objects.requireNonNull(delay, "delay"));
  }

  /** Not now. Spends no attempt. */
  public static Verdict defer(String reason) {
    return new Verdict(Kind.DEFER, reason, null);
  }

  /** A defer whose message comes back after {@code delay}. */
  public static Verdict defer(String reason, Duration delay) {
    return new Verdict(Kind.DEFER, reason, Objects.requireNonNull(delay, "delay"));
  }

  /** A defer that makes all messages of {@code scope} wait for the subscription's backoff. */
  public static Verdict defer(String reason, DeferScope scope) {
    return new Verdict(Kind.DEFER, reason, null, scope);
  }

  /** A defer that makes all messages of {@code scope} wait for {@code delay}. */
  public static Verdict defer(String reason, Duration delay, DeferScope scope) {
    return new Verdict(Kind.DEFER, reason, Objects.requireNonNull(delay, "delay"), scope);
  }

  /** No retry can help. The message becomes a dead letter. */
  public static Verdict terminate(String reason) {
    return new Verdict(Kind.TERMINATE, reason, null);
  }

  /**
   * The verdict of a handler that throws {@code error}: a {@link VerdictException}'s own, even if a
   * future has wrapped it, else a nak with the error's class and text.
   */
  public static Verdict of(Throwable error) {
    Throwable cause = unwrap(error);
    if (cause instanceof VerdictException chosen) {
      return chosen.verdict();
    }
    try {
      return nak(cause.toString());
    } catch (RuntimeException | Error unprintable) {
      return nak(cause.getClass().getName());
    }
  }

  /** Which answer this is. */
  public Kind kind() {
    return kind;
  }

  /** Empty for an ack. */
  public String reason() {
    return reason;
  }

  /** The delay that a nak or defer asks for. */
  public Optional<Duration> delay() {
    return Optional.ofNullable(delay);
  }

  /** What a defer makes wait. {@code MESSAGE} for the other kinds. */
  public DeferScope scope() {
    return scope;
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Verdict that
        && kind == that.kind
        && reason.equals(that.reason)
        && Objects.equals(delay, that.delay)
        && scope == that.scope;
  }

  @Override
  public int hashCode() {
    return Objects.hash(kind, reason, delay, scope);
  }

  @Override
  public String toString() {
    String what = scope == DeferScope.MESSAGE ? kind.toString() : kind + " " + scope;
    return what + (delay == null ? "" : " for " + delay) + (reason.isEmpty() ? "" : ": " + reason);
  }

  Outcome toOutcome(String lease) {
    Outcome.Builder outcome = Outcome.newBuilder().setLease(lease);
    switch (kind) {
      case ACK -> outcome.setAck(Ack.getDefaultInstance());
      case TERMINATE -> outcome.setTerminate(Terminate.newBuilder().setReason(reason));
      case NAK -> {
        Nak.Builder nak = Nak.newBuilder().setReason(reason);
        outcome.setNak(delay == null ? nak : nak.setDelay(Durations.toProto(delay)));
      }
      case DEFER -> {
        Defer.Builder defer = Defer.newBuilder().setReason(reason).setScope(encodedScope());
        outcome.setDefer(delay == null ? defer : defer.setDelay(Durations.toProto(delay)));
      }
    }
    return outcome.build();
  }

  private ackgate.v1.Worker.DeferScope encodedScope() {
    return switch (scope) {
      case MESSAGE -> ackgate.v1.Worker.DeferScope.DEFER_SCOPE_UNSPECIFIED;
      case TENANT -> ackgate.v1.Worker.DeferScope.DEFER_SCOPE_TENANT;
      case SUBSCRIPTION -> ackgate.v1.Worker.DeferScope.DEFER_SCOPE_SUBSCRIPTION;
    };
  }

  static Throwable unwrap(Throwable error) {
    while ((error instanceof CompletionException || error instanceof ExecutionException)
        && error.getCause() != null) {
      error = error.getCause();
    }
    return error;
  }

  /** The encoder stops before a character that does not fit, and replaces a lone surrogate. */
  private static String cut(String reason) {
    if (reason == null || reason.isEmpty()) {
      return "";
    }
    ByteBuffer bytes = ByteBuffer.allocate(MAX_REASON_BYTES);
    UTF_8
        .newEncoder()
        .onMalformedInput(CodingErrorAction.REPLACE)
        .encode(CharBuffer.wrap(reason), bytes, true);
    return new String(bytes.array(), 0, bytes.position(), UTF_8);
  }
}
