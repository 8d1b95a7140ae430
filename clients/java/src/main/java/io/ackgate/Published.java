package io.ackgate;

/** Where a message is stored. With {@code duplicate}, the stream already had its id there. */
public record Published(String stream, long sequence, boolean duplicate) implements PublishResult {}
