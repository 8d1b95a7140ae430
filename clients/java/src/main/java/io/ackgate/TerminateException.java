package io.ackgate;

/** No retry can help. The message becomes a dead letter. */
public final class TerminateException extends VerdictException {
  private static final long serialVersionUID = 1;

  /** The dead letter keeps the reason. */
  public TerminateException(String reason) {
    super(Verdict.Kind.TERMINATE, reason, null);
  }
}
