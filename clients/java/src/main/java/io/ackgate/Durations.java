package io.ackgate;

import java.time.Duration;
import java.util.Objects;

/** Checks and converts the durations that users give. */
final class Durations {
  /** Beyond any use, and short enough for sums of nanoseconds to fit a long. */
  private static final Duration LONGEST = Duration.ofDays(36_500);

  private Durations() {}

  static Duration clamp(Duration duration) {
    if (duration.isNegative()) {
      return Duration.ZERO;
    }
    return duration.compareTo(LONGEST) > 0 ? LONGEST : duration;
  }

  static Duration notNegative(String name, Duration duration) {
    if (Objects.requireNonNull(duration, name).isNegative()) {
      throw new IllegalArgumentException(name + " must not be negative, but is " + duration);
    }
    return clamp(duration);
  }

  static Duration positive(String name, Duration duration, Duration longest) {
    if (notNegative(name, duration).isZero() || duration.compareTo(longest) > 0) {
      throw new IllegalArgumentException(
          name + " must be above zero and at most " + longest + ", but is " + duration);
    }
    return duration;
  }

  static com.google.protobuf.Duration toProto(Duration duration) {
    return com.google.protobuf.Duration.newBuilder()
        .setSeconds(duration.getSeconds())
        .setNanos(duration.getNano())
        .build();
  }

  static Duration fromProto(com.google.protobuf.Duration duration) {
    return clamp(Duration.ofSeconds(duration.getSeconds(), duration.getNanos()));
  }
}
