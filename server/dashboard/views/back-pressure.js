// Back pressure, task by task.

/** @import { Job, Pressure, Task } from "../lib/shapes.js" */
import { diagnose, sinkOf } from "../lib/diagnosis.js";
import { h } from "../lib/dom.js";
import { duration, percent } from "../lib/format.js";
import { readPressure, readStats } from "../lib/reads.js";
import { card, loaded, table } from "../parts/basics.js";
import {
  bottleneckBadge,
  failingBadge,
  levelBadge,
  timeBar,
  timeLegend,
  verdict,
} from "../parts/pressure.js";

/** @type {Record<string, string>} */
const DUTIES = {
  source: "takes in records",
  router: "decodes records and finds their keys",
  log: "makes them durable",
};

/** @param {Job} job */
export function backPressureTab(job) {
  const pressure = readPressure(job);
  return [
    verdict(diagnose(job, pressure.data, readStats(job).data)),
    card(
      "Back pressure by task",
      timeLegend(),
      h(
        "div.tasks",
        {},
        loaded(pressure, (it) => tasksTable(job, it)),
      ),
    ),
  ];
}

/**
 * @param {Job} job
 * @param {Pressure} pressure
 */
function tasksTable({ sinks }, { tasks, bottleneck, span_ms }) {
  /** @param {Task} task */
  const level = (task) => {
    const { name, level } = task;
    // A sink waits for no later stage, so its level is OK however it is doing.
    const isFailing = sinkOf(task, sinks)?.condition;
    const badge = isFailing ? failingBadge() : levelBadge(level);
    return h("span.badges", {}, badge, name === bottleneck && bottleneckBadge());
  };
  return [
    table(tasks, ({ name }) => ({ key: name, class: name === bottleneck && "culprit" }), [
      ["Task", (task) => [h("span.name", {}, task.name), h("small", {}, duty(task))], "prose"],
      ["Level", level],
      [`The last ${duration(span_ms)}`, (task) => [timeBar(task), hindrances(task)], "wide"],
      ["Busy", ({ busy }) => percent(busy), "number"],
      ["Blocked", ({ ratio }) => percent(ratio), "number"],
      ["Idle", ({ idle }) => percent(idle), "number"],
    ]),
    h(
      "p.footnote",
      {},
      `Shares are of the last ${duration(span_ms)}. ` +
        "A level tells how long a task was blocked on the next stage: OK up to 10% of the time, LOW " +
        "up to 50%, and HIGH above that. The bottleneck is the busy task that they wait for, so its own level may be OK.",
    ),
  ];
}

/** @param {Task} task */
function duty({ stage, state, partitions }) {
  if (state) return `delivers ${state}`;
  if (!partitions?.length) return DUTIES[stage];
  return `applies partition${partitions.length > 1 ? "s" : ""} ${partitions.join(", ")}`;
}

/**
 * The parts of a task's busy time that were not its own work.
 * @param {Task} task
 */
function hindrances({ busy_with = {} }) {
  const parts = Object.entries(busy_with)
    .filter(([cause, share]) => cause !== "work" && share >= 0.05)
    .map(([cause, share]) => `${percent(share)} ${cause.replace("_", " ")}`);
  return parts.length > 0 && h("small", {}, parts.join(" · "));
}
