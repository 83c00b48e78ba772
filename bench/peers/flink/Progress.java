import java.util.List;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;

/** Tells the run of its first line, and of how many have been read, through a restore too. */
final class Progress implements MapFunction<String, String>, CheckpointedFunction {
  private static final long serialVersionUID = 1;
  private static final int STEP = 1 << 14;

  private transient ListState<Long> saved;
  private transient long lines;

  @Override
  public void initializeState(FunctionInitializationContext context) throws Exception {
    saved =
        context
            .getOperatorStateStore()
            .getListState(new ListStateDescriptor<>("lines", Types.LONG));
    for (long before : saved.get()) {
      lines += before;
    }
    Run.current().advance(lines - lines % STEP);
  }

  @Override
  public void snapshotState(FunctionSnapshotContext context) throws Exception {
    saved.update(List.of(lines));
  }

  @Override
  public String map(String line) {
    if (lines++ == 0) {
      Run.current().start();
    } else if (lines % STEP == 0) {
      Run.current().advance(STEP);
    }
    return line;
  }
}
