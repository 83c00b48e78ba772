import java.util.List;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Adds up a task's output for the run's digest. It is checkpointed, so each entry counts once. */
final class Digest extends AbstractStreamOperator<Void>
    implements OneInputStreamOperator<Tuple2<String, Long>, Void>, BoundedOneInput {
  private static final long serialVersionUID = 1;

  private transient ListState<long[]> saved;
  private transient long entries;
  private transient long sum;

  @Override
  public void initializeState(StateInitializationContext context) throws Exception {
    saved =
        context
            .getOperatorStateStore()
            .getListState(new ListStateDescriptor<>("digest", long[].class));
    for (long[] before : saved.get()) {
      entries += before[0];
      sum += before[1];
    }
  }

  @Override
  public void snapshotState(StateSnapshotContext context) throws Exception {
    saved.update(List.of(new long[] {entries, sum}));
  }

  @Override
  public void processElement(StreamRecord<Tuple2<String, Long>> entry) {
    entries++;
    sum += Run.weigh(entry.getValue().f0, entry.getValue().f1);
  }

  @Override
  public void endInput() {
    Run.current().addToDigest(entries, sum);
    Run.current().finishTask();
  }
}
