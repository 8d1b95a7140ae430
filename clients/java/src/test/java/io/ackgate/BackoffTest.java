package io.ackgate;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Arrays;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

class BackoffTest {
  private final Backoff backoff = new Backoff();

  private static void assertMillis(long from, long to, long nanos) {
    assertTrue(MILLISECONDS.toNanos(from) <= nanos && nanos < MILLISECONDS.toNanos(to), "" + nanos);
  }

  @Test
  void theWaitGrowsToItsLimitWithJitter() {
    long[] waits = LongStream.generate(backoff::next).limit(60).toArray();
    assertMillis(25, 50, waits[0]);
    Arrays.stream(waits, 30, 60).forEach(wait -> assertMillis(2500, 5000, wait));
    assertTrue(Arrays.stream(waits, 30, 60).distinct().count() > 20);
  }

  @Test
  void aStreamThatWorkedStartsItAgainUnlessTheyKeepEndingAtOnce() {
    for (int i = 0; i < 30; i++) {
      backoff.workedFor(0);
    }
    assertMillis(2500, 5000, backoff.next());
    backoff.workedFor(SECONDS.toNanos(1));
    assertMillis(25, 50, backoff.next());
  }
}
