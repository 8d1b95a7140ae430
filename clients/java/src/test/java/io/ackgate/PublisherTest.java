package io.ackgate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import ackgate.v1.Publisher.PublishRequest;
import ackgate.v1.Publisher.PublishResponse;
import ackgate.v1.PublisherServiceGrpc;
import io.ackgate.Unpublished.Kind;
import io.grpc.Server;
import io.grpc.Status;
import io.grpc.stub.StreamObserver;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

@Timeout(60)
class PublisherTest {
  private static final Publication GOOD = Publication.of("good", "");

  private final List<Integer> callSizes = new CopyOnWriteArrayList<>();
  private final Server server = ScriptedGateway.serve(new Service());
  private final Publisher.Builder builder =
      Publisher.builder().environment(Map.of()).server("127.0.0.1:" + server.getPort());
  private final Publisher publisher = builder.build();

  PublisherTest() throws IOException {}

  /** A call's first subject says how it is answered. */
  private final class Service extends PublisherServiceGrpc.PublisherServiceImplBase {
    @Override
    public void publish(PublishRequest request, StreamObserver<PublishResponse> answer) {
      callSizes.add(request.getMessagesCount());
      switch (request.getMessages(0).getSubject()) {
        case "silent" -> {}
        case "denied" -> answer.onError(Status.PERMISSION_DENIED.asException());
        default -> {
          PublishResponse.Builder response = PublishResponse.newBuilder();
          for (int i = 1; i <= request.getMessagesCount(); i++) {
            String warning =
                request.getMessages(i - 1).getSubject().equals("late") ? "too late" : "";
            response.addResultsBuilder().setStream("S").setSequence(i).setWarning(warning);
          }
          answer.onNext(response.build());
          answer.onCompleted();
        }
      }
    }
  }

  @AfterEach
  void stop() {
    publisher.close();
    server.shutdownNow();
  }

  @Test
  void aStageCompletesWithTheResultOrTheFailure() throws Exception {
    assertEquals(
        new Published("S", 1, false), publisher.publishAsync(GOOD).toCompletableFuture().get());
    var denied = publisher.publishManyAsync(List.of(Publication.of("denied", "")));
    Throwable failure = assertThrows(ExecutionException.class, denied.toCompletableFuture()::get);
    assertEquals(Kind.DENIED, assertInstanceOf(PublishException.class, failure.getCause()).kind());
  }

  @Test
  void aWarningBelongsToItsOwnResult() throws InterruptedException {
    Published late = publisher.publish(Publication.of("late", ""));
    Published good = publisher.publish(GOOD);
    assertEquals(good, late);
    assertEquals(Optional.of("too late"), late.warning());
    assertEquals(Optional.empty(), good.warning());
  }

  @Test
  void aCallThatFailsStopsTheRest() {
    List<Publication> all = new ArrayList<>(Collections.nCopies(2001, GOOD));
    all.set(1000, Publication.of("denied", ""));
    List<PublishResult> results =
        assertThrows(PublishException.class, () -> publisher.publishMany(all)).results();

    assertEquals(List.of(1000, 1000), callSizes);
    assertEquals(2001, results.size());
    assertEquals(new Published("S", 1000, false), results.get(999));
    assertEquals(Kind.DENIED, ((Unpublished) results.get(1999)).kind());
    assertEquals(Kind.NOT_SENT, ((Unpublished) results.get(2000)).kind());
  }

  @Test
  void aMessageTooLargeForACallSendsNothing() throws InterruptedException {
    List<Publication> all = List.of(GOOD, Publication.of("good", new byte[16 << 20]));
    assertThrows(IllegalArgumentException.class, () -> publisher.publishMany(all));
    assertEquals(List.of(), publisher.publishMany(List.of()));
    assertEquals(List.of(), callSizes);
  }

  @Test
  void silenceIsUnconfirmed() {
    Publication silent = Publication.of("silent", "");
    try (Publisher hasty = builder.timeout(Duration.ofMillis(100)).build()) {
      assertEquals(
          Kind.UNCONFIRMED,
          assertThrows(PublishException.class, () -> hasty.publish(silent)).kind());
    }
  }

  @Test
  void aClosedPublisherSaysSo() {
    publisher.close();
    assertThrows(IllegalStateException.class, () -> publisher.publish(GOOD));
  }
}
