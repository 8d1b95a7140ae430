package io.ackgate;

import ackgate.v1.Publisher.PublishRequest;
import ackgate.v1.Publisher.PublishResponse;
import com.google.protobuf.CodedOutputStream;
import io.ackgate.Unpublished.Kind;
import io.grpc.Status;
import io.grpc.stub.StreamObserver;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;

/** The calls of one {@code publishMany}, made one after the other so that order is kept. */
final class Publishing implements StreamObserver<PublishResponse> {
  private static final int MAX_CALL_MESSAGES = 1000;
  private static final int MAX_CALL_BYTES = 16 << 20;

  private final CompletableFuture<List<Published>> future = new CompletableFuture<>();
  private final Deque<PublishRequest.Builder> calls = new ArrayDeque<>();
  private final List<PublishResult> results = new ArrayList<>();
  private final Endpoint endpoint;
  private final BiConsumer<PublishRequest, StreamObserver<PublishResponse>> send;
  private PublishResponse response;

  /** Splits all the messages first, so that one that is too large throws before any is sent. */
  Publishing(
      Iterable<Publication> publications,
      Endpoint endpoint,
      BiConsumer<PublishRequest, StreamObserver<PublishResponse>> send) {
    this.endpoint = endpoint;
    this.send = send;
    int room = 0;
    for (Publication publication : publications) {
      int size = CodedOutputStream.computeMessageSize(1, publication.proto);
      if (size > MAX_CALL_BYTES) {
        throw new IllegalArgumentException(
            publication + " is " + size + " bytes, and a call holds up to 16 MiB");
      }
      if (size > room || calls.getLast().getMessagesCount() == MAX_CALL_MESSAGES) {
        calls.add(PublishRequest.newBuilder());
        room = MAX_CALL_BYTES;
      }
      calls.getLast().addMessages(publication.proto);
      room -= size;
    }
  }

  /** Cancelling the future stops the calls that have yet to be made. */
  CompletableFuture<List<Published>> start() {
    next();
    return future;
  }

  @Override
  public void onNext(PublishResponse answer) {
    response = answer;
  }

  @Override
  public void onCompleted() {
    if (response == null || response.getResultsCount() != calls.element().getMessagesCount()) {
      onError(Status.INTERNAL.withDescription("not one result for each message").asException());
      return;
    }
    calls.remove();
    response.getResultsList().forEach(result -> results.add(convert(result)));
    response = null;
    next();
  }

  @Override
  public void onError(Throwable error) {
    Status status = Status.fromThrowable(error);
    String reason = Endpoint.describe(status);
    Unpublished failure =
        switch (status.getCode()) {
          // Only these statuses promise that nothing was stored.
          case INVALID_ARGUMENT -> new Unpublished(Kind.INVALID, reason);
          case UNAUTHENTICATED, PERMISSION_DENIED -> new Unpublished(Kind.DENIED, reason);
          default ->
              new Unpublished(
                  Kind.UNCONFIRMED,
                  "no answer from " + endpoint + ": " + status.getCode() + ": " + reason);
        };
    while (!calls.isEmpty()) {
      results.addAll(Collections.nCopies(calls.remove().getMessagesCount(), failure));
      failure = new Unpublished(Kind.NOT_SENT, "an earlier call failed");
    }
    next();
  }

  private void next() {
    if (calls.isEmpty()) {
      complete();
    } else if (!future.isDone()) {
      send.accept(calls.element().build(), this);
    }
  }

  private void complete() {
    for (PublishResult result : results) {
      if (result instanceof Unpublished first) {
        future.completeExceptionally(new PublishException(first, results));
        return;
      }
    }
    future.complete(results.stream().map(Published.class::cast).toList());
  }

  private static PublishResult convert(ackgate.v1.Publisher.PublishResult result) {
    if (!result.hasError()) {
      return Published.of(result);
    }
    Kind kind =
        switch (result.getError().getKind()) {
          case PUBLISH_ERROR_KIND_NO_STREAM -> Kind.NO_STREAM;
          case PUBLISH_ERROR_KIND_REFUSED -> Kind.REFUSED;
          default -> Kind.UNCONFIRMED;
        };
    return new Unpublished(kind, result.getError().getReason());
  }
}
