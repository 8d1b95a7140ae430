package io.ackgate;

import java.util.concurrent.CompletionStage;

/** Starts the work of several messages at once, and should not block. */
@FunctionalInterface
public interface AsyncBatchHandler {
  /** The stage's completion gives the verdict, as the end of a {@link BatchHandler} does. */
  CompletionStage<?> handle(Batch batch) throws Exception;
}
