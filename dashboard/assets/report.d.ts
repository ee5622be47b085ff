// The JSON, as the *Report and *Sample types of the Go package write it.
// Times are in Unix milliseconds. A sample covers from..to, so divide its counts by that for a rate.

interface Snapshot {
  title: string;
  note: string;
  view: View;
  views: View[];
  started: number;
  now: number;
  hide_keys: boolean;
  store: StoreReport | null;
  origins: OriginReport[];
  pools: PoolReport[];
  caches: CacheReport[];
  events: Trouble[];
  followers: FollowerReport[];
  // Only the fleet's view has these.
  fleet?: FleetReport;
  processes?: ProcessReport[];
}

type View = "process" | "fleet";

interface FleetReport {
  seen_at: number; // when the fleet was last heard, or 0
  every_ms: number;
  problem: string | null; // why it cannot be heard now
  // Those that fell silent in the last five minutes without closing their Stores, the latest first.
  lost: { id: string; program: string; host: string; pid: number; heard_at: number }[];
}

interface ProcessReport {
  id: string;
  answers: boolean; // if not, it is known only from a ledger, which tells none of the next four
  program: string;
  host: string;
  pid: number;
  reads_per_second: number;
  silent_ms: number;
  pending_writes: number;
  origins: { name: string; permits: number; demand: number; running: number; busy: number }[];
  follows: string[];
}

interface FollowerReport {
  name: string;
  active: boolean;
  lag_ms: number;
  behind: boolean;
  problem: string;
  rows: number;
  clears: number;
}

interface Span {
  from: number;
  to: number;
}

interface Trouble extends Span {
  kind: "redis_down" | "redis_full" | "redis_rejects" | "link_lost" | "origin_failing" | "breaker_open" | "follower_behind" | "process_lost";
  origin?: string;
  follower?: string;
  ongoing: boolean;
}

interface StoreReport {
  linked: boolean;
  shards: number;
  shards_down: number;
  pending_writes: number;
  outages: number;
  relinks: number;
  history: (Span & { pending_writes: number })[];
}

interface OriginReport {
  name: string;
  limit: number;
  running: number;
  peak_running: number;
  queued: number;
  peak_queued: number;
  fleet_limit: number;
  processes: number;
  failing: boolean;
  answering: boolean; // the last load that was seen to end has succeeded
  breaker_open: boolean;
  breaker_openings: number;
  loads: number;
  failures: number;
  timeouts: number;
  shed_queue_full: number;
  shed_waited: number;
  shed_breaker_open: number;
  history: (Span & {
    limit: number; fleet_limit: number; running: number; queued: number; // the highest in the span
    busy: number; // the average number of loads at once
    loads: number; shed: number; shed_queue_full: number; shed_waited: number; shed_breaker_open: number;
  })[];
}

interface PoolReport {
  name: string;
  origin: string; // empty if it is not known
  max_open: number;
  open: number;
  in_use: number;
  idle: number;
  peak_open: number;
  peak_in_use: number;
  waits: number;
  waited_ms: number;
  history: (Span & { max_open: number; open: number; in_use: number; waits: number })[];
}

type End =
  | "local" | "redis" | "stale" | "filtered" | "loaded" | "shed"
  | "fallback" | "invalid" | "failed" | "not_cached" | "abandoned";

interface CacheSample extends Span {
  reads: Record<End, number>;
  loads: number;
  audit_mismatches: number;
}

// A key, or a text that may quote one, is null if it is hidden.
interface CacheReport {
  name: string;
  origin: string; // empty if it is not shown
  reads: Record<End, number>;
  coalesced: number;
  loads: number;
  load_errors: number;
  background_loads: number;
  running: number;
  peak_running: number;
  load_times: { up_to_ms: number | null; count: number }[];
  load_sum_ms: number;
  slowest_ms: number;
  slowest_key: string | null;
  slow_load: { at: number; key: string | null; took_ms: number; running: boolean } | null; // of a second or more
  last_error: { at: number; key: string | null; text: string | null } | null;
  audit: { audited: number; mismatches: number } | null;
  writes: number;
  deferred_writes: number;
  local_entries: number;
  pins: number;
  filter: FilterReport | null;
  hot_keys: { key: string | null; rate: number }[];
  history: CacheSample[];
}

interface FilterReport {
  in_use: boolean;
  bytes: number;
  fill: number;
  false_positive_rate: number;
  age_ms: number;
  scans: number;
  failed_scans: number;
  audit_misses: number;
}
