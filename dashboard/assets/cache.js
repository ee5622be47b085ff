// @ts-check
// The card of one cache.

/** @param {CacheReport["load_times"]} buckets */
function histogram(buckets) {
  const most = Math.max(1, ...buckets.map((b) => b.count));
  const width = 1 / buckets.length;
  const bars = buckets.map(({ up_to_ms: upToMs, count: n }, i) => {
    // One slow load among a million fast ones must still show.
    const height = n && Math.max(n / most, 0.015) * 0.9;
    const range = upToMs === null ? `over ${duration(buckets[i - 1].up_to_ms ?? 0)}` : `up to ${duration(upToMs)}`;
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

/** @type {(keys: CacheReport["hot_keys"], hidden: boolean) => Element} */
function hotKeys(keys, hidden) {
  const most = Math.max(...keys.map((hot) => hot.rate)) || 1;
  const texts = keys.map((hot) => hot.key ?? "");
  const rows = keys.map(({ key, rate }, i) =>
    el("li", "",
      key === null ? el("span", "note", `Key ${i + 1}`) : titled(visible(key), el("code", "key", shorten(key, texts))),
      svg("svg", { "aria-hidden": "true" }, svg("rect", { class: "bar local", width: pc(rate / most), height: "100%", rx: 2 })),
      el("b", "", rate < 10 ? rate.toFixed(1) : count(rate))));
  return el("figure", "hot",
    el("figcaption", "", el("h3", "", hidden ? "Hot keys (text hidden)" : "Hot keys"), el("span", "note", "reads / s")),
    rows.length ? el("ol", "", ...rows) : el("p", "note", "No key has been read lately."));
}

/** @param {FilterReport} filter */
function filterLine(filter) {
  const state = filter.in_use
    ? `${bytes(filter.bytes)}, ${percent(filter.fill)} full, lets ${Number((filter.false_positive_rate * 100).toFixed(3))}% ` +
      `of absent keys through, scanned ${duration(filter.age_ms)} ago`
    : "Not in use, so absent keys get through";
  return el("p", "remark filter", el("b", "", "Filter"), el("span", "", state,
    filter.failed_scans > 0 && el("span", "warn", `; ${counted(filter.failed_scans, "failed scan")}`),
    filter.audit_misses > 0 && el("span", "bad", `; refused ${counted(filter.audit_misses, "key")} that existed`)));
}

/** @type {(error: NonNullable<CacheReport["last_error"]>, now: number) => Element} */
const errorLine = ({ at, key, text }, now) =>
  el("p", "remark error", el("b", "", "Last error"), el("span", "",
    el("time", "", `${moment(at, now)} `), key !== null && keyText(key), " ",
    text === null ? "Its key and text are hidden." : el("code", "bad", text.split("\n").map((line) => line && visible(line)).join("\n"))));

/** @type {(audit: NonNullable<CacheReport["audit"]>) => Element} */
const auditLine = ({ audited, mismatches }) =>
  el("p", "remark audit", el("b", "", "Audit"), el("span", mismatches ? "bad" : "",
    audited ? `${count(mismatches)} of ${counted(audited, "sampled hit")} were stale` : "No hit has been sampled yet",
    mismatches > 0 && ` (${Number(((100 * mismatches) / audited).toPrecision(2))}%)`));

/** @type {(cache: CacheReport, report: Snapshot, frame: Frame) => Element} */
function cacheCard(cache, report, frame) {
  const { filter, last_error: lastError } = cache;
  const reads = allReads(cache.reads);
  const timed = sum(cache.load_times.map((b) => b.count));
  return el("section", "card cache",
    cardHead("Cache", cache.name, cache.origin && el("span", "note", `origin ${cache.origin}`),
      filter && (filter.in_use ? badge("Filter in use", "good") : badge("Filter not in use", "warn"))),
    facts(
      fact("Reads", count(reads), reads ? `${percent(hits(cache.reads) / reads)} hits` : ""),
      fact("Loads", count(cache.loads), `${count(cache.background_loads)} background`),
      fact("Running", count(cache.running), report.fleet ? "" : `peak ${count(cache.peak_running)}`),
      fact("Slowest load", timed ? duration(cache.slowest_ms) : NONE, timed ? `mean ${duration(cache.load_sum_ms / timed)}` : ""),
      fact("Load errors", count(cache.load_errors), lastError ? `${duration(Math.max(0, report.now - lastError.at))} ago` : ""),
      fact("Coalesced", count(cache.coalesced), "reads"),
      fact("Writes", count(cache.writes), `${count(cache.deferred_writes)} deferred`),
      fact("Local entries", count(cache.local_entries), `${count(cache.pins)} pinned`)),
    el("div", "columns",
      // With one cache, this would repeat the chart at the top.
      report.caches.length > 1 && readsChart("Reads per second", "medium", frame, totals([cache])),
      histogram(cache.load_times),
      hotKeys(cache.hot_keys, report.hide_keys)),
    filter && filterLine(filter),
    cache.audit && auditLine(cache.audit),
    timed > 0 && cache.slowest_key !== null && el("p", "remark", el("b", "", "Slowest"), el("span", "", keyText(cache.slowest_key))),
    lastError && errorLine(lastError, report.now));
}
