package example;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonParseException;
import com.google.gson.Strictness;
import io.ackgate.Batch;
import io.ackgate.Message;
import io.ackgate.Subscription;
import io.ackgate.Verdict;
import io.ackgate.Worker;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.util.Optional;

/** Writes sensor readings to a table, up to 500 in a transaction. */
public final class Sink {
  private static final String CREATE =
      """
      CREATE TABLE IF NOT EXISTS readings (
        id TEXT PRIMARY KEY, sensor TEXT NOT NULL, value DOUBLE PRECISION NOT NULL)""";

  // After a crash between the commit and the acks the messages come again, and change nothing.
  private static final String INSERT =
      "INSERT INTO readings (id, sensor, value) VALUES (?, ?, ?) ON CONFLICT (id) DO NOTHING";

  private static final Gson GSON = new GsonBuilder().setStrictness(Strictness.STRICT).create();

  private record Reading(String sensor, Double value) {}

  private Sink() {}

  public static void main(String[] args) throws SQLException {
    if (args.length != 1) {
      System.err.println("usage: java -jar sink.jar JDBC_URL");
      System.exit(2);
    }
    String url = args[0];
    try (Connection database = DriverManager.getConnection(url);
        Statement statement = database.createStatement()) {
      statement.execute(CREATE);
    }
    Subscription readings =
        Subscription.ofBatches("readings", 500, Duration.ofMillis(200), batch -> store(url, batch));
    Worker.builder().subscribe(readings).build().run();
  }

  /** If the database fails, the exception naks all that has no verdict of its own. */
  private static void store(String url, Batch batch) throws SQLException {
    try (Connection database = DriverManager.getConnection(url);
        PreparedStatement insert = database.prepareStatement(INSERT)) {
      database.setAutoCommit(false);
      for (Message message : batch) {
        Optional<Reading> reading = parse(message);
        if (reading.isEmpty()) {
          batch.answer(message, Verdict.terminate("not a JSON object with a sensor and a value"));
          continue;
        }
        insert.setString(1, message.id());
        insert.setString(2, reading.get().sensor());
        insert.setDouble(3, reading.get().value());
        insert.addBatch();
      }
      insert.executeBatch();
      database.commit();
    }
  }

  private static Optional<Reading> parse(Message message) {
    try {
      return Optional.ofNullable(GSON.fromJson(message.text(), Reading.class))
          .filter(reading -> reading.sensor() != null && reading.value() != null);
    } catch (JsonParseException | NumberFormatException malformed) {
      return Optional.empty();
    }
  }
}
