package io.ackgate;

import java.util.List;

/** At least one message was not confirmed by its stream. */
public final class PublishException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final Unpublished first;
  private final PublishResult[] results;

  PublishException(Unpublished first, List<PublishResult> results) {
    super(first.kind() + ": " + first.reason() + tally(results));
    this.first = first;
    this.results = results.toArray(PublishResult[]::new);
  }

  /** That of the first message to fail. */
  public Unpublished.Kind kind() {
    return first.kind();
  }

  /** That of the first message to fail. */
  public String reason() {
    return first.reason();
  }

  /** One for each message given, in order. */
  public List<PublishResult> results() {
    return List.of(results);
  }

  private static String tally(List<PublishResult> results) {
    long failed = results.stream().filter(Unpublished.class::isInstance).count();
    return results.size() == 1 ? "" : " (" + failed + " of " + results.size() + " messages failed)";
  }
}
