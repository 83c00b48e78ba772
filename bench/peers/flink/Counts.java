import java.io.IOException;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Counts JSON events by their item, in keyed state. It emits nothing, so no sink slows it. */
final class Counts extends AbstractStreamOperator<Void>
    implements OneInputStreamOperator<String, Void>, BoundedOneInput {
  private static final long serialVersionUID = 1;
  private static final JsonFactory JSON = new JsonFactory();

  private final ValueStateDescriptor<Long> descriptor =
      new ValueStateDescriptor<>("count", Types.LONG);
  private transient ValueState<Long> count;

  static void of(DataStream<String> lines) {
    lines
        .map(new Progress())
        .map(Counts::itemOf, Types.STRING)
        .keyBy(item -> item, Types.STRING)
        .transform("count", Types.VOID, new Counts());
  }

  /** Only the item crosses the shuffle, and the rest of the event is not even read. */
  private static String itemOf(String line) throws IOException {
    try (JsonParser parser = JSON.createParser(line)) {
      parser.nextToken();
      while (!parser.nextFieldName().equals("itemId")) {
        parser.nextToken();
        parser.skipChildren();
      }
      return parser.nextTextValue();
    }
  }

  @Override
  public void open() throws Exception {
    count = getPartitionedState(descriptor);
  }

  @Override
  public void processElement(StreamRecord<String> event) throws IOException {
    Long old = count.value();
    count.update(old == null ? 1 : old + 1);
  }

  @Override
  public void endInput() throws Exception {
    Run run = Run.current();
    KeyedState.readBack(
        getKeyedStateBackend(), descriptor, (key, state) -> run.digest(key, state.value()));
  }
}
