// @ts-check
// The top of the page: all caches together, Redis, and the events.

/**
 * From the bottom of the stack up. The rare ends enter the legend when they occur.
 * @type {{end: End, label: string, rare?: boolean}[]}
 */
const ENDS = [
  { end: "local", label: "Local" },
  { end: "redis", label: "Redis" },
  { end: "stale", label: "Stale" },
  { end: "filtered", label: "Filtered" },
  { end: "loaded", label: "Loaded" },
  { end: "shed", label: "Shed" },
  { end: "fallback", label: "Fallback", rare: true },
  { end: "failed", label: "Failed", rare: true },
  { end: "invalid", label: "Invalid", rare: true },
  { end: "not_cached", label: "Not cached", rare: true },
  { end: "abandoned", label: "Abandoned", rare: true },
];

/** @typedef {Span & {parts: CacheSample[]}} Total the samples of several caches for one second */

/** @param {CacheReport[]} caches */
function totals(caches) {
  /** @type {Map<number, Total>} */
  const byEnd = new Map();
  for (const sample of caches.flatMap((cache) => cache.history)) {
    const total = byEnd.get(sample.to) ?? { from: sample.from, to: sample.to, parts: [] };
    total.from = Math.min(total.from, sample.from);
    total.parts.push(sample);
    byEnd.set(sample.to, total);
  }
  return [...byEnd.values()].sort((a, b) => a.to - b.to);
}

/** @type {(total: Total, pick: (sample: CacheSample) => number) => number} */
const rateOf = (total, pick) => perSecond(sum(total.parts.map(pick)), total);

/** @type {(reads: Record<End, number>) => number} */
const allReads = (reads) => sum(Object.values(reads));

/** @type {(reads: Record<End, number>) => number} */
const hits = (reads) => reads.local + reads.redis + reads.stale;

/** @type {(title: string, size: "large" | "medium", frame: Frame, history: Total[]) => Element} */
function readsChart(title, size, frame, history) {
  const occurs = (/** @type {End} */ end) =>
    history.some((total) => total.to > frame.from && total.parts.some((s) => s.reads[end] > 0));
  return chart(title, size, frame, history, ENDS.filter(({ end, rare }) => !rare || occurs(end)).map(({ end, label }) => ({
    label, color: end, shape: "stack", value: (total) => rateOf(total, (s) => s.reads[end]),
  })));
}

/** @type {(history: Total[], frame: Frame) => Element} */
function headline(history, frame) {
  const shown = history.filter((total) => total.to > frame.from);
  const last = shown.at(-1);
  /** @typedef {(sample: CacheSample) => number} Pick */
  const now = (/** @type {Pick} */ pick) => (last ? rateOf(last, pick) : 0);
  const peak = (/** @type {Pick} */ pick) => Math.max(0, ...shown.map((total) => rateOf(total, pick)));
  /** @type {(label: string, pick: Pick, tone?: Tone) => Element} */
  const tile = (label, pick, tone) =>
    fact(label, last ? count(now(pick)) : NONE, `peak ${count(peak(pick))}`, now(pick) > 0 ? tone : "");

  const reads = now((s) => allReads(s.reads));
  return el("dl", "facts headline",
    tile("Reads / s", (s) => allReads(s.reads)),
    fact("Hit rate", reads ? percent(now((s) => hits(s.reads)) / reads) : NONE, "stale included"),
    tile("Loads / s", (s) => s.loads),
    tile("Shed reads / s", (s) => s.reads.shed, "bad"),
    tile("Failed reads / s", (s) => s.reads.failed, "bad"));
}

/** @type {(caches: CacheReport[], frame: Frame) => Element} */
function readsCard(caches, frame) {
  const history = totals(caches);
  return el("section", "card reads",
    headline(history, frame),
    readsChart("Reads per second, by where they ended", "large", frame, history));
}

/** @type {(report: Snapshot, frame: Frame) => Element} */
function storeCard(report, frame) {
  const { store } = report;
  if (!store) return el("section", "card store", cardHead("", "Redis"), el("p", "note", "No Redis is set up here, so the caches are shown as this process alone has them."));
  const { shards, shards_down: shardsDown, pending_writes: pending } = store;
  const peak = Math.max(pending, ...store.history.filter((s) => s.to > frame.from).map((s) => s.pending_writes));
  const state =
    shardsDown > 0 ? badge(shardsDown < shards ? `${shardsDown} of ${shards} shards down` : "Down", "bad")
    : !store.linked ? badge("Not linked", "warn")
    : since(report, "redis_full") ? badge("Full", "warn")
    : since(report, "redis_rejects") ? badge("Rejects commands", "warn")
    : badge("Up", "good");
  return el("section", "card store",
    cardHead("", "Redis", state),
    facts(
      fact("Breaker", shardsDown ? "Open" : "Closed", counted(store.outages, "outage"), shardsDown ? "bad" : ""),
      titled("Whether this process would hear of another's write",
        fact("Link", store.linked ? "Up" : "Lost", counted(store.relinks, "relink"), store.linked ? "" : "bad")),
      titled("Writes that wait for Redis",
        fact("Deferred writes", count(pending), `peak ${count(peak)}`, pending ? "warn" : ""))));
}

/** @param {Snapshot} report */
function eventsCard({ events, started, now }) {
  const rows = events.map((e) =>
    el("li", e.kind,
      el("span", "what", eventName(e), el("span", "note", ` ${e.origin ?? e.follower ?? ""}`),
        el("time", "", e.ongoing ? `since ${moment(e.from, now)}` : `${moment(e.from, now)} to ${moment(e.to, now)}`)),
      el("span", e.ongoing ? "bad" : "note", exactDuration(e.to - e.from), e.ongoing && " so far")));
  return el("section", "card events",
    cardHead("", "Events", el("span", "note", `since ${moment(started, now)}`)),
    rows.length ? el("ol", "", ...rows.reverse()) : el("p", "note", "There has been none."));
}
