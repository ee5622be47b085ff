// @ts-check
// The cards of followers, and of a fleet's processes.

/** @type {(follower: FollowerReport, report: Snapshot) => Element} */
function followerCard(follower, report) {
  const where = report.fleet ? (follower.active ? "One process" : "No process") : follower.active ? "This process" : "Another process";
  return el("section", "card follower",
    cardHead("Follower", follower.name, follower.behind ? badge("Behind", "bad") : badge("Caught up", "good")),
    facts(
      fact("Lag", duration(follower.lag_ms), "at most", follower.behind ? "bad" : ""),
      fact("Active in", follower.behind && !follower.active ? NONE : where),
      fact("Rows read", count(follower.rows)),
      fact("Full invalidations", count(follower.clears))),
    follower.problem && el("p", "remark error", el("b", "", "Problem"), el("code", "bad", follower.problem)));
}

const MOST_PROCESSES = 20;

/** @type {(process: ProcessReport, pick: (origin: ProcessReport["origins"][number]) => number) => number} */
const overOrigins = (process, pick) => sum(process.origins.map(pick));

/** @type {(process: ProcessReport, everyMs: number) => Element} */
function processRow(process, everyMs) {
  const cell = (/** @type {(origin: ProcessReport["origins"][number]) => string} */ text) =>
    el("td", "", ...process.origins.map((origin) => el("div", "", text(origin))));
  const remarks = [
    !process.answers && "known only from the ledger: an earlier release, or one that has just died",
    process.answers && process.silent_ms > 2 * everyMs && `silent for ${duration(process.silent_ms)}`,
    process.pending_writes > 0 && counted(process.pending_writes, "deferred write"),
    ...process.follows.map((name) => `follows ${name}`),
  ].filter(Boolean).join(", ");
  return el("tr", "",
    titled(process.id, el("th", "", process.answers ? `${process.program} on ${process.host} ` : process.id,
      el("span", "note", process.answers && `pid ${process.pid}`, process.answers && remarks && ", ", !process.answers && " ", remarks))),
    el("td", "", process.answers ? count(process.reads_per_second) : NONE),
    cell((origin) => origin.name),
    cell((origin) => count(origin.permits)),
    cell((origin) => count(origin.demand)),
    cell((origin) => (process.answers ? origin.busy.toFixed(1) : NONE)));
}

/** @type {(processes: ProcessReport[], fleet: FleetReport) => Element} */
function processesCard(processes, fleet) {
  // A small fleet keeps its order, so that rows do not jump. A large one shows its busiest.
  const weight = (/** @type {ProcessReport} */ p) => overOrigins(p, (o) => o.demand + o.busy) * 1e9 + p.reads_per_second;
  const busiest = new Set([...processes].sort((a, b) => weight(b) - weight(a)).slice(0, MOST_PROCESSES));
  const shown = processes.filter((p) => busiest.has(p));
  return el("section", "card processes",
    cardHead("", counted(processes.length, "process", "processes"),
      shown.length < processes.length && el("span", "note", `the ${shown.length} busiest; the JSON has all`)),
    shown.length === 0 ? el("p", "note", fleet.seen_at ? "No process has answered. Check the prefix, and the database in the URL." : "")
    : el("table", "",
      el("thead", "", el("tr", "", ...["Process", "Reads / s", "Origin", "Permits", "Demand", "Loads at once"].map((text) => el("th", "", text)))),
      el("tbody", "", ...shown.map((process) => processRow(process, fleet.every_ms)))));
}
