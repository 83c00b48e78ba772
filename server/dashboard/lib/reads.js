// Each thing that the dashboard polls for, how often, and what it remembers of it.

/** @import { Query } from "./address.js" */
/** @import { Feed } from "./feeds.js" */
/** @import { Field } from "./fields.js" */
/** @import { Elements, Job, JobStats, Member, NodeStats, Page, Pressure, Reject, State } from "./shapes.js" */
import { queryString } from "./address.js";
import { ApiError, getJson } from "./api.js";
import { feed } from "./feeds.js";
import { largeFields, nameOf, smallFields } from "./fields.js";
import { sum } from "./format.js";
import { forgetOldPoints, latest, record, recordRate } from "./history.js";
import { rememberLosses } from "./losses.js";

const PERIOD_MS = 1000;
/** A top-N reads every key, so a list rests for this many times as long as it took to read. */
const LIST_REST = 20;
const MAX_LIST_REST_MS = 30_000;
const LIST_PATIENCE_MS = 120_000;

/**
 * @template T
 * @param {string} path
 * @param {number} periodMs
 * @param {(data: T) => void} [remember]
 * @returns {Feed<T>}
 */
function polled(path, periodMs, remember) {
  return feed(path, async (signal, publish) => {
    const data = /** @type {T} */ (await getJson(path, signal));
    remember?.(data);
    publish(data);
    return periodMs;
  });
}

export function readJobs() {
  return polled("v1/jobs", PERIOD_MS, (/** @type {{ jobs: Job[] }} */ { jobs }) => {
    forgetOldPoints();
    for (const job of jobs) {
      if (!job.figures_unknown) rememberLosses(job);
      recordRate(`${job.id} events`, job.events.received);
      record(`${job.id} lag`, job.lag.ms);
      for (const { name, backfill } of job.states) {
        if (backfill) recordRate(`${job.id} ${name} backfill`, backfill.done);
      }
    }
    const rates = jobs.flatMap((job) => latest(`${job.id} events`) ?? []);
    record("events", rates.length > 0 ? sum(rates, Number) : null);
  });
}

export function readNode() {
  return polled("v1/stats", PERIOD_MS, (/** @type {NodeStats} */ { reads, memory }) => {
    if (reads.p50_us !== null) record("p50", reads.p50_us / 1000);
    if (reads.p99_us !== null) record("p99", reads.p99_us / 1000);
    if (memory.resident_bytes !== null) record("resident", memory.resident_bytes);
    record("budget", memory.budget_bytes);
  });
}

/** @returns {Feed<{ nodes: Member[] }>} */
export function readMembers() {
  return polled("v1/nodes", 2 * PERIOD_MS);
}

/**
 * @param {Job} job
 * @param {number} [among] How many jobs are being shown. They share four requests a second.
 * @returns {Feed<Pressure>}
 */
export function readPressure(job, among = 1) {
  return polled(`v1/jobs/${job.id}/backpressure`, PERIOD_MS * Math.max(1, among / 4));
}

/**
 * @param {Job} job
 * @returns {Feed<JobStats>}
 */
export function readStats(job) {
  return polled(`v1/jobs/${job.id}/stats`, PERIOD_MS);
}

/**
 * @param {Job} job
 * @returns {Feed<{ rejects: Reject[] }>}
 */
export function readRejects(job) {
  return polled(`v1/jobs/${job.id}/rejects`, 2 * PERIOD_MS);
}

/**
 * @param {Job} job
 * @param {State} state
 * @param {"elements" | "keys" | "top" | "watch"} route
 * @param {Query} query
 */
export function statePath(job, state, route, query) {
  return `v1/jobs/${job.id}/states/${state.name}/${route}${queryString(query)}`;
}

/**
 * Polls for something that may be costly to read.
 * @template T
 * @param {string} name
 * @param {(signal: AbortSignal) => Promise<unknown>} read
 * @param {number} leastRestMs
 * @returns {Feed<T>}
 */
function paced(name, read, leastRestMs) {
  return feed(name, async (signal, publish) => {
    const start = performance.now();
    publish(/** @type {T} */ (await read(signal)));
    const restMs = LIST_REST * (performance.now() - start);
    return Math.min(Math.max(restMs, leastRestMs), MAX_LIST_REST_MS);
  });
}

/**
 * Reads a list of entries. If one is too large, it reads only their small fields and `more`.
 * @param {State} state
 * @param {string} path With a query.
 * @param {AbortSignal} signal
 * @param {string[]} more
 */
async function getPage(state, path, signal, more = []) {
  try {
    return await getJson(path, signal, LIST_PATIENCE_MS);
  } catch (cause) {
    if (ApiError.from(cause).code !== "too_large") throw cause;
    const only = [...new Set([...smallFields(state), ...more])];
    // To get the keys alone, it has to ask for some one element.
    const asked = only.length > 0 ? only : [[...largeFields(state).slice(0, 1), "-"].join(".")];
    const fields = new URLSearchParams(asked.map((name) => ["field", name]));
    return { ...Object(await getJson(`${path}&${fields}`, signal, LIST_PATIENCE_MS)), only };
  }
}

/**
 * @param {State} state
 * @param {string} path Of a scan.
 * @returns {Feed<Page>}
 */
export function readList(state, path, leastRestMs = 2 * PERIOD_MS) {
  return paced(path, (signal) => getPage(state, path, signal), leastRestMs);
}

/**
 * @param {State} state
 * @param {string} path Of a top-N.
 * @param {Field} by
 * @returns {Feed<Page>}
 */
export function readRanking(state, path, by) {
  /** @param {unknown} cause */
  const unlessNoneHasIt = (cause) => {
    // The API takes a field that no value has for a mistake, but a category may be yet to come.
    if (by.isCategory && ApiError.from(cause).message.startsWith("no value has")) {
      return { entries: [] };
    }
    throw cause;
  };
  const name = nameOf(by);
  /** @param {AbortSignal} signal */
  const read = (signal) => getPage(state, path, signal, name ? [name] : []).catch(unlessNoneHasIt);
  return paced(path, read, 2 * PERIOD_MS);
}

/**
 * @param {string} path
 * @returns {Feed<Elements>}
 */
export function readElements(path) {
  return paced(path, (signal) => getJson(path, signal, LIST_PATIENCE_MS), 2 * PERIOD_MS);
}

/**
 * @param {string} name It stays the same while `path` moves on with time.
 * @param {string} path Of a scan for one key's windows.
 * @returns {Feed<Page>}
 */
export function readWindows(name, path) {
  return paced(name, (signal) => getJson(path, signal, LIST_PATIENCE_MS), PERIOD_MS);
}
