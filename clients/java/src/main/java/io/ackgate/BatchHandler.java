package io.ackgate;

/** Does the work of several messages at once, and may block. */
@FunctionalInterface
public interface BatchHandler {
  /**
   * Returning or throwing gives the verdict, as for a {@link Handler}, of each message that has
   * none from {@link Batch#answer}. The thread is interrupted once all of them are cancelled.
   */
  void handle(Batch batch) throws Exception;
}
