package io.ackgate;

import java.util.concurrent.CompletionStage;

/** Starts the work of one message, and should not block. */
@FunctionalInterface
public interface AsyncHandler {
  /**
   * The stage's completion gives the verdict, as the end of a {@link Handler} does. The worker
   * never cancels the stage: see {@link Message#cancellation()}.
   */
  CompletionStage<?> handle(Message message) throws Exception;
}
