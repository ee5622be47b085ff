// The JSON, as the *Report and *Sample types of the Go package write it.
// Times are in Unix milliseconds.

interface Snapshot {
  title: string;
  started: number;
  now: number;
  hideKeys: boolean;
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
  kind: "redisDown" | "linkLost" | "breakerOpen";
  origin?: string;
  ongoing: boolean;
}

interface StoreReport {
  linked: boolean;
  shards: number;
  shardsDown: number;
  deferred: number;
  outages: number;
  relinks: number;
  history: (Span & { deferred: number })[];
}

interface OriginReport {
  name: string;
  limit: number;
  running: number;
  peakRunning: number;
  queued: number;
  peakQueued: number;
  fleetLimit: number;
  processes: number;
  breakerOpen: boolean;
  breakerOpenings: number;
  loads: number;
  failures: number;
  timeouts: number;
  shedQueueFull: number;
  shedWaited: number;
  shedBreakerOpen: number;
  history: (Span & { limit: number; running: number; queued: number; loads: number; shed: number })[];
}

interface PoolReport {
  name: string;
  maxOpen: number;
  open: number;
  inUse: number;
  idle: number;
  peakOpen: number;
  peakInUse: number;
  waits: number;
  waitedMs: number;
  history: (Span & { maxOpen: number; open: number; inUse: number; waits: number })[];
}

type End =
  | "local" | "redis" | "stale" | "filtered" | "loaded" | "shed"
  | "fallback" | "invalid" | "failed" | "abandoned";

interface CacheSample extends Span {
  reads: Record<End, number>;
  loads: number;
}

interface CacheReport {
  name: string;
  reads: Record<End, number>;
  coalesced: number;
  loads: number;
  loadErrors: number;
  backgroundLoads: number;
  running: number;
  peakRunning: number;
  loadTimes: { upToMs: number | null; count: number }[];
  loadSumMs: number;
  slowestMs: number;
  lastError: { at: number; text: string | null } | null;
  writes: number;
  deferredWrites: number;
  localEntries: number;
  pins: number;
  filter: FilterReport | null;
  hotKeys: { key: string | null; rate: number }[];
  history: CacheSample[];
}

interface FilterReport {
  inUse: boolean;
  bytes: number;
  fill: number;
  falsePositiveRate: number;
  ageMs: number;
  scans: number;
  failedScans: number;
  auditMisses: number;
}
