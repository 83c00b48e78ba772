// One job: its heading, and the tab that the address names.

/** @import { Address, Query } from "../lib/address.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Job } from "../lib/shapes.js" */
import { jobLink } from "../lib/address.js";
import { diagnose, needsAttention } from "../lib/diagnosis.js";
import { h } from "../lib/dom.js";
import { compact, plural } from "../lib/format.js";
import { choices, empty, statusPill } from "../parts/basics.js";
import { verdict } from "../parts/pressure.js";
import { backPressureTab } from "./back-pressure.js";
import { checkpointsTab } from "./checkpoints.js";
import { dataflowTab } from "./dataflow.js";
import { explorerTab } from "./explorer.js";
import { overviewTab } from "./overview.js";
import { partitionsTab } from "./partitions.js";
import { rejectCount, rejectsTab } from "./rejects.js";

/** @type {[path: string, label: string, draw: (job: Job, query: Query) => Child][]} */
const TABS = [
  ["", "Overview", overviewTab],
  ["dataflow", "Dataflow", dataflowTab],
  ["backpressure", "Back pressure", backPressureTab],
  ["explore", "Explore state", explorerTab],
  ["partitions", "Partitions", partitionsTab],
  ["checkpoints", "Checkpoints", checkpointsTab],
  ["rejects", "Rejects", rejectsTab],
];

/**
 * @param {Job} job
 * @param {Address} address
 */
export function jobView(job, { tab, query }) {
  const title = [h("h1", {}, job.name), statusPill(job.status)];
  // A job that could not be opened has no partitions, and nothing to show but why.
  if (job.partitions === 0) return [h("div.heading", {}, title), verdict(diagnose(job))];

  const sources = job.graph?.sources.length ?? 1;
  const about = [
    h("span", {}, sources > 1 ? plural(sources, "source") : `${job.source.type} source`),
    h("span", {}, plural(job.partitions, "partition")),
    h("code", { title: "The job's id" }, job.id),
  ];
  const rejects = rejectCount(job);
  const tabs = choices(
    "tabs",
    "Views of the job",
    TABS.filter(([path]) => path !== "dataflow" || job.graph).map(([path, label]) => [
      [label, path === "rejects" && rejects > 0 && h("span.count", {}, compact(rejects))],
      jobLink(job.name, path),
      path === tab,
    ]),
  );
  const draw = TABS.find(([path]) => path === tab)?.[2];
  const content = draw?.(job, query) ?? empty("search", "There is no such view", "Choose a tab.");
  // Overview and Back pressure have a fuller verdict of their own.
  const diagnosis = diagnose(job);
  const isAmiss = needsAttention(diagnosis) || job.figures_unknown !== undefined;
  const alert = isAmiss && !["", "backpressure"].includes(tab) && verdict(diagnosis);
  return [
    h("div.heading", {}, title, h("p.about", {}, about)),
    tabs,
    h("div.stack", { key: tab }, alert, content),
  ];
}
