package io.ackgate;

import java.time.Duration;
import java.util.Objects;

/** Thrown by a handler to choose its verdict. It is no fault, so it has no stack trace. */
public abstract sealed class VerdictException extends RuntimeException
    permits NakException, DeferException, TerminateException {
  private static final long serialVersionUID = 1;

  private final Verdict.Kind kind;
  private final Duration delay;
  private final DeferScope scope;

  VerdictException(Verdict.Kind kind, String reason, Duration delay) {
    this(kind, reason, delay, DeferScope.MESSAGE);
  }

  VerdictException(Verdict.Kind kind, String reason, Duration delay, DeferScope scope) {
    super(reason, null, true, false);
    this.kind = kind;
    this.delay = delay;
    this.scope = Objects.requireNonNull(scope, "scope");
  }

  Verdict verdict() {
    return new Verdict(kind, getMessage(), delay, scope);
  }
}
