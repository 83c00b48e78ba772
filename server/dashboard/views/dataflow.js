// A job's graph: its sources, and the states in the order that a change reaches them.

/** @import { Edge, Graph, Job } from "../lib/shapes.js" */
import { h } from "../lib/dom.js";
import { bytes, count, duration, rate } from "../lib/format.js";
import { visible } from "../lib/keys.js";
import { card, empty, note, table } from "../parts/basics.js";

const VERBS = { events: "events of", rows: "rows of", join: "joined to", lookup: "looks up" };

/** @param {Job} job */
export function dataflowTab({ graph }) {
  if (!graph)
    return empty("search", "Each state comes from the one source", "There are no stages.");
  const slow = graph.held_up_by;
  const columns = columnsOf(graph).map((names) =>
    h(
      "div",
      {},
      names.map((name) => box(name, graph)),
    ),
  );
  const edges = table(graph.edges, (edge) => ({ key: `${edge.to} ${edge.type} ${edge.from}` }), [
    ["From", (edge) => edge.from],
    ["To", (edge) => edge.to],
    ["By", (edge) => edge.type, "minor"],
    ["Carried", (edge) => count(edge.count), "number minor"],
    ["Rate", (edge) => rate(edge.per_second), "number"],
    ["Pending", (edge) => bytes(edge.pending_bytes), "number"],
    ["Lag", (edge) => duration(edge.lag_ms), "number"],
  ]);
  return [
    slow && note("warn", `The stage of ${slow} is holding the job up.`),
    card("Graph", "", h("div.scroller", {}, h("div.graph", {}, columns))),
    card("Edges", "", edges),
  ];
}

/**
 * The sources come first, and each state after all that it comes from.
 * @param {Graph} graph
 */
function columnsOf({ sources, edges }) {
  const feeds = edges.filter((edge) => edge.type !== "lookup");
  const columns = [sources.map((source) => source.name)];
  for (;;) {
    const placed = columns.flat();
    const isReady = (/** @type {string} */ name) =>
      !placed.includes(name) && feeds.every((it) => it.to !== name || placed.includes(it.from));
    const next = [...new Set(feeds.map((edge) => edge.to))].filter(isReady);
    if (next.length === 0) return columns;
    columns.push(next);
  }
}

/**
 * @param {string} name
 * @param {Graph} graph
 */
function box(name, { sources, edges, held_up_by }) {
  const source = sources.find((it) => it.name === name);
  const line = (/** @type {Edge} */ edge) =>
    h("li", {}, `${VERBS[edge.type]} `, h("b", {}, edge.from), `, ${rate(edge.per_second)}`);
  return h(
    "section",
    { class: name === held_up_by && "slow", "aria-label": name },
    h("h3", {}, name),
    h(
      "ul",
      {},
      source &&
        h(
          "li",
          {},
          `${source.type} ${source.table ? "table" : "source"}, ${rate(source.per_second)}`,
        ),
      edges.filter((edge) => edge.to === name).map(line),
      source?.condition && h("li", {}, visible(source.condition)),
    ),
  );
}
