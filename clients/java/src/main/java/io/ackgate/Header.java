package io.ackgate;

import java.util.Objects;

/** One header of a message. A name may repeat. */
public record Header(String name, String value) {
  /** Neither part may be null. */
  public Header {
    Objects.requireNonNull(name, "name");
    Objects.requireNonNull(value, "value");
  }

  ackgate.v1.Worker.Header toProto() {
    return ackgate.v1.Worker.Header.newBuilder().setName(name).setValue(value).build();
  }
}
