import java.nio.charset.StandardCharsets;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;

/**
 * What a peer tells the benchmark, a line at a time on standard output: {@code submitted}, {@code
 * started} at its first record, {@code progress RECORDS}, {@code finished} after its last, and
 * {@code digest ENTRIES SUM}. A warm-up tells nothing. Tasks share it through a static field, since
 * they all run in one process.
 */
final class Run {
  private static volatile Run current = new Run(false, 0);

  private final boolean isTimed;
  private final AtomicBoolean hasStarted = new AtomicBoolean();
  private final AtomicInteger unfinishedTasks;
  private final AtomicLong records = new AtomicLong();
  private final AtomicLong entries = new AtomicLong();
  private final AtomicLong sum = new AtomicLong();

  private Run(boolean isTimed, int tasks) {
    this.isTimed = isTimed;
    this.unfinishedTasks = new AtomicInteger(tasks);
  }

  static Run begin(boolean isTimed, int tasks) {
    current = new Run(isTimed, tasks);
    current.tell("submitted");
    return current;
  }

  static Run current() {
    return current;
  }

  void start() {
    if (hasStarted.compareAndSet(false, true)) {
      tell("started");
    }
  }

  void advance(long count) {
    tell("progress " + records.addAndGet(count));
  }

  void finishTask() {
    if (unfinishedTasks.decrementAndGet() == 0) {
      tell("finished");
    }
  }

  /** Waits for the other tasks, so that reading a result back slows none that is still timed. */
  void awaitFinish() throws InterruptedException {
    while (unfinishedTasks.get() > 0) {
      Thread.sleep(5);
    }
  }

  /** Adds one entry of the result to the digest. */
  void digest(String key, long value) {
    addToDigest(1, weigh(key, value));
  }

  void addToDigest(long moreEntries, long moreSum) {
    entries.addAndGet(moreEntries);
    sum.addAndGet(moreSum);
  }

  /** The value times its key's FNV-1a. */
  static long weigh(String key, long value) {
    long hash = 0xcbf29ce484222325L;
    for (byte each : key.getBytes(StandardCharsets.UTF_8)) {
      hash = (hash ^ (each & 0xff)) * 0x100000001b3L;
    }
    return hash * value;
  }

  void end() {
    tell("digest " + entries.get() + " " + Long.toUnsignedString(sum.get()));
  }

  private void tell(String line) {
    if (isTimed) {
      System.out.println(line);
    }
  }
}
