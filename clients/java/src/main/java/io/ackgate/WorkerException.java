package io.ackgate;

import io.grpc.Status;

/** The gateway refused a worker for a reason that trying again cannot cure. */
public final class WorkerException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final String subscription;
  private final Status.Code code;
  private final String reason;

  WorkerException(String subscription, Status.Code code, String reason) {
    super(subscription + ": " + code + ": " + reason);
    this.subscription = subscription;
    this.code = code;
    this.reason = reason;
  }

  /** The subscription that was refused. */
  public String subscription() {
    return subscription;
  }

  /** {@code INVALID_ARGUMENT}, {@code UNAUTHENTICATED} or {@code PERMISSION_DENIED}. */
  public Status.Code code() {
    return code;
  }

  /** The gateway's text. */
  public String reason() {
    return reason;
  }
}
