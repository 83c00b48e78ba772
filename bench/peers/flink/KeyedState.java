import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.runtime.state.KeyedStateBackend;
import org.apache.flink.runtime.state.KeyedStateFunction;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;

/** The end of a task whose result is its keyed state. */
final class KeyedState {
  private KeyedState() {}

  /** Ends the task's timed part, and shows {@code visit} each key once no task is timed. */
  static <V> void readBack(
      KeyedStateBackend<String> backend,
      ValueStateDescriptor<V> descriptor,
      KeyedStateFunction<String, ValueState<V>> visit)
      throws Exception {
    Run.current().finishTask();
    Run.current().awaitFinish();
    backend.applyToAllKeys(
        VoidNamespace.INSTANCE, VoidNamespaceSerializer.INSTANCE, descriptor, visit);
  }
}
