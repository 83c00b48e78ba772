// Turns a job's figures into the sentence that an operator needs: what is wrong, and what to do.

/** @import { Job, JobStats, Pressure, Sink, Task } from "./shapes.js" */
import { bytes, duration, percent, plural, total } from "./format.js";
import { spellKey } from "./keys.js";
import { losses } from "./losses.js";

/** @typedef {"good" | "warn" | "bad" | "quiet"} Tone */
/** @typedef {{ tone: Tone, title: string, detail: string, advice?: string }} Diagnosis */

/** Lag beyond this is worth a warning even before any stage is held up. */
const STALE_MS = 5000;
/** A key with this share of the events is more than its partition's fair load. */
const HOT_SHARE = 0.25;
/** How a source's condition starts while input is refused for want of disk. */
const DISK_FULL = "disk_full: ";

/** @type {Record<string, string>} */
const ADVICE_BY_CAUSE = {
  disk_full: "Free some disk space. Ingest resumes by itself.",
  compaction:
    "The disk cannot keep up. Use a faster one, or raise --memory so that less is written.",
  checkpoint: "Raise --memory or --max-log, so that checkpoints are needed less often.",
  queued: "Give the node more cores and --threads, or move a job to another node.",
};

/** @type {Record<string, string>} */
const ADVICE_BY_STAGE = {
  source: "Check the system that the source reads from.",
  router: "Filter earlier, or simplify the job's patterns and expressions.",
  log: "Put the data directory on a disk that syncs faster, or post larger batches.",
  sink:
    "Bring its destination back, or make it faster. Nothing that was accepted is lost, and the job " +
    "catches up by itself.",
};

/** @param {Diagnosis} diagnosis */
export function needsAttention({ tone }) {
  return tone === "bad" || tone === "warn";
}

/**
 * @param {Job} job
 * @param {Pressure} [pressure]
 * @param {JobStats} [stats]
 * @returns {Diagnosis}
 */
export function diagnose(job, pressure, stats) {
  if (job.status === "failed") {
    const advice = "Fix the cause, then submit the job again or restart the node.";
    const detail = `${job.error ?? ""}${job.figures_unknown ? "" : ". Its state is as of then."}`;
    return { tone: "bad", title: "The job has failed", detail: detail + undelivered(job), advice };
  }
  if (job.figures_unknown === "replaying") {
    const detail = "Reads are answered, and its figures are known, once it has reached the end.";
    return { tone: "quiet", title: "Replaying the log", detail };
  }
  if (job.figures_unknown) return unowned(job, stats);
  if (job.source.condition?.startsWith(DISK_FULL)) {
    const detail = `No events are taken: ${job.source.condition.slice(DISK_FULL.length)}.`;
    return { tone: "bad", title: "The disk is full", detail, advice: ADVICE_BY_CAUSE.disk_full };
  }
  if (job.status === "starting") {
    const detail = job.source.condition ?? waitingFor(job) ?? "";
    return {
      tone: "warn",
      title: "Waiting for the source",
      detail,
      advice: ADVICE_BY_STAGE.source,
    };
  }
  const bottleneck = pressure?.tasks.find(({ name }) => name === pressure.bottleneck);
  const failing = job.sinks.filter(({ condition }) => condition);
  const holdsUpJob =
    pressure?.level !== "OK" && failing.some((it) => it.state === bottleneck?.state);
  if (failing[0] && !holdsUpJob) {
    const title =
      failing.length > 1
        ? `${failing.length} sinks are failing`
        : `${sinkName(failing[0])} is failing`;
    const told = failing.map((sink) => `Sending ${sink.state}: ${sink.condition}. ${outbox(sink)}`);
    return { tone: "bad", title, detail: told.join(" "), advice: ADVICE_BY_STAGE.sink };
  }
  if (pressure && bottleneck) return blame(bottleneck, job, pressure, stats);
  const unsaved = job.warnings.find((warning) => warning.startsWith("checkpoints fail"));
  if (unsaved) {
    const advice = "Check the store that --checkpoints names.";
    return { tone: "warn", title: "Checkpoints are failing", detail: `Its ${unsaved}.`, advice };
  }
  if (job.status === "cancelled") {
    const detail = "It takes no events, and its state stays readable. Submit it again to resume.";
    return { tone: "quiet", title: "Ingest is stopped", detail: detail + undelivered(job) };
  }
  const lost = losses(job);
  if (lost) return lost;
  if (job.status === "finished") {
    const detail = `The source has ended, and the state stays readable.${undelivered(job)}`;
    return undelivered(job)
      ? { tone: "warn", title: "Output is still undelivered", detail }
      : { tone: "good", title: "All input is applied", detail };
  }
  if (Number(job.lag.ms) >= STALE_MS) {
    const advice = "Look for a task that is always busy, and for a hot key on its partitions.";
    const title = `Answers are ${duration(job.lag.ms)} behind`;
    return { tone: "warn", title, detail: backlog(job), advice };
  }
  if (!pressure) return { tone: "quiet", title: "Measuring…", detail: backlog(job) };
  if (pressure.level !== "OK") {
    const detail = `Some stages have had to wait, but no one stage stands out. ${backlog(job)}`;
    return { tone: "warn", title: "Under back pressure", detail };
  }
  if (job.events.received === 0) {
    const detail = job.source.condition ?? `Its ${job.source.type} source has given it none yet.`;
    return { tone: "quiet", title: "Waiting for events", detail };
  }
  return { tone: "good", title: "Keeping up", detail: `No stage is held up. ${backlog(job)}` };
}

