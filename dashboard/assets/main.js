// @ts-check
// Polling, and putting the page together.

const POLL_MS = 1000;
const GIVE_UP_MS = 5000;
const KEPT_SAMPLES = 300;
const SHORTEST_WINDOW_MS = 60e3;

const windowChoice = /** @type {HTMLSelectElement} */ (byId("window"));

/** @type {Snapshot | null} the latest report, with the samples of earlier ones */
let current = null;
/** @type {number | null} how far across a chart the pointer is */
let pointer = null;

/** @type {(report: Snapshot) => Map<string, {history: Span[]}>} */
function histories({ store, origins, pools, caches }) {
  /** @type {Map<string, {history: Span[]}>} */
  const all = new Map(store ? [["store", store]] : []);
  for (const [kind, list] of Object.entries({ origins, pools, caches })) {
    for (const one of list) all.set(`${kind}/${one.name}`, one);
  }
  return all;
}

/** @type {(report: Snapshot) => number} */
const latestSample = (report) => Math.max(0, ...[...histories(report).values()].map((one) => one.history.at(-1)?.to ?? 0));

/**
 * Not location.href: fetch refuses a URL with a password in it. The rest of the
 * query is kept, since whatever guards the page may need it.
 * @param {Record<string, string>} parameters
 */
function ownURL(parameters) {
  const url = new URL(location.origin + location.pathname + location.search);
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  return url.href;
}

/** @type {(since: number) => Promise<Snapshot>} */
async function request(since) {
  const response = await fetch(ownURL({ format: "json", since: String(since) }), { signal: AbortSignal.timeout(GIVE_UP_MS) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

/** @type {(old: Snapshot | null) => Promise<Snapshot>} */
async function update(old) {
  if (!old) return request(0);
  const report = await request(latestSample(old));
  if (report.started !== old.started) return request(0); // another process
  const before = histories(old);
  for (const [id, one] of histories(report)) {
    one.history = [...(before.get(id)?.history ?? []), ...one.history].slice(-KEPT_SAMPLES);
  }
  return report;
}

/** @type {(report: Snapshot) => Frame} */
function frameOf(report) {
  const to = latestSample(report) || report.now;
  // A young process fills the charts with what it has.
  const length = Math.min(Number(windowChoice.value), Math.max(SHORTEST_WINDOW_MS, to - report.started));
  const from = to - length;
  return { from, to, cursor: pointer === null ? null : from + pointer * length, events: report.events, namesOrigins: report.origins.length > 1 };
}

/** @param {Snapshot} report */
function renderHeader(report) {
  byId("title").textContent = report.title;
  document.title = report.views.length > 1 && report.fleet ? `${report.title}: fleet` : report.title;
  byId("note").textContent = report.note;
  byId("note").hidden = !report.note;
  byId("scope").textContent = report.fleet ? "Figures are sums over the live processes." : "Figures are for this process only.";
  byId("json").setAttribute("href", ownURL({ format: "json" }));
  byId("views").hidden = report.views.length < 2;
  for (const view of report.views) {
    fill(byId(`view-${view}`), { href: ownURL({ view }), "aria-current": String(view === report.view) }, []);
  }
}

/**
 * Each origin has a row with its own pools.
 * @type {(report: Snapshot, frame: Frame) => Element[]}
 */
function databaseRows(report, frame) {
  const pools = (/** @type {string} */ origin) =>
    report.pools.filter((pool) => pool.origin === origin).map((pool) => poolCard(pool, frameFor(frame, origin)));
  return [
    ...report.origins.map((origin) => el("div", "databases", originCard(origin, report, frameFor(frame, origin.name)), ...pools(origin.name))),
    el("div", "databases", ...pools(""), ...report.followers.map((follower) => followerCard(follower, report))),
  ];
}

function render() {
  const report = current;
  if (!report) return;
  const frame = frameOf(report);
  renderHeader(report);
  const overview = el("div", "overview", readsCard(report.caches, frame), storeCard(report, frame), eventsCard(report));
  const databases = databaseRows(report, frame);
  patch(byId("main"), fill(el("main", report.fleet?.problem ? "old" : ""), { id: "main" }, [
    problemsCard(report),
    // A fleet is watched for its budget, so that comes first.
    ...(report.fleet ? [...databases.slice(0, -1), overview, ...databases.slice(-1)] : [overview, ...databases]),
    report.fleet ? processesCard(report.processes ?? [], report.fleet) : null,
    ...report.caches.map((cache) => cacheCard(cache, report, frameFor(frame, cache.origin))),
    !report.fleet && report.caches.length === 0 && el("p", "card note", "No cache yet. Add one with dashboard.AddCache."),
  ]));
}

/** @param {string | null} cause of the lost connection, or null if there is one */
function showConnection(cause) {
  const lost = cause !== null;
  document.body.classList.toggle("lost", lost);
  byId("status").className = `badge ${lost ? "bad" : "good"}`;
  byId("status").textContent = lost ? "Offline" : "Live";

  const notice = byId("lost");
  const age = current ? ` These figures are from ${clock(current.now)}.` : "";
  const text = lost ? `Connection lost (${cause}).${age} Trying again every second.` : "";
  notice.hidden = !lost;
  if (notice.textContent !== text) notice.textContent = text; // a screen reader speaks each change
}

async function poll() {
  try {
    current = await update(current);
    showConnection(null);
  } catch (error) {
    if (error instanceof SyntaxError) showConnection("the answer is not JSON");
    else showConnection(error instanceof Error && error.name === "Error" ? error.message : "no answer");
  }
  setTimeout(poll, POLL_MS);
  if (!document.hidden) render();
}

let renderDue = false;

/** @param {PointerEvent} event */
function point(event) {
  if (event.type === "pointerleave" && event.pointerType !== "mouse") return; // a finger leaves as it is lifted
  const over = event.type !== "pointerleave" && event.target instanceof Element;
  const box = over && event.target.closest(".chart:not(.histogram) .plot")?.getBoundingClientRect();
  const next = box ? Math.min(1, Math.max(0, (event.clientX - box.left) / box.width)) : null;
  if (next === pointer) return;
  pointer = next;
  if (renderDue) return;
  renderDue = true;
  requestAnimationFrame(() => {
    renderDue = false;
    render();
  });
}

for (const type of /** @type {const} */ (["pointerdown", "pointermove", "pointerleave"])) byId("main").addEventListener(type, point);
windowChoice.addEventListener("change", render);
document.addEventListener("visibilitychange", render);
poll();
