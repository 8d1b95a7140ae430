package io.ackgate;

import java.nio.file.Path;
import java.util.Map;
import java.util.Objects;

/** The settings that workers and publishers share. Each has its default in the environment. */
public abstract sealed class ClientBuilder<B extends ClientBuilder<B>>
    permits Worker.Builder, Publisher.Builder {
  private Map<String, String> environment = System.getenv();
  private String server;
  private String token;
  private Path caFile;
  private Path certFile;
  private Path keyFile;

  ClientBuilder() {}

  /**
   * HOST:PORT, or a URL, where {@code https://} turns TLS on. By default {@code ACKGATE_SERVER},
   * else 127.0.0.1:7420.
   */
  public B server(String server) {
    this.server = Objects.requireNonNull(server, "server");
    return self();
  }

  /** By default {@code ACKGATE_TOKEN}. An empty one is not sent. */
  public B token(String token) {
    this.token = Objects.requireNonNull(token, "token");
    return self();
  }

  /** Turns TLS on, with these PEM roots. By default {@code ACKGATE_CA_FILE}, else the JVM's. */
  public B caFile(Path caFile) {
    this.caFile = Objects.requireNonNull(caFile, "caFile");
    return self();
  }

  /**
   * Turns mutual TLS on, with this PEM chain and unencrypted key. By default {@code
   * ACKGATE_CERT_FILE} and {@code ACKGATE_KEY_FILE}.
   */
  public B clientCertificate(Path certFile, Path keyFile) {
    this.certFile = Objects.requireNonNull(certFile, "certFile");
    this.keyFile = Objects.requireNonNull(keyFile, "keyFile");
    return self();
  }

  abstract B self();

  B environment(Map<String, String> variables) {
    environment = variables;
    return self();
  }

  Endpoint endpoint() {
    return new Endpoint(
        server == null ? environment.getOrDefault("ACKGATE_SERVER", "") : server,
        token == null ? environment.getOrDefault("ACKGATE_TOKEN", "") : token,
        file(caFile, "ACKGATE_CA_FILE"),
        file(certFile, "ACKGATE_CERT_FILE"),
        file(keyFile, "ACKGATE_KEY_FILE"));
  }

  private Path file(Path given, String variable) {
    String name = environment.getOrDefault(variable, "");
    return given != null || name.isEmpty() ? given : Path.of(name);
  }
}
