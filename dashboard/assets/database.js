// @ts-check
// The cards of origins and of connection pools.

/** @typedef {OriginReport["history"][number]} OriginSample */

/** @type {(origin: OriginReport, report: Snapshot, frame: Frame) => Element} */
function originCard(origin, report, frame) {
  const shed = origin.shed_queue_full + origin.shed_waited + origin.shed_breaker_open;
  const state =
    origin.failing ? badge("Failing", "bad")
    : origin.breaker_open ? badge("Breaker open", "bad")
    : origin.answering && (!report.fleet || origin.processes > 0) ? badge("Answering", "good")
    : badge("No recent answer", "");
  const fleet = origin.fleet_limit > 0 &&
    el("span", "note", `fleet budget ${count(origin.fleet_limit)}, ${counted(origin.processes, "process", "processes")}`);

  return el("section", "card origin",
    cardHead("Origin", origin.name, fleet, state),
    facts(
      ...(report.fleet ? fleetFacts(origin) : [
        fact("Running", count(origin.running), `peak ${count(origin.peak_running)}`),
        fact("Permits now", count(origin.limit), "of this process"),
      ]),
      fact("Queued", count(origin.queued), `peak ${count(origin.peak_queued)}`, origin.queued ? "warn" : ""),
      fact("Loads", count(origin.loads), `${count(origin.timeouts)} timed out`),
      fact("Failures", count(origin.failures), counted(origin.breaker_openings, "breaker trip")),
      fact("Shed loads", count(shed), shedReasons(origin))),
    el("div", "columns",
      report.fleet ? budgetChart(origin, frame) : chart("Loads at once, against this process's permits", "medium", frame, origin.history, [
        { label: "Peak running", color: "loaded", shape: "area", value: (s) => s.running },
        { label: "Permits", color: "ink", shape: "limit", value: (s) => s.limit },
      ]),
      chart("Loads waiting for a permit", report.fleet ? "large" : "medium", frame, origin.history, [
        { label: report.fleet ? "Queued" : "Peak queued", color: "filtered", shape: "area", value: (s) => s.queued },
        { label: "Shed loads / s", color: "shed", shape: "line", value: (s) => perSecond(s.shed, s) },
      ])));
}

/** @type {(origin: OriginReport) => Element[]} */
const fleetFacts = (origin) => [
  fact("Loads at once", (origin.history.at(-1)?.busy ?? origin.running).toFixed(1), "on average"),
  origin.fleet_limit ? fact("Budget", count(origin.fleet_limit), "for the fleet") : fact("No fleet budget", count(origin.limit), "all limits added"),
];

/** @type {(origin: OriginReport, frame: Frame) => Element} */
const budgetChart = (origin, frame) =>
  chart("Loads at once in the whole fleet, against the budget", "large", frame, origin.history, [
    { label: "Average", color: "loaded", shape: "area", value: (/** @type {OriginSample} */ s) => s.busy, text: (n) => n.toFixed(1) },
    { label: origin.fleet_limit ? "Budget" : "Limits", color: "ink", shape: "limit", value: (s) => s.fleet_limit || s.limit },
  ]);

/** @type {(pool: PoolReport, frame: Frame) => Element} */
function poolCard(pool, frame) {
  /** @type {Series<PoolReport["history"][number]>[]} */
  const series = [
    { label: "In use", color: "redis", shape: "area", value: (s) => s.in_use },
    { label: "Open", color: "local", shape: "line", value: (s) => s.open },
  ];
  if (pool.max_open) series.push({ label: "Limit", color: "ink", shape: "limit", value: (s) => s.max_open });
  const waiting = (pool.history.at(-1)?.waits ?? 0) > 0;

  return el("section", "card pool",
    cardHead("Pool", pool.name, waiting && badge("Callers wait", "warn")),
    facts(
      fact("Open", count(pool.open), `peak ${count(pool.peak_open)}`),
      fact("In use", count(pool.in_use), `peak ${count(pool.peak_in_use)}`),
      fact("Idle", count(pool.idle), pool.max_open ? `limit ${count(pool.max_open)}` : "no limit"),
      fact("Waits", count(pool.waits), duration(pool.waited_ms), waiting ? "warn" : "")),
    chart("Connections, peak of each second", "medium", frame, pool.history, series));
}
