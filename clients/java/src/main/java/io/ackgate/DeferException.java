package io.ackgate;

import java.time.Duration;
import java.util.Objects;

/** Not now: something that the work needs is not there yet. Spends no attempt. */
public final class DeferException extends VerdictException {
  private static final long serialVersionUID = 1;

  /** The message runs again after the subscription's backoff. */
  public DeferException(String reason) {
    this(reason, DeferScope.MESSAGE);
  }

  /** The message runs again after {@code delay}. */
  public DeferException(String reason, Duration delay) {
    this(reason, delay, DeferScope.MESSAGE);
  }

  /** All messages of {@code scope} wait for the subscription's backoff. */
  public DeferException(String reason, DeferScope scope) {
    super(Verdict.Kind.DEFER, reason, null, scope);
  }

  /** All messages of {@code scope} wait for {@code delay}. */
  public DeferException(String reason, Duration delay, DeferScope scope) {
    super(Verdict.Kind.DEFER, reason, Objects.requireNonNull(delay, "delay"), scope);
  }
}
