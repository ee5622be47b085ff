// The JSON, as the *Report and *Sample types of the Go package write it.
// Times are in Unix milliseconds.

interface Snapshot {
  title: string;
  started: number;
  now: number;
  hide_keys: boolean;
  store: StoreReport | null;
  origins: OriginReport[];
  pools: PoolReport[];
  caches: CacheReport[];
  events: Trouble[];
}

interface Span {
  from: number;
  to: number;
}

interface Trouble extends Span {
  kind: "redis_down" | "link_lost" | "breaker_open";
  origin?: string;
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
  breaker_open: boolean;
  breaker_openings: number;
  loads: number;
  failures: number;
  timeouts: number;
  shed_queue_full: number;
  shed_waited: number;
  shed_breaker_open: number;
  history: (Span & { limit: number; running: number; queued: number; loads: number; shed: number })[];
}

interface PoolReport {
  name: string;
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
}

interface CacheReport {
  name: string;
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
  last_error: { at: number; text: string | null } | null;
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
