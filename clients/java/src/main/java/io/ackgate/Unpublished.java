package io.ackgate;

/** Why a message was not confirmed by its stream. */
public record Unpublished(Kind kind, String reason) implements PublishResult {
  /** Only with {@link #UNCONFIRMED} may the message have been stored. */
  public enum Kind {
    /** No answer came. Send it again with the same id. */
    UNCONFIRMED,
    /** No stream takes the subject. */
    NO_STREAM,
    /** The stream refused it, for one because it is full. */
    REFUSED,
    /** A message in the call is malformed. */
    INVALID,
    /** The token is missing, wrong, or may not publish to a subject in the call. */
    DENIED,
    /** An earlier call of the same {@code publishMany} failed as a whole. */
    NOT_SENT
  }
}
