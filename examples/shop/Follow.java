import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.StringJoiner;
import java.util.UUID;

/**
 * Usage: Follow JOB_URL OFFSETS_FILE. Runs Debezium on the PostgreSQL that the PG* variables name,
 * and posts each table's changes to the source of that name.
 */
public final class Follow {
  private static final HttpClient HTTP =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final String TOPIC_START = "shop.public.";

  private Follow() {}

  public static void main(String[] arguments) {
    Properties settings = new Properties();
    settings.put("name", "shop");
    settings.put("topic.prefix", "shop");
    settings.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
    settings.put("plugin.name", "pgoutput");
    settings.put("database.hostname", System.getenv("PGHOST"));
    settings.put("database.port", System.getenv("PGPORT"));
    settings.put("database.user", System.getenv("PGUSER"));
    settings.put("database.password", System.getenv("PGPASSWORD"));
    settings.put("database.dbname", System.getenv("PGDATABASE"));
    settings.put("table.include.list", "public.customers,public.orders");
    settings.put("offset.storage.file.filename", arguments[1]);
    settings.put("skipped.operations", "none");
    settings.put("tombstones.on.delete", "false");
    DebeziumEngine.create(Json.class)
        .using(settings)
        .using(
            new DebeziumEngine.ConnectorCallback() {
              @Override
              public void taskStarted() {
                System.out.println("Following the database");
              }
            })
        .notifying((changes, committer) -> send(arguments[0], changes, committer))
        .build()
        .run();
  }

  /** Debezium moves on only once qstate has the changes, so none is lost if either stops. */
  private static void send(
      String job,
      List<ChangeEvent<String, String>> changes,
      DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> committer)
      throws InterruptedException {
    Map<String, StringJoiner> byTable = new LinkedHashMap<>();
    for (ChangeEvent<String, String> change : changes) {
      if (change.destination().startsWith(TOPIC_START)) {
        String table = change.destination().substring(TOPIC_START.length());
        byTable.computeIfAbsent(table, name -> new StringJoiner("\n")).add(change.value());
      }
    }
    for (Map.Entry<String, StringJoiner> table : byTable.entrySet()) {
      post(job + "/events?source=" + table.getKey(), table.getValue().toString());
    }
    for (ChangeEvent<String, String> change : changes) {
      committer.markProcessed(change);
    }
    committer.markBatchFinished();
  }

  private static void post(String url, String lines) throws InterruptedException {
    HttpRequest request =
        HttpRequest.newBuilder(URI.create(url))
            .timeout(Duration.ofMinutes(1))
            .header("Idempotency-Key", UUID.randomUUID().toString())
            .POST(HttpRequest.BodyPublishers.ofString(lines))
            .build();
    while (true) {
      try {
        HttpResponse<String> answer = HTTP.send(request, HttpResponse.BodyHandlers.ofString());
        if (answer.statusCode() == 200) {
          return;
        }
        System.err.println("trying again after: " + answer.body());
      } catch (IOException problem) {
        System.err.println("trying again after: " + problem);
      }
      Thread.sleep(500);
    }
  }
}
