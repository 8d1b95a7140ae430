package io.ackgate;

import java.time.Duration;
import java.util.Objects;

/** Not now: something that the work needs is not there yet. Spends no attempt. */
public final class DeferException extends VerdictException {
  private static final long serialVersionUID = 1;

  /** The message runs again after the subscription's backoff. */
  public DeferException(String reason) {
    super(Verdict.Kind.DEFER, reason, null);
  }

  /** The message runs again after {@code delay}. */
  public DeferException(String reason, Duration delay) {
    super(Verdict.Kind.DEFER, reason, Objects.requireNonNull(delay, "delay"));
  }
}
