package io.ackgate;

/** Does the work of one message, and may block. */
@FunctionalInterface
public interface Handler {
  /**
   * Returning acks. Throwing a {@link VerdictException} gives its verdict, and anything else naks.
   * The thread is interrupted if the message is cancelled.
   */
  void handle(Message message) throws Exception;
}
