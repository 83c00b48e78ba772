// The parts of the HTTP API's answers that the dashboard reads.

import type { Decimal } from "./json.js";

export type Value =
  null | boolean | number | bigint | Decimal | string | Value[] | { [name: string]: Value };

export type Level = "OK" | "LOW" | "HIGH";

/** It is null while its owner has `figures_unknown`. */
export type Figure = number | null;

export type Unknown = "replaying" | "no_owner" | "failed";

export interface Job {
  id: string;
  name: string;
  status: string;
  error?: string;
  figures_unknown?: Unknown;
  partitions: number;
  source: { type: string; condition?: string; kept_bytes?: number };
  events: { received: Figure; accepted: Figure; filtered: Figure; rejected: Figure };
  watermark: string | null;
  watermark_held_by?: string;
  latest?: string;
  lag: { records: Figure; ms: Figure };
  states: State[];
  sinks: Sink[];
  graph?: Graph;
  warnings: string[];
}

export interface Graph {
  sources: { name: string; type: string; table: boolean; condition?: string; per_second: number }[];
  edges: Edge[];
  held_up_by?: string;
}

export interface Edge {
  from: string;
  to: string;
  type: "events" | "rows" | "join" | "lookup";
  count: number;
  per_second: number;
  pending_bytes: number;
  lag_ms: number;
}

export interface State {
  name: string;
  window?: string;
  key_parts?: number;
  private?: boolean;
  fields?: string[];
  functions?: string[];
  since?: string | null;
  backfill?: { done: number; total: number; condition?: string };
  applied: Figure;
  skipped: Figure;
  duplicate: Figure;
  late: Figure;
  rejected: Figure;
}

export interface Sink {
  state: string;
  type: string;
  when?: string;
  pending_bytes: Figure;
  condition?: string;
}

export interface Pressure {
  level: Level;
  bottleneck: string | null;
  cause?: string | null;
  reason?: string | null;
  span_ms: number;
  tasks: Task[];
}

export interface Task {
  name: string;
  stage: string;
  ratio: number;
  level: Level;
  busy: number;
  idle: number;
  busy_with?: Record<string, number>;
  partitions?: number[];
  state?: string;
}

export interface JobStats {
  figures_unknown?: Unknown;
  log: Log;
  recent_ms: number;
  hot_keys: HotKey[];
  partitions: Partition[];
}

export interface Log {
  bytes: number;
  lag_bytes: Figure;
  segment_bytes: number;
  trim_within_ms: number | null;
  trim_every_ms: number | null;
}

export interface HotKey {
  state: string;
  key: string;
  cut?: boolean;
  share: number;
  partition: number;
}

export interface Partition {
  partition: number;
  owner: string;
  standbys: string[];
  task: string;
  figures_unknown?: Unknown;
  keys: Figure;
  events: Figure;
  recent_events: Figure;
  memory_bytes: Figure;
  hot_hits: Figure;
  hot_misses: Figure;
  disk_bytes: Figure;
  checkpoint: Checkpoint | null;
}

export interface Checkpoint {
  at: string;
  age_ms: number;
  duration_ms: Figure;
  bytes: Figure;
  count: number;
}

export interface Member {
  id: string;
  address: string;
  http: string;
  owned: number;
  standby: number;
  job_manager: boolean;
  draining: boolean;
}

export interface NodeStats {
  version: string;
  started_at: string;
  memory: {
    budget_bytes: number;
    resident_bytes: number | null;
    hot_bytes: number;
    hot_budget_bytes: number;
    cache_bytes: number;
  };
  connections: number;
  watchers: number;
  reads: { count: number; per_second: number; p50_us: number | null; p99_us: number | null };
}

export interface Reject {
  reason: string;
  source: string;
  line: number;
  record: string;
  event?: { key?: string | null; time?: string | null };
  state?: string;
  at: string;
}

export interface Entry {
  key: string;
  value?: Value;
  windows?: TimeWindow[];
  more?: boolean;
  updated_at: string;
}

export interface TimeWindow {
  start: string;
  end: string;
  value: Value;
  complete: boolean;
  final: boolean;
}

export interface Page {
  entries: Entry[];
  next?: string | null;
  /** The dashboard's own note: the values were too large, so they have only these fields. */
  only?: string[];
}

export interface Elements {
  value?: Value[] | { [name: string]: Value } | null;
  next?: string | null;
}
