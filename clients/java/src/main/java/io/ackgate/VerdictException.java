package io.ackgate;

import java.time.Duration;

/** Thrown by a handler to choose its verdict. It is no fault, so it has no stack trace. */
public abstract sealed class VerdictException extends RuntimeException
    permits NakException, DeferException, TerminateException {
  private static final long serialVersionUID = 1;

  private final Verdict.Kind kind;
  private final Duration delay;

  VerdictException(Verdict.Kind kind, String reason, Duration delay) {
    super(reason, null, true, false);
    this.kind = kind;
    this.delay = delay;
  }

  Verdict verdict() {
    return new Verdict(kind, getMessage(), delay);
  }
}
