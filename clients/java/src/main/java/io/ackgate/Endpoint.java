package io.ackgate;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import io.grpc.ChannelCredentials;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.TlsChannelCredentials;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Where the gateway is and how to be let in. Mistakes throw {@link IllegalArgumentException}. */
final class Endpoint {
  private static final Pattern SERVER =
      Pattern.compile("(?:(https?)://)?(\\[[0-9a-f:.]+]|[\\w.-]+)(?::(\\d{1,5}))?/?");
  private static final Metadata.Key<String> AUTHORIZATION =
      Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);

  final boolean tls;
  private final String address;
  private final String token;
  private final Path caFile;
  private final Path certFile;
  private final Path keyFile;

  /** An empty server is the default one, and any file may be null. */
  Endpoint(String server, String token, Path caFile, Path certFile, Path keyFile) {
    String text = server.isBlank() ? "127.0.0.1" : server.strip().toLowerCase(Locale.ROOT);
    Matcher url = SERVER.matcher(text);
    int port = url.matches() ? port(url.group(1), url.group(3)) : 0;
    if (port < 1 || port > 65_535) {
      // The address is not quoted, since a wrong one may hold a password.
      throw new IllegalArgumentException(
          "the server must be HOST:PORT, http://HOST:PORT or https://HOST:PORT");
    }
    this.address = url.group(2) + ":" + port;
    checkHost(address);
    this.token = token.strip();
    if (!this.token.chars().allMatch(c -> c >= ' ' && c <= '~')) {
      throw new IllegalArgumentException("the token must be printable ASCII");
    }
    if ((certFile == null) != (keyFile == null)) {
      throw new IllegalArgumentException("ACKGATE_CERT_FILE and ACKGATE_KEY_FILE go together");
    }
    this.caFile = caFile;
    this.certFile = certFile;
    this.keyFile = keyFile;
    this.tls = "https".equals(url.group(1)) || caFile != null || certFile != null;
    channel();
  }

  /** Reads the TLS files afresh. */
  ManagedChannelBuilder<?> channel() {
    ChannelCredentials credentials = tls ? readTlsFiles() : InsecureChannelCredentials.create();
    ManagedChannelBuilder<?> builder;
    try {
      builder = Grpc.newChannelBuilder("dns:///" + escapedAddress(), credentials);
    } catch (RuntimeException error) {
      if (caFile == null && certFile == null) {
        throw error;
      }
      throw new IllegalArgumentException(
          "a TLS file holds no usable certificate or key: " + tlsFiles(), error);
    }
    return builder
        .disableRetry()
        .disableServiceConfigLookUp()
        .keepAliveTime(30, TimeUnit.SECONDS)
        .keepAliveTimeout(10, TimeUnit.SECONDS);
  }

  Metadata metadata() {
    Metadata metadata = new Metadata();
    if (!token.isEmpty()) {
      metadata.put(AUTHORIZATION, "Bearer " + token);
    }
    return metadata;
  }

  @Override
  public String toString() {
    return address;
  }

  /** With the deepest cause, since gRPC's own text for a failed connection is "io exception". */
  static String describe(Status status) {
    String text = status.getDescription() == null ? "the stream ended" : status.getDescription();
    Throwable cause = status.getCause();
    for (int depth = 0; cause != null && cause.getCause() != null && depth < 10; depth++) {
      cause = cause.getCause();
    }
    return text.lines().findFirst().orElse("") + (cause == null ? "" : ": " + cause);
  }

  private String escapedAddress() {
    return address.replace("[", "%5B").replace("]", "%5D");
  }

  private String tlsFiles() {
    String identity = certFile == null ? "" : certFile + ", " + keyFile;
    return caFile == null ? identity : caFile + (identity.isEmpty() ? "" : ", " + identity);
  }

  private ChannelCredentials readTlsFiles() {
    TlsChannelCredentials.Builder builder = TlsChannelCredentials.newBuilder();
    try {
      if (caFile != null) {
        builder.trustManager(stream(read(caFile)));
      }
      if (certFile != null) {
        builder.keyManager(stream(read(certFile)), stream(PrivateKeys.toPkcs8(read(keyFile))));
      }
    } catch (IOException error) {
      throw new IllegalArgumentException("cannot read a TLS file: " + error, error);
    }
    return builder.build();
  }

  private static String read(Path file) throws IOException {
    return Files.readString(file, ISO_8859_1);
  }

  private static InputStream stream(String pem) {
    return new ByteArrayInputStream(pem.getBytes(ISO_8859_1));
  }

  /** gRPC would refuse the same names, but only on the way to a connection. */
  private static void checkHost(String address) {
    try {
      new URI("//" + address).parseServerAuthority();
    } catch (URISyntaxException error) {
      throw new IllegalArgumentException(
          "the server's host must be an IP address, or a DNS name with no underscore");
    }
  }

  private static int port(String scheme, String given) {
    if (given != null) {
      return Integer.parseInt(given);
    }
    return scheme == null ? 7420 : scheme.equals("https") ? 443 : 80;
  }
}
