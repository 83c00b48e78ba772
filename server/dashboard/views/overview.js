// A job at a glance: the verdict, the pipeline, the live charts, and what became of its records.

/** @import { Job, JobStats, Sink, State } from "../lib/shapes.js" */
/** @import { Column } from "../parts/basics.js" */
import { jobLink } from "../lib/address.js";
import { diagnose } from "../lib/diagnosis.js";
import { h } from "../lib/dom.js";
import {
  ago,
  bytes,
  compact,
  count,
  dateTime,
  duration,
  plural,
  total,
  UNKNOWN,
} from "../lib/format.js";
import { visible } from "../lib/keys.js";
import { readNode, readPressure, readStats } from "../lib/reads.js";
import { backfillsCard } from "../parts/backfills.js";
import { card, figures, loaded, note, table } from "../parts/basics.js";
import { icon } from "../parts/icons.js";
import { lineCharts } from "../parts/line-chart.js";
import { latencyChart } from "../parts/node-charts.js";
import { pipeline } from "../parts/pipeline.js";
import { timeLegend, verdict } from "../parts/pressure.js";

/** @param {Job} job */
export function overviewTab(job) {
  const [pressure, stats] = [readPressure(job), readStats(job)];
  const { condition } = job.source;
  const warnings = job.warnings.filter((warning) => warning !== pressure.data?.reason);
  const notes = warnings.map((warning) => note("warn", warning));
  return [
    verdict(diagnose(job, pressure.data, stats.data)),
    card(
      "Pipeline",
      timeLegend(),
      loaded(pressure, (pressure) => pipeline(job, pressure, stats.data)),
      condition && note("quiet", `Source: ${condition}`),
    ),
    backfillsCard(job),
    lineCharts([
      {
        title: "Throughput",
        lines: [[`${job.id} events`, "records/s"]],
        format: (value) => compact(Math.round(value * 10) / 10),
      },
      {
        title: "Lag",
        lines: [[`${job.id} lag`, "behind the log"]],
        format: duration,
        remark: plural(job.lag.records, "record"),
      },
      latencyChart(readNode().data),
    ]),
    notes.length > 0 && card("Warnings", undefined, notes),
    h(
      "div.pair",
      {},
      recordsCard(job),
      card(
        "Progress",
        undefined,
        loaded(stats, (stats) => progress(job, stats)),
      ),
    ),
    statesCard(job),
    job.sinks.length > 0 && sinksCard(job),
  ];
}

/** @param {Job} job */
function recordsCard({ name, events, figures_unknown }) {
  const rejected = count(events.rejected);
  return card(
    "Records",
    figures_unknown && "not yet known",
    figures([
      ["Received", count(events.received)],
      ["Accepted", count(events.accepted)],
      ["Filtered", count(events.filtered)],
      [
        "Rejected",
        events.rejected ? h("a", { href: jobLink(name, "rejects") }, rejected) : rejected,
      ],
    ]),
  );
}

/**
 * @param {Job} job
 * @param {JobStats} stats
 */
function progress(job, { log, partitions }) {
  const { watermark, watermark_held_by: holder, figures_unknown, source } = job;
  const kept = source.kept_bytes === undefined ? "" : `and ${bytes(source.kept_bytes)} kept input`;
  const none = figures_unknown ? UNKNOWN : "none yet";
  const ages = partitions.flatMap(({ checkpoint }) => checkpoint?.age_ms ?? []);
  const [day, time] = watermark === null ? [] : dateTime(watermark).split(" ");
  const remark = [day, holder && `held by ${visible(holder)}`].filter(Boolean).join(", ");
  return figures([
    ["Watermark", time ? `${time} UTC` : none, remark],
    ["Oldest checkpoint", ages.length > 0 ? ago(Math.max(...ages)) : none],
    ["Log", log.trim_every_ms === null ? bytes(log.bytes) : "in Kafka", kept],
    ["Keys", compact(total(partitions, ({ keys }) => keys)), "an estimate"],
  ]);
}

/** @param {Job} job */
function statesCard(job) {
  /** @param {State} state */
  const name = ({ name, private: isPrivate }) =>
    isPrivate
      ? `${name} (private)`
      : h("a.name", { href: jobLink(job.name, "explore", { state: name }) }, name);
  /** @param {State} state */
  const sink = ({ name }) =>
    job.sinks.flatMap(({ state, type }) => (state === name ? [type] : [])).join(", ") || "none";
  /** @type {Column<State>[]} */
  const columns = [
    ["State", name],
    ["Windows", ({ window }) => window ?? "none", "minor"],
    ["Sink", sink, "minor"],
    ["Applied", ({ applied }) => count(applied), "number"],
    ["Skipped", ({ skipped }) => count(skipped), "number"],
    ["Duplicate", ({ duplicate }) => count(duplicate), "number"],
    ["Late", ({ late }) => count(late), "number"],
    ["Rejected", ({ rejected }) => count(rejected), "number"],
  ];
  if (job.states.some(({ since }) => since)) {
    /** @param {State} state */
    const since = ({ since }) => (since ? dateTime(since, false) : "the start");
    columns.splice(1, 0, ["Counts since (UTC)", since, "when"]);
  }
  const rows = table(job.states, ({ name }) => ({ key: name }), columns);
  return card("States", "events, by what became of them", rows);
}

/** @param {Job} job */
function sinksCard({ sinks }) {
  /** @param {Sink} sink */
  const condition = ({ condition }) =>
    condition ? h("span.health.bad", {}, icon("bad"), visible(condition)) : "no failure";
  const rows = table(sinks, (sink) => ({ key: String(sinks.indexOf(sink)) }), [
    ["State", ({ state }) => h("span.name", {}, state)],
    ["Type", ({ type }) => type, "minor"],
    ["Sends", ({ when }) => (when ? `when ${visible(when)}` : "every change"), "minor"],
    ["Condition", condition, "prose"],
    ["Undelivered", ({ pending_bytes }) => bytes(pending_bytes), "number"],
  ]);
  return card("Sinks", undefined, rows);
}
