package io.ackgate;

import java.time.Duration;
import java.util.Objects;

/** The attempt failed and may succeed later. Spends an attempt. */
public final class NakException extends VerdictException {
  private static final long serialVersionUID = 1;

  /** The message runs again after the subscription's backoff. */
  public NakException(String reason) {
    super(Verdict.Kind.NAK, reason, null);
  }

  /** The message runs again after {@code delay}. */
  public NakException(String reason, Duration delay) {
    super(Verdict.Kind.NAK, reason, Objects.requireNonNull(delay, "delay"));
  }
}
