package io.ackgate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Nothing here connects. */
class SettingsTest {
  private static Publisher.Builder given(Map<String, String> environment) {
    return Publisher.builder().environment(environment);
  }

  private static void assertRefused(String words, Executable mistake) {
    String text = assertThrows(IllegalArgumentException.class, mistake).getMessage();
    assertTrue(text.contains(words), text);
    assertFalse(text.contains("secret"), text);
  }

  @ParameterizedTest
  @CsvSource({
    "'', 127.0.0.1:7420, false",
    "' localhost ', localhost:7420, false",
    "http://localhost/, localhost:80, false",
    "HTTPS://localhost, localhost:443, true",
    "[::1]:9, [::1]:9, false"
  })
  void anAddressIsRead(String server, String address, boolean tls) {
    Endpoint endpoint = given(Map.of("ACKGATE_SERVER", server)).endpoint();
    assertEquals(address, endpoint.toString());
    assertEquals(tls, endpoint.tls);
    // A channel is idle until its first call.
    endpoint.channel().build().shutdownNow();
  }

  @ParameterizedTest
  @ValueSource(strings = {"nats://a:1", "a:0", "a:65536", "a:b", "http://a/b", "me:secret@a:1"})
  void aWrongAddressIsRefusedAndNotQuoted(String server) {
    assertRefused("HOST:PORT", () -> given(Map.of()).server(server).endpoint());
  }

  @Test
  void aHostThatGrpcWouldRefuseIsRefusedAtOnce() {
    assertRefused("underscore", () -> given(Map.of()).server("my_gateway:9").endpoint());
  }

  @Test
  void aSettingBeatsTheEnvironment() {
    Publisher.Builder builder = given(Map.of("ACKGATE_SERVER", "a:1", "ACKGATE_TOKEN", "t\n"));
    assertTrue(builder.endpoint().metadata().toString().contains("authorization=Bearer t)"));
    Endpoint endpoint = builder.server("localhost:2").token("").endpoint();
    assertEquals("localhost:2", endpoint.toString());
    assertTrue(endpoint.metadata().keys().isEmpty());
  }

  @Test
  void wrongCredentialsAreNamed(@TempDir Path folder) throws IOException {
    Path junk = Files.writeString(folder.resolve("junk.pem"), "secret");
    assertRefused("ASCII", () -> given(Map.of()).token("secret\nmore").build());
    assertRefused("go together", () -> given(Map.of("ACKGATE_KEY_FILE", "key.pem")).build());
    assertRefused("none.pem", () -> given(Map.of()).caFile(folder.resolve("none.pem")).build());
    assertRefused("junk.pem", () -> given(Map.of()).caFile(junk).build());
    assertRefused("junk.pem", () -> given(Map.of()).clientCertificate(junk, junk).build());
  }

  @Test
  void wrongLimitsAreNamed() {
    Subscription billing = Subscription.of("billing", message -> {});
    assertRefused("name", () -> Subscription.of("", message -> {}));
    assertRefused("concurrency", () -> billing.withConcurrency(0));
    assertRefused("size", () -> Subscription.ofBatches("a", 0, Duration.ZERO, batch -> {}));
    assertRefused("heartbeatInterval", () -> Worker.builder().heartbeatInterval(Duration.ZERO));
    assertRefused("drainTimeout", () -> Worker.builder().drainTimeout(Duration.ofSeconds(-1)));
    assertRefused("already", () -> Worker.builder().subscribe(billing).subscribe(billing));
    assertThrows(IllegalStateException.class, Worker.builder()::build);
  }
}
