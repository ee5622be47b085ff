// @ts-check
// The cards of origins and of connection pools.

/** @type {(origin: OriginReport, frame: Frame) => Element} */
function originCard(origin, frame) {
  const own = { ...frame, events: frame.events.filter((e) => !e.origin || e.origin === origin.name) };
  const shed = origin.shed_queue_full + origin.shed_waited + origin.shed_breaker_open;
  const reasons =
    `${count(origin.shed_queue_full)} by a full queue, ${count(origin.shed_waited)} by a long wait, ` +
    `${count(origin.shed_breaker_open)} by the open breaker`;
  const fleet = origin.fleet_limit > 0 &&
    el("span", "note", `fleet budget ${count(origin.fleet_limit)}, ${counted(origin.processes, "process", "processes")}`);

  return el("section", "card origin",
    cardHead("Origin", origin.name, fleet, origin.breaker_open ? badge("Breaker open", "bad") : badge("Breaker closed", "good")),
    facts(
      fact("Running", count(origin.running), `peak ${count(origin.peak_running)}`),
      fact("Permits now", count(origin.limit), "of this process"),
      fact("Queued", count(origin.queued), `peak ${count(origin.peak_queued)}`, origin.queued ? "warn" : ""),
      fact("Loads", count(origin.loads), `${count(origin.timeouts)} timed out`),
      fact("Failures", count(origin.failures), counted(origin.breaker_openings, "breaker trip")),
      titled(reasons, fact("Shed", count(shed), "loads"))),
    el("div", "columns",
      chart("Loads at once, against this process's permits", "medium", own, origin.history, [
        { label: "Peak running", color: "loaded", shape: "area", value: (s) => s.running },
        { label: "Permits", color: "ink", shape: "limit", value: (s) => s.limit },
      ]),
      chart("Loads waiting for a permit", "medium", own, origin.history, [
        { label: "Peak queued", color: "filtered", shape: "area", value: (s) => s.queued },
        { label: "Shed / s", color: "shed", shape: "line", value: (s) => perSecond(s.shed, s) },
      ])));
}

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
