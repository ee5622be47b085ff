// @ts-check
// The top of the page, which says what is wrong now and where.

/** Trouble is listed for this long after its last sign. */
const RECENT_MS = 30e3;

/** @type {(tone: Tone, what: string, ...details: Child[]) => Element} */
const problem = (tone, what, ...details) => el("li", "", el("b", tone, what), " ", ...details);

/**
 * @template {Span} S
 * @param {Snapshot} report
 * @param {S[]} history
 * @param {(sample: S) => number} pick
 */
const lately = (report, history, pick) => sum(history.filter((s) => s.to > report.now - RECENT_MS).map(pick));

/** @type {(report: Snapshot, kind: Trouble["kind"], origin?: string) => string | false} */
function since(report, kind, origin) {
  const event = report.events.find((e) => e.ongoing && e.kind === kind && e.origin === origin);
  return event ? `Since ${moment(event.from, report.now)}. ` : false;
}

/** @type {(report: Snapshot) => Child[]} */
function redisProblems(report) {
  const { fleet, store } = report;
  const [down, full, rejects, unlinked] =
    /** @type {const} */ (["redis_down", "redis_full", "redis_rejects", "link_lost"]).map((kind) => since(report, kind));
  if (fleet && (fleet.problem !== null || !fleet.seen_at)) {
    return [problem("bad", "Redis cannot be reached.", down,
      fleet.seen_at ? `The fleet is shown as it was at ${moment(fleet.seen_at, report.now)}. ` : "The fleet has not been seen yet. ",
      fleet.problem && el("code", "", fleet.problem))];
  }
  return [
    down && problem("bad", store && store.shards_down < store.shards ? "A shard of Redis is down." : "Redis is down.", down, "Misses go to the origin, within its budget."),
    !down && unlinked && problem("warn", "The link to Redis is lost.", unlinked, "Other processes' writes are not heard."),
    full && problem("warn", "Redis is full, and stores nothing.", full, "Each process loads for itself. Raise maxmemory, or set an eviction policy."),
    rejects && problem("warn", "Redis rejects commands.", rejects, "Each process loads for itself. Run levee check for the cause."),
  ];
}

/** @type {(report: Snapshot) => Child[]} */
function processProblems({ fleet, processes, now }) {
  if (!fleet?.seen_at || fleet.problem !== null) return [];
  const [last, ...others] = fleet.lost;
  return [
    !processes?.length && problem("bad", "No process answers.", "None is running, none can reach Redis, or the prefix is another."),
    last && problem("warn", `${last.program} on ${last.host}, pid ${last.pid}, has been silent since ${moment(last.heard_at, now)}.`,
      others.length > 0 && `So ${others.length === 1 ? "has" : "have"} ${counted(others.length, "other")}. `,
      "It has died or is cut off from Redis, and any loads that it runs are not counted."),
  ];
}

/** @type {(counts: {shed_queue_full: number, shed_waited: number, shed_breaker_open: number}) => string} */
const shedReasons = (counts) => [
  counts.shed_queue_full && `${count(counts.shed_queue_full)} by a full queue`,
  counts.shed_waited && `${count(counts.shed_waited)} after a long wait`,
  counts.shed_breaker_open && `${count(counts.shed_breaker_open)} by the open breaker`,
].filter(Boolean).join(", ");

/** @type {(report: Snapshot, origin: OriginReport) => Child[]} */
function originProblems(report, { name, failing, breaker_open: breakerOpen, history }) {
  const reasons = shedReasons({
    shed_queue_full: lately(report, history, (s) => s.shed_queue_full),
    shed_waited: lately(report, history, (s) => s.shed_waited),
    shed_breaker_open: lately(report, history, (s) => s.shed_breaker_open),
  });
  return [
    failing && problem("bad", `Origin ${name} is failing.`, since(report, "origin_failing", name), "No load has succeeded."),
    !failing && breakerOpen && problem("bad", `Origin ${name} has its breaker open.`, since(report, "breaker_open", name), "It has stopped loads that keep failing."),
    reasons && problem("bad", `Origin ${name} sheds loads.`, `In the last ${duration(RECENT_MS)}: ${reasons}.`),
  ];
}

/** @type {(report: Snapshot, cache: CacheReport) => Child[]} */
function cacheProblems(report, { name, origin, last_error: error, slow_load: slow, history }) {
  const isRecent = (/** @type {number} */ at) => report.now - at < RECENT_MS;
  const abandoned = lately(report, history, (s) => s.reads.abandoned);
  const shed = lately(report, history, (s) => s.reads.shed);
  const mismatches = lately(report, history, (s) => s.audit_mismatches);
  return [
    error && isRecent(error.at) && problem("bad", `Cache ${name} failed to load`, keyText(error.key), ` at ${clock(error.at)}`,
      error.text === null ? "." : ": ", error.text !== null && el("code", "", firstLine(error.text))),
    slow && isRecent(slow.at) && problem("warn", `Cache ${name} is slow to load`, keyText(slow.key),
      slow.running ? `: ${duration(slow.took_ms)} so far.` : `: it took ${duration(slow.took_ms)}.`),
    // An origin that is shown says so itself, with the reasons.
    !origin && shed > 0 && problem("bad", `Cache ${name} sheds reads.`, `In the last ${duration(RECENT_MS)}: ${count(shed)}.`),
    abandoned > lately(report, history, (s) => allReads(s.reads)) / 20 &&
      problem("warn", `Callers of ${name} give up.`, `${counted(abandoned, "read")} met a deadline or were cancelled in the last ${duration(RECENT_MS)}.`),
    mismatches > 0 && problem("warn", `Cache ${name} has served stale values.`, "A write was forgotten. The log has the keys."),
  ];
}

/** @type {(text: string) => string} */
const firstLine = (text) => visible(text.split("\n")[0].slice(0, 300));

/** @type {(follower: FollowerReport) => Child} */
const followerProblem = ({ name, behind, lag_ms: lag, problem: why }) =>
  behind && problem("bad", `Follower ${name} is behind by ${duration(lag)}.`, "Changes since then may be served stale. ", why && el("code", "", firstLine(why)));

const MOST_PROBLEMS = 8;

/** @type {(report: Snapshot) => Element} */
function problemsCard(report) {
  const all = [
    ...redisProblems(report),
    ...processProblems(report),
    ...report.origins.flatMap((origin) => originProblems(report, origin)),
    ...report.followers.map(followerProblem),
    ...report.caches.flatMap((cache) => cacheProblems(report, cache)),
  ].filter(Boolean);
  // It is there even when empty, so that the cards after it keep their nodes.
  return el("ul", "card problems", ...all.slice(0, MOST_PROBLEMS),
    all.length > MOST_PROBLEMS && el("li", "note", `And ${all.length - MOST_PROBLEMS} more, on the cards below.`));
}
