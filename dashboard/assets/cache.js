// @ts-check
// The card of one cache.

/** @param {CacheReport["loadTimes"]} buckets */
function histogram(buckets) {
  const most = Math.max(1, ...buckets.map((b) => b.count));
  const width = 1 / buckets.length;
  const bars = buckets.map(({ upToMs, count: n }, i) => {
    // One slow load among a million fast ones must still show.
    const height = n && Math.max(n / most, 0.015) * 0.9;
    const range = upToMs === null ? `over ${duration(buckets[i - 1].upToMs ?? 0)}` : `up to ${duration(upToMs)}`;
    return svg("g", {},
      svg("title", {}, `${counted(n, "load")} ${range}`),
      svg("rect", { class: "bar loaded", x: pc((i + 0.08) * width), width: pc(0.84 * width), y: pc(1 - height), height: pc(height), rx: 1.5 }),
      n > 0 && svg("text", { class: "x tally", x: pc((i + 0.5) * width), y: pc(1 - height), dy: -4 }, brief(n)),
      upToMs !== null && Number.isInteger(Math.log10(upToMs)) &&
        svg("text", { class: "x", x: pc((i + 1) * width), y: "100%", dy: 15 }, duration(upToMs)));
  });
  return el("figure", "chart medium histogram",
    el("figcaption", "", el("h3", "", "Loads, by time taken")),
    el("div", "plot", svg("svg", { role: "img", "aria-label": "Histogram of load times" },
      svg("line", { class: "rule", x2: "100%", y1: "100%", y2: "100%" }), ...bars)));
}

/** @type {(keys: CacheReport["hotKeys"], hidden: boolean) => Element} */
function hotKeys(keys, hidden) {
  const most = Math.max(...keys.map((hot) => hot.rate)) || 1;
  const rows = keys.map(({ key, rate }, i) =>
    el("li", "",
      key === null ? el("span", "note", `Key ${i + 1}`) : titled(key, el("code", "", key || '""')),
      svg("svg", { "aria-hidden": "true" }, svg("rect", { class: "bar local", width: pc(rate / most), height: "100%", rx: 2 })),
      el("b", "", rate < 10 ? rate.toFixed(1) : count(rate))));
  return el("figure", "hot",
    el("figcaption", "", el("h3", "", hidden ? "Hot keys (text hidden)" : "Hot keys"), el("span", "note", "reads / s")),
    rows.length ? el("ol", "", ...rows) : el("p", "note", "No key has been read lately."));
}

/** @param {FilterReport} filter */
function filterLine(filter) {
  const state = filter.inUse
    ? `${bytes(filter.bytes)}, ${percent(filter.fill)} full, lets ${Number((filter.falsePositiveRate * 100).toFixed(3))}% ` +
      `of absent keys through, scanned ${duration(filter.ageMs)} ago`
    : "Not in use, so absent keys get through";
  return el("p", "remark filter", el("b", "", "Filter"), el("span", "", state,
    filter.failedScans > 0 && el("span", "warn", `; ${counted(filter.failedScans, "failed scan")}`),
    filter.auditMisses > 0 && el("span", "bad", `; refused ${counted(filter.auditMisses, "key")} that existed`)));
}

/** @type {(error: NonNullable<CacheReport["lastError"]>, now: number) => Element} */
const errorLine = ({ at, text }, now) =>
  el("p", "remark error", el("b", "", "Last error"), el("span", "",
    el("time", "", `${moment(at, now)} `),
    text === null ? "Its text is hidden, as it can quote a key." : el("code", "bad", text)));

/** @type {(cache: CacheReport, report: Snapshot, frame: Frame) => Element} */
function cacheCard(cache, report, frame) {
  const { filter, lastError } = cache;
  const reads = allReads(cache.reads);
  const timed = sum(cache.loadTimes.map((b) => b.count));
  return el("section", "card cache",
    cardHead("Cache", cache.name, filter && (filter.inUse ? badge("Filter in use", "good") : badge("Filter not in use", "warn"))),
    facts(
      fact("Reads", count(reads), reads ? `${percent(hits(cache.reads) / reads)} hits` : ""),
      fact("Loads", count(cache.loads), `${count(cache.backgroundLoads)} background`),
      fact("Running", count(cache.running), `peak ${count(cache.peakRunning)}`),
      fact("Slowest load", timed ? duration(cache.slowestMs) : NONE, timed ? `mean ${duration(cache.loadSumMs / timed)}` : ""),
      fact("Load errors", count(cache.loadErrors), lastError ? `${duration(Math.max(0, report.now - lastError.at))} ago` : ""),
      fact("Coalesced", count(cache.coalesced), "reads"),
      fact("Writes", count(cache.writes), `${count(cache.deferredWrites)} deferred`),
      fact("Local entries", count(cache.localEntries), `${count(cache.pins)} pinned`)),
    el("div", "columns",
      // With one cache, this would repeat the chart at the top.
      report.caches.length > 1 && readsChart("Reads per second", "medium", frame, totals([cache])),
      histogram(cache.loadTimes),
      hotKeys(cache.hotKeys, report.hideKeys)),
    filter && filterLine(filter),
    lastError && errorLine(lastError, report.now));
}