/**
 * @param {Job} job
 * @param {JobStats} [stats]
 * @returns {Diagnosis}
 */
function unowned(job, stats) {
  const numbers = stats?.partitions.filter((it) => it.figures_unknown).map((it) => it.partition);
  const which = numbers?.length
    ? `No node answers for partition${numbers.length > 1 ? "s" : ""} ${numbers.join(", ")}`
    : "Some partition has no owner that answers, or no node takes its events";
  const why = waitingFor(job);
  return {
    tone: "warn",
    title: "Waiting for a node",
    detail: `${which}, so the job's figures are not known. ${why ?? ""}`,
    advice:
      "A standby takes over once a lost node's lease has lapsed. If this lasts, see the job's " +
      "warnings, and check the nodes, etcd and Kafka.",
  };
}

/**
 * @param {Task} task
 * @param {Job} job
 * @param {Pressure} pressure
 * @param {JobStats} [stats]
 * @returns {Diagnosis}
 */
function blame(task, job, { level, cause, reason }, stats) {
  const sink = sinkOf(task, job.sinks);
  const name = sink ? sinkName(sink) : task.name === task.stage ? `The ${task.name}` : task.name;
  const failure = sink?.condition && `It is failing: ${sink.condition}`;
  const why = failure ?? reason?.replace(/^the /, "The ") ?? "It is busy";
  return {
    tone: level === "HIGH" ? "bad" : "warn",
    title: `${name} is the bottleneck`,
    detail: `${why}. ${sink ? outbox(sink) : backlog(job)}`,
    advice:
      ADVICE_BY_CAUSE[cause ?? ""] ?? ADVICE_BY_STAGE[task.stage] ?? taskAdvice(stats?.hot_keys[0]),
  };
}

/** @param {JobStats["hot_keys"][number]} [hottest] */
function taskAdvice(hottest) {
  if (hottest && hottest.share >= HOT_SHARE) {
    const key = spellKey(hottest.key.length > 60 ? `${hottest.key.slice(0, 60)}…` : hottest.key);
    return (
      `The key ${key} gets ${percent(hottest.share)} of the events, on partition ` +
      `${hottest.partition}, and one key cannot be shared ` +
      "between tasks. Use a finer key, or do less for each event."
    );
  }
  return (
    "Raise --threads if cores are free, or --memory if the hit rate is low. " +
    "In a Rust job, look for slow or blocked code."
  );
}

/** @param {Job} job */
function waitingFor({ warnings }) {
  const warning = warnings.find((it) => it.startsWith("the job is waiting for "));
  return warning && `${warning.replace("the", "The")}.`;
}

/** @param {Job} job */
function backlog({ lag }) {
  if (lag.records === 0) return "All that was logged is applied.";
  return `The lag is ${plural(lag.records, "record")}, or ${duration(lag.ms)}.`;
}

/**
 * The sink that a task is. The name of a state's second sink ends in `.2`, and so on.
 * @param {Task} task
 * @param {Sink[]} sinks
 */
export function sinkOf({ name, state }, sinks) {
  const number = Number(name.slice(`sink-${state}.`.length) || 1);
  return sinks.filter((sink) => sink.state === state)[number - 1];
}

/** @param {Sink} sink */
function sinkName({ type, state }) {
  return `The ${type} sink of ${state}`;
}

/** @param {Sink} sink */
function outbox({ pending_bytes }) {
  return `${bytes(pending_bytes)} of output is undelivered.`;
}

/**
 * A sentence to follow another, or nothing if every sink has all its output.
 * @param {Job} job
 */
function undelivered({ sinks }) {
  const pending = total(sinks, (sink) => sink.pending_bytes);
  const states = sinks.filter((sink) => sink.pending_bytes).map((sink) => sink.state);
  return pending ? ` ${bytes(pending)} of the output of ${states.join(", ")} is undelivered.` : "";
}
