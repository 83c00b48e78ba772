import java.io.File;
import java.util.Arrays;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.core.fs.Path;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * Runs a job in one Flink process: on a small input to warm the JVM up, and then timed.
 *
 * <p>Arguments: {@code JOB rocksdb|hashmap MANAGED_MEMORY DIRECTORY WARM_UP INPUT [CHECKPOINT]}.
 * Each input is a directory with a file for each task, or for Nexmark one such for each source.
 */
final class Peer {
  private Peer() {}

  public static void main(String[] arguments) throws Exception {
    run(arguments, false);
    run(arguments, true);
    System.exit(0);
  }

  private static void run(String[] arguments, boolean isTimed) throws Exception {
    File directory = new File(arguments[3], isTimed ? "timed" : "warm-up");
    File input = new File(arguments[isTimed ? 5 : 4]);
    boolean isNexmark = new File(input, "bid").exists();
    File[] files = (isNexmark ? new File(input, "bid") : input).listFiles();
    Configuration settings = new Configuration();
    settings.setString("state.backend.type", arguments[1]);
    settings.setString("taskmanager.memory.managed.size", arguments[2]);
    settings.setString("state.backend.rocksdb.use-bloom-filter", "true");
    settings.setString("state.backend.rocksdb.compression.per.level", "LZ4_COMPRESSION");
    settings.setString("state.backend.rocksdb.timer-service.factory", "HEAP");
    // Whole filters and indexes are quicker, as long as the cache holds them all.
    String isCacheSmall = String.valueOf(arguments[2].endsWith("m"));
    settings.setString("state.backend.rocksdb.memory.partitioned-index-filters", isCacheSmall);
    settings.setString("state.backend.rocksdb.localdir", new File(directory, "state").getPath());
    settings.setString("execution.checkpointing.interval", "10s");
    settings.setString("execution.checkpointing.incremental", "true");
    settings.setString(
        "execution.checkpointing.dir", new File(directory, "checkpoints").toURI().toString());
    settings.setString("io.tmp.dirs", arguments[3]);
    settings.setString("pipeline.object-reuse", "true");
    settings.setString("pipeline.generic-types", "false");
    settings.setString("restart-strategy.type", "none");
    settings.setString("rest.bind-address", "127.0.0.1");
    settings.setString("jobmanager.bind-host", "127.0.0.1");
    settings.setString("taskmanager.bind-host", "127.0.0.1");
    if (isTimed && arguments.length > 6) {
      settings.setString(
          "execution.state-recovery.path", new File(arguments[6]).toURI().toString());
    }

    StreamExecutionEnvironment flink =
        StreamExecutionEnvironment.createLocalEnvironment(files.length, settings);
    flink.setRuntimeMode(RuntimeExecutionMode.STREAMING);
    if (isNexmark) {
      Nexmark.of(arguments[0], flink, input);
    } else {
      build(arguments[0], flink, files);
    }
    Run run = Run.begin(isTimed, files.length);
    flink.execute();
    run.end();
  }

  private static void build(String job, StreamExecutionEnvironment flink, File[] files) {
    Path[] paths = Arrays.stream(files).map(Path::fromLocalFile).toArray(Path[]::new);
    FileSource<String> source =
        FileSource.forRecordStreamFormat(new TextLineInputFormat(), paths).build();
    DataStream<String> lines = flink.fromSource(source, WatermarkStrategy.noWatermarks(), "lines");
    switch (job) {
      case "totals" -> Payments.totals(lines);
      case "minutes" -> Payments.minutes(lines);
      case "fraud" -> Fraud.of(lines);
      case "counts" -> Counts.of(lines);
      case "flights" -> Flights.of(lines);
      default -> throw new IllegalArgumentException("there is no job " + job);
    }
  }
}
