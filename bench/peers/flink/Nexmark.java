import java.io.File;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.api.TableConfig;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

/** The answers of {@code examples/nexmark} in Flink SQL. A row's first column is its key. */
final class Nexmark {
  private static final String WINNING =
      """
      FROM auction a JOIN bid b ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.expires
      """;
  private static final String DAY = "date_time / 86400000";

  private Nexmark() {}

  /** {@code input} has a directory for each source. */
  static void of(String name, StreamExecutionEnvironment flink, File input) {
    StreamTableEnvironment sql = StreamTableEnvironment.create(flink);
    TableConfig settings = sql.getConfig();
    settings.set("table.exec.mini-batch.enabled", "true");
    settings.set("table.exec.mini-batch.allow-latency", "2s");
    settings.set("table.exec.mini-batch.size", "50000");
    settings.set("table.local-time-zone", "UTC");
    table(sql, input, "person", "id BIGINT, name STRING, city STRING, state STRING");
    table(
        sql,
        input,
        "auction",
        "id BIGINT, item_name STRING, expires BIGINT, seller BIGINT, category BIGINT");
    table(
        sql,
        input,
        "bid",
        "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING");
    sql.toChangelogStream(sql.sqlQuery(query(name)))
        .transform("digest", Types.VOID, new Changes())
        .setParallelism(flink.getParallelism());
  }

  private static void table(StreamTableEnvironment sql, File input, String name, String columns) {
    sql.executeSql(
        """
        CREATE TABLE %s (%s, date_time BIGINT, t AS TO_TIMESTAMP_LTZ(date_time, 3), WATERMARK FOR t AS t)
        WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = '%s')
        """
            .formatted(name, columns, new File(input, name).toURI()));
  }

  /** The aggregate of all bids, and of those in each range of prices. */
  private static String byRange(String aggregate) {
    return """
    %1$s, %1$s FILTER (WHERE price < 10000), %1$s FILTER (WHERE price BETWEEN 10000 AND 999999),
    %1$s FILTER (WHERE price > 999999)
    """
        .formatted(aggregate);
  }

  /** {@code columns} of the first {@code n} rows in each partition. */
  private static String first(int n, String columns, String order, String rows) {
    return "SELECT %s FROM (SELECT *, ROW_NUMBER() OVER (%s) AS place FROM %s) WHERE place <= %d"
        .formatted(columns, order, rows, n);
  }

  private static String tumbling(String table) {
    return "TABLE(TUMBLE(TABLE %s, DESCRIPTOR(t), INTERVAL '10' SECOND))".formatted(table);
  }

  private static String query(String name) {
    String counts =
        String.join(
            ", ",
            byRange("COUNT(*)"),
            byRange("COUNT(DISTINCT bidder)"),
            byRange("COUNT(DISTINCT auction)"));
    String byWindow = "PARTITION BY window_start, window_end ORDER BY ";
    return switch (name) {
      case "q3" ->
          """
          SELECT a.id, name, city, state FROM auction a JOIN person p ON seller = p.id
          WHERE category = 10 AND state IN ('or', 'id', 'ca')
          """;
      case "q4" ->
          """
          SELECT category, AVG(price) FROM (SELECT MAX(price) AS price, category %s GROUP BY a.id, category)
          GROUP BY category
          """
              .formatted(WINNING);
      case "q5" ->
          first(
              1,
              "UNIX_TIMESTAMP(CAST(window_start AS STRING)) * 1000, auction, bids",
              byWindow + "bids DESC, auction DESC",
              """
              (SELECT auction, COUNT(*) AS bids, window_start, window_end
              FROM TABLE(HOP(TABLE bid, DESCRIPTOR(t), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
              GROUP BY auction, window_start, window_end)
              """);
      case "q7" ->
          first(
              1,
              "'all', price, auction, bidder",
              byWindow + "price DESC, date_time",
              tumbling("bid"));
      case "q8" ->
          """
          SELECT id, name, UNIX_TIMESTAMP(CAST(p.window_start AS STRING)) * 1000
          FROM (SELECT id, name, window_start, window_end FROM %s GROUP BY id, name, window_start, window_end) p
          JOIN (SELECT seller, window_start, window_end FROM %s GROUP BY seller, window_start, window_end) a
          ON id = seller AND p.window_start = a.window_start AND p.window_end = a.window_end
          """
              .formatted(tumbling("person"), tumbling("auction"));
      case "q9" ->
          first(
              1,
              "id, price, bidder",
              "PARTITION BY id ORDER BY price DESC, date_time",
              "(SELECT a.id, price, bidder, b.date_time %s)".formatted(WINNING));
      case "q11" ->
          "SELECT bidder, COUNT(*) FROM bid GROUP BY bidder, SESSION(t, INTERVAL '10' SECOND)";
      // A window of processing time would not close at the input's end.
      case "q12" -> "SELECT bidder, COUNT(*) FROM bid GROUP BY bidder, UNIX_TIMESTAMP() / 10";
      case "q15" -> "SELECT 'all', %s FROM bid GROUP BY %s".formatted(counts, DAY);
      case "q16" ->
          "SELECT channel, MAX(DATE_FORMAT(t, 'HH:mm')), %s FROM bid GROUP BY channel, %s"
              .formatted(counts, DAY);
      case "q17" ->
          "SELECT auction, %s, MIN(price), MAX(price), AVG(price), SUM(price) FROM bid GROUP BY auction, %s"
              .formatted(byRange("COUNT(*)"), DAY);
      case "q18" ->
          first(
              1,
              "bidder, price, channel, url",
              "PARTITION BY bidder, auction ORDER BY t DESC",
              "bid");
      case "q19" -> first(10, "auction, price", "PARTITION BY auction ORDER BY price DESC", "bid");
      case "q20" ->
          "SELECT auction, price, item_name, seller FROM bid JOIN auction a ON auction = a.id WHERE"
              + " category = 10";
      default -> throw new IllegalArgumentException("there is no job " + name);
    };
  }

  /** Adds up the rows that are left once all changes are made, as {@code nexmark.rs} does. */
  private static final class Changes extends AbstractStreamOperator<Void>
      implements OneInputStreamOperator<Row, Void>, BoundedOneInput {
    private static final long serialVersionUID = 1;

    private transient long weights;
    private transient long sum;

    @Override
    public void open() {
      Run.current().start();
    }

    @Override
    public void processElement(StreamRecord<Row> change) {
      Row row = change.getValue();
      long weight = 0;
      for (int column = 1; column < row.getArity(); column++) {
        Object value = row.getField(column);
        weight += value instanceof String text ? text.length() : ((Number) value).longValue();
      }
      if (row.getKind() == RowKind.UPDATE_BEFORE || row.getKind() == RowKind.DELETE) {
        weight = -weight;
      }
      weights += weight;
      sum += Run.weigh(row.getField(0).toString(), weight);
    }

    @Override
    public void endInput() {
      Run.current().addToDigest(weights, sum);
      Run.current().finishTask();
    }
  }
}
