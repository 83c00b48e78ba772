import java.io.IOException;
import java.util.Map;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple7;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * The features of {@code examples/fraud}, in one operator behind one shuffle. It emits the alerts,
 * and sets no timer to drop old minutes.
 */
final class Fraud extends AbstractStreamOperator<String>
    implements OneInputStreamOperator<
            Tuple7<String, String, Long, Boolean, Double, Double, Long>, String>,
        BoundedOneInput {
  private static final long serialVersionUID = 1;
  private static final double EARTH_KM = 6371;

  /**
   * The time and place of the newest payment and the one before it, its cents, all cents, and the
   * count.
   */
  private final ValueStateDescriptor<double[]> cardDescriptor =
      new ValueStateDescriptor<>("card", double[].class);

  private transient ValueState<double[]> card;

  /** By minute: payments, cents spent, declines and merchants. */
  private transient MapState<Long, long[]> minutes;

  /** The merchants of each minute, without which spans could not be merged. */
  private transient MapState<String, Boolean> merchants;

  /** By merchant: visits, and the time of the first. */
  private transient MapState<String, long[]> pairs;

  static void of(DataStream<String> lines) {
    lines
        .map(new Progress())
        .map(
            Fraud::parse,
            Types.<Tuple7<String, String, Long, Boolean, Double, Double, Long>>TUPLE(
                Types.STRING,
                Types.STRING,
                Types.LONG,
                Types.BOOLEAN,
                Types.DOUBLE,
                Types.DOUBLE,
                Types.LONG))
        .keyBy(it -> it.f0, Types.STRING)
        .transform("features", Types.STRING, new Fraud());
  }

  private static Tuple7<String, String, Long, Boolean, Double, Double, Long> parse(String line)
      throws IOException {
    Tuple7<String, String, Long, Boolean, Double, Double, Long> payment = new Tuple7<>();
    try (JsonParser parser = Payments.JSON.createParser(line)) {
      parser.nextToken();
      for (String name; (name = parser.nextFieldName()) != null; ) {
        parser.nextToken();
        switch (name) {
          case "card" -> payment.f0 = parser.getText();
          case "merchant" -> payment.f1 = parser.getText();
          case "amount" -> payment.f2 = Payments.cents(parser);
          case "declined" -> payment.f3 = parser.getBooleanValue();
          case "lat" -> payment.f4 = parser.getDoubleValue();
          case "lon" -> payment.f5 = parser.getDoubleValue();
          case "at" -> payment.f6 = parser.getLongValue();
          default -> parser.skipChildren();
        }
      }
    }
    return payment;
  }

  @Override
  public void open() throws Exception {
    card = getPartitionedState(cardDescriptor);
    minutes = getPartitionedState(new MapStateDescriptor<>("minutes", Long.class, long[].class));
    merchants =
        getPartitionedState(new MapStateDescriptor<>("merchants", String.class, Boolean.class));
    pairs = getPartitionedState(new MapStateDescriptor<>("pairs", String.class, long[].class));
  }

  @Override
  public void processElement(
      StreamRecord<Tuple7<String, String, Long, Boolean, Double, Double, Long>> event)
      throws Exception {
    Tuple7<String, String, Long, Boolean, Double, Double, Long> it = event.getValue();
    long minute = it.f6 / Payments.MINUTE;
    long[] sums = minutes.get(minute);
    String seen = minute + ":" + it.f1;
    boolean isNewMerchant = sums == null || !merchants.contains(seen);
    if (isNewMerchant) {
      merchants.put(seen, true);
    }
    sums = sums == null ? new long[4] : sums;
    sums[0]++;
    sums[1] += it.f3 ? 0 : it.f2;
    sums[2] += it.f3 ? 1 : 0;
    sums[3] += isNewMerchant ? 1 : 0;
    minutes.put(minute, sums);

    long[] pair = pairs.get(it.f1);
    pairs.put(
        it.f1,
        pair == null ? new long[] {1, it.f6} : new long[] {pair[0] + 1, Math.min(pair[1], it.f6)});

    double[] last = card.value();
    last = last == null ? new double[9] : last;
    double[] place = {it.f6, it.f4, it.f5};
    if (it.f6 >= last[0]) {
      System.arraycopy(last, 0, last, 3, 3);
      System.arraycopy(place, 0, last, 0, 3);
      last[6] = it.f2;
    } else if (it.f6 >= last[3]) {
      System.arraycopy(place, 0, last, 3, 3);
    }
    last[7] += it.f2;
    last[8]++;
    card.update(last);
    if (last[8] > 1 && km(last) > Math.max(300, seconds(last) / 3.0)) {
      output.collect(new StreamRecord<>(it.f0));
    }
  }

  private static long seconds(double[] last) {
    return (long) last[0] / 1000 - (long) last[3] / 1000;
  }

  private static long km(double[] last) {
    double north = Math.sin(Math.toRadians(last[1] - last[4]) / 2);
    double east = Math.sin(Math.toRadians(last[2] - last[5]) / 2);
    double widths = Math.cos(Math.toRadians(last[1])) * Math.cos(Math.toRadians(last[4]));
    return Math.round(2 * EARTH_KM * Math.asin(Math.sqrt(north * north + widths * east * east)));
  }

  @Override
  public void endInput() throws Exception {
    Run run = Run.current();
    KeyedState.readBack(
        getKeyedStateBackend(),
        cardDescriptor,
        (key, state) -> {
          double[] last = state.value();
          run.digest(key, last[8] > 1 ? seconds(last) * 31 + km(last) : 0);
          for (Map.Entry<Long, long[]> minute : minutes.entries()) {
            long[] sums = minute.getValue();
            run.digest(
                key, (((sums[0] * 31 + sums[1]) * 31 + sums[2]) * 31 + sums[3]) * minute.getKey());
          }
          for (Map.Entry<String, long[]> pair : pairs.entries()) {
            run.digest(key + pair.getKey(), pair.getValue()[0] * pair.getValue()[1]);
          }
        });
  }
}
