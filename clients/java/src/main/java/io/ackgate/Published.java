package io.ackgate;

import com.google.common.collect.MapMaker;
import java.util.Map;
import java.util.Optional;

/** Where a message is stored. With {@code duplicate}, the stream already had its id there. */
public record Published(String stream, long sequence, boolean duplicate) implements PublishResult {
  /**
   * A fourth component would break programs that match this record with a pattern, and a record has
   * no other fields. The keys compare by identity, and an entry goes when its result does.
   */
  private static final Map<Published, String> WARNINGS = new MapMaker().weakKeys().makeMap();

  static Published of(ackgate.v1.Publisher.PublishResult result) {
    Published stored =
        new Published(result.getStream(), result.getSequence(), result.getDuplicate());
    if (!result.getWarning().isEmpty()) {
      WARNINGS.put(stored, result.getWarning());
    }
    return stored;
  }

  /**
   * For people: why the message may never run although it is stored. It is not compared, printed or
   * serialized with the result.
   */
  public Optional<String> warning() {
    return Optional.ofNullable(WARNINGS.get(this));
  }
}
