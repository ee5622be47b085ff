// @ts-check
// The cards of origins and of connection pools.

/** @type {(origin: OriginReport, frame: Frame) => Element} */
function originCard(origin, frame) {
  const own = { ...frame, events: frame.events.filter((e) => !e.origin || e.origin === origin.name) };
  const shed = origin.shedQueueFull + origin.shedWaited + origin.shedBreakerOpen;
  const reasons =
    `${count(origin.shedQueueFull)} by a full queue, ${count(origin.shedWaited)} by a long wait, ` +
    `${count(origin.shedBreakerOpen)} by the open breaker`;
  const fleet = origin.fleetLimit > 0 &&
    el("span", "note", `fleet budget ${count(origin.fleetLimit)}, ${counted(origin.processes, "process", "processes")}`);

  return el("section", "card origin",
    cardHead("Origin", origin.name, fleet, origin.breakerOpen ? badge("Breaker open", "bad") : badge("Breaker closed", "good")),
    facts(
      fact("Running", `${count(origin.running)} of ${count(origin.limit)}`, `peak ${count(origin.peakRunning)}`),
      fact("Queued", count(origin.queued), `peak ${count(origin.peakQueued)}`, origin.queued ? "warn" : ""),
      fact("Loads", count(origin.loads), `${count(origin.timeouts)} timed out`),
      fact("Failures", count(origin.failures), counted(origin.breakerOpenings, "breaker trip")),
      titled(reasons, fact("Shed", count(shed), "loads"))),
    el("div", "columns",
      chart("Loads at once, against the budget", "medium", own, origin.history, [
        { label: "Peak running", color: "loaded", shape: "area", value: (s) => s.running },
        { label: "Budget", color: "ink", shape: "limit", value: (s) => s.limit },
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
    { label: "In use", color: "redis", shape: "area", value: (s) => s.inUse },
    { label: "Open", color: "local", shape: "line", value: (s) => s.open },
  ];
  if (pool.maxOpen) series.push({ label: "Limit", color: "ink", shape: "limit", value: (s) => s.maxOpen });
  const waiting = (pool.history.at(-1)?.waits ?? 0) > 0;

  return el("section", "card pool",
    cardHead("Pool", pool.name, waiting && badge("Callers wait", "warn")),
    facts(
      fact("Open", count(pool.open), `peak ${count(pool.peakOpen)}`),
      fact("In use", count(pool.inUse), `peak ${count(pool.peakInUse)}`),
      fact("Idle", count(pool.idle), pool.maxOpen ? `limit ${count(pool.maxOpen)}` : "no limit"),
      fact("Waits", count(pool.waits), duration(pool.waitedMs), waiting ? "warn" : "")),
    chart("Connections, peak of each second", "medium", frame, pool.history, series));
}
