import java.io.IOException;
import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.util.Collector;

/** The count and the sum of each card's payments: in all, or for each minute. */
final class Payments {
  static final JsonFactory JSON = new JsonFactory();
  static final long MINUTE = Duration.ofMinutes(1).toMillis();
  private static final TypeInformation<Tuple3<String, Long, Long>> PAYMENT =
      Types.TUPLE(Types.STRING, Types.LONG, Types.LONG);

  private Payments() {}

  static void totals(DataStream<String> lines) {
    lines
        .map(new Progress())
        .map(line -> parse(line, "amount"), PAYMENT)
        .keyBy(it -> it.f0, Types.STRING)
        .transform("totals", Types.VOID, new Totals());
  }

  /** A window is dropped once it has fired. */
  static void minutes(DataStream<String> lines) {
    lines
        .map(new Progress())
        .map(line -> parse(line, "at"), PAYMENT)
        .assignTimestampsAndWatermarks(
            WatermarkStrategy.<Tuple3<String, Long, Long>>forMonotonousTimestamps()
                .withTimestampAssigner((it, unused) -> it.f2))
        .keyBy(it -> it.f0, Types.STRING)
        .window(TumblingEventTimeWindows.of(Duration.ofMinutes(1)))
        .aggregate(new Sums(), new Weigh())
        .transform("digest", Types.VOID, new Digest());
  }

  /** Gives the card, the cents and the time. Nothing after the member {@code last} is read. */
  private static Tuple3<String, Long, Long> parse(String line, String last) throws IOException {
    Tuple3<String, Long, Long> payment = Tuple3.of("", 0L, 0L);
    try (JsonParser parser = JSON.createParser(line)) {
      parser.nextToken();
      for (String name = ""; !name.equals(last); ) {
        name = parser.nextFieldName();
        parser.nextToken();
        switch (name) {
          case "card" -> payment.f0 = parser.getText();
          case "amount" -> payment.f1 = cents(parser);
          case "at" -> payment.f2 = parser.getLongValue();
          default -> parser.skipChildren();
        }
      }
    }
    return payment;
  }

  static long cents(JsonParser parser) throws IOException {
    return parser.getDecimalValue().movePointRight(2).longValue();
  }

  private static final class Totals extends AbstractStreamOperator<Void>
      implements OneInputStreamOperator<Tuple3<String, Long, Long>, Void>, BoundedOneInput {
    private static final long serialVersionUID = 1;
    private final ValueStateDescriptor<long[]> descriptor =
        new ValueStateDescriptor<>("totals", long[].class);
    private transient ValueState<long[]> totals;

    @Override
    public void open() throws Exception {
      totals = getPartitionedState(descriptor);
    }

    @Override
    public void processElement(StreamRecord<Tuple3<String, Long, Long>> event) throws IOException {
      long[] old = totals.value();
      totals.update(Sums.plus(old == null ? new long[2] : old, event.getValue()));
    }

    @Override
    public void endInput() throws Exception {
      Run run = Run.current();
      KeyedState.readBack(
          getKeyedStateBackend(),
          descriptor,
          (card, state) -> run.digest(card, state.value()[0] * 31 + state.value()[1]));
    }
  }

  private static final class Sums
      implements AggregateFunction<Tuple3<String, Long, Long>, long[], long[]> {
    private static final long serialVersionUID = 1;

    static long[] plus(long[] sums, Tuple3<String, Long, Long> payment) {
      sums[0]++;
      sums[1] += payment.f1;
      return sums;
    }

    @Override
    public long[] createAccumulator() {
      return new long[2];
    }

    @Override
    public long[] add(Tuple3<String, Long, Long> payment, long[] sums) {
      return plus(sums, payment);
    }

    @Override
    public long[] getResult(long[] sums) {
      return sums;
    }

    @Override
    public long[] merge(long[] one, long[] other) {
      throw new UnsupportedOperationException("tumbling windows never merge");
    }
  }

  private static final class Weigh
      extends ProcessWindowFunction<long[], Tuple2<String, Long>, String, TimeWindow> {
    private static final long serialVersionUID = 1;

    @Override
    public void process(
        String card, Context context, Iterable<long[]> all, Collector<Tuple2<String, Long>> out) {
      long[] sums = all.iterator().next();
      out.collect(
          Tuple2.of(card, (sums[0] * 31 + sums[1]) * (context.window().getStart() / MINUTE)));
    }
  }
}
