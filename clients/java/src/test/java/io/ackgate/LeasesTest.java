package io.ackgate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ackgate.v1.Worker.Delivery;
import ackgate.v1.Worker.WorkRequest;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class LeasesTest {
  private final Leases leases = new Leases("billing", 10_000, () -> {});

  private List<Message> accept(int count) {
    return leases.accept(
        IntStream.range(0, count)
            .mapToObj(number -> Delivery.newBuilder().setLease("lease-" + number).build())
            .toList());
  }

  private WorkRequest frame() {
    WorkRequest.Builder frame = WorkRequest.newBuilder();
    leases.fill(frame);
    return frame.build();
  }

  @Test
  void outcomesShareFramesThatStayUnderTheGatewaysLimit() {
    leases.finish(new Batch(accept(5000)), Verdict.nak("é".repeat(5000)));
    for (int expected : new int[] {2000, 2000, 1000, 0}) {
      WorkRequest frame = frame();
      assertEquals(expected, frame.getOutcomesCount());
      assertTrue(frame.getSerializedSize() < 4 << 20);
    }
  }

  @Test
  void repeatedProgressIsSentOnceAndNotAfterTheEnd() {
    List<Message> messages = accept(2);
    for (int i = 0; i < 100; i++) {
      messages.forEach(Message::progress);
    }
    leases.finish(new Batch(messages.subList(0, 1)), Verdict.ack());
    WorkRequest frame = frame();
    assertEquals(1, frame.getProgressCount());
    assertEquals("lease-1", frame.getProgress(0).getLease());
  }

  @Test
  void aReceiptEndsALease() {
    leases.finish(new Batch(accept(2)), Verdict.ack());
    leases.recorded(List.of("lease-0"));
    assertEquals(List.of("lease-1"), leases.attach());
    assertEquals(List.of(Verdict.ack().toOutcome("lease-1")), frame().getOutcomesList());
  }

  @Test
  void aHungHandlerKeepsItsSlotOnTheNextStream() {
    Batch batch = new Batch(accept(1));
    leases.revoke("lease-0", true);
    assertEquals(10_000, leases.limit());
    leases.detach(false);
    assertEquals(9_999, leases.limit());
    assertEquals(List.of(), leases.attach());

    leases.finish(batch, Verdict.ack());
    assertEquals(10_000, leases.limit());
    assertEquals(0, frame().getOutcomesCount());
  }

  @Test
  void aDrainAnswersForAHungHandlerBeforeItLeaves() {
    accept(1);
    leases.drain();
    assertFalse(leases.readyToLeave());
    leases.revoke("lease-0", true);
    assertFalse(leases.readyToLeave());
    assertEquals(List.of(Verdict.HAND_BACK.toOutcome("lease-0")), frame().getOutcomesList());
    assertTrue(leases.readyToLeave());
  }

  @Test
  void whatArrivesInADrainIsHandedBack() {
    leases.drain();
    assertEquals(List.of(), accept(1));
    assertEquals(List.of(Verdict.HAND_BACK.toOutcome("lease-0")), frame().getOutcomesList());
    leases.detach(true);
    assertEquals(0, leases.held());
  }
}
