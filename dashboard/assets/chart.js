// @ts-check
// Time charts in SVG. Every position is a share of the box, so a chart
// follows a resize without being measured or redrawn.

/**
 * What all charts share: the time shown, the time pointed at, and the events to mark.
 * @typedef {Span & {cursor: number | null, events: Trouble[], namesOrigins: boolean}} Frame
 */

/**
 * @template S
 * @typedef {object} Series
 * @property {string} label
 * @property {string} color a class of theme.css
 * @property {(sample: S) => number} value
 * @property {(n: number) => string} [text] for the legend, if not a whole number
 * @property {"stack" | "area" | "line" | "limit"} shape
 */

const BOX = 1000;

/** @type {(frame: Span, at: number) => number} */
const across = (frame, at) => Math.min(1, Math.max(0, (at - frame.from) / (frame.to - frame.from)));

/** @type {(share: number) => string} */
const pc = (share) => `${(share * 100).toFixed(2)}%`;

/**
 * Whole, round steps up to a little over the highest value, so that a limit does
 * not lie on the chart's edge.
 * @param {number} highest
 */
function scale(highest) {
  const top = Math.max(highest, 1) * 1.12;
  const power = 10 ** Math.floor(Math.log10(top / 4));
  const step = Math.max(1, power * ([1, 2, 5].find((m) => m * power * 4 >= top) ?? 10));
  return { top, ticks: Array.from({ length: Math.floor(top / step) + 1 }, (_, i) => i * step) };
}

/** @param {Frame} frame */
function timeAxis(frame) {
  const length = frame.to - frame.from;
  const step = length > 150e3 ? 60e3 : length > 75e3 ? 30e3 : 15e3;
  const labels = [];
  for (let at = Math.ceil(frame.from / step) * step; at < frame.to; at += step) {
    const x = across(frame, at);
    if (x < 0.04 || x > 0.93) continue;
    const text = step < 60e3 ? clock(at) : clock(at).slice(0, 5);
    const minor = step < 60e3 && (at / step) % 2 ? " minor" : "";
    labels.push(svg("text", { class: "x" + minor, x: pc(x), y: "100%", dy: 15 }, text));
  }
  return svg("g", {}, ...labels);
}

/** @type {Record<Trouble["kind"], string>} */
const EVENT_NAMES = {
  redis_down: "Redis down", redis_full: "Redis full", redis_rejects: "Redis rejects commands", link_lost: "Link lost",
  origin_failing: "Origin failing", breaker_open: "Breaker open", follower_behind: "Follower behind", process_lost: "Process lost",
};

/** @param {Trouble} event */
const eventName = (event) => EVENT_NAMES[event.kind];

/**
 * The frame for what uses one origin, or none that is shown. Other origins' events are left out.
 * @type {(frame: Frame, origin: string) => Frame}
 */
const frameFor = (frame, origin) => ({ ...frame, namesOrigins: false, events: frame.events.filter((e) => !e.origin || e.origin === origin) });

/** @type {(frame: Frame, labelled: boolean) => Element} */
function eventBands(frame, labelled) {
  const outages = frame.events.filter((e) => e.kind === "redis_down" || e.kind === "origin_failing");
  // An outage also breaks the link, or opens the breaker, and one band says so well enough.
  const explained = (/** @type {Trouble} */ e) =>
    (e.kind === "link_lost" || e.kind === "breaker_open") && outages.some((o) => o.origin === e.origin && o.from <= e.to && e.from <= o.to);
  const shown = frame.events.filter((e) => e.to > frame.from && e.kind !== "follower_behind" && !explained(e));

  // Labels must not cover each other, and those of outages are placed first.
  shown.sort((a, b) => Number(outages.includes(b)) - Number(outages.includes(a)));
  const room = innerWidth < 720 ? 0.35 : 0.2;
  /** @type {number[]} */
  const taken = [];

  return svg("g", {}, ...shown.map((e) => {
    const x = across(frame, e.from);
    const width = across(frame, e.ongoing ? frame.to : e.to) - x;
    const labelX = Math.min(x, 1 - room);
    const label = labelled && taken.every((other) => Math.abs(other - labelX) >= room);
    if (label) taken.push(labelX);
    const place = labelX < x ? { x: "100%", "text-anchor": "end" } : { x: pc(x), "text-anchor": "start" };
    return svg("g", { class: `band ${e.kind}` },
      svg("title", {}, `${eventName(e)} at ${clock(e.from)} for ${exactDuration(e.to - e.from)}`),
      svg("rect", { x: pc(x), width: pc(width), height: "100%" }),
      svg("line", { x1: pc(x), x2: pc(x), y2: "100%" }),
      label && svg("text", { ...place, y: -5 }, e.origin && frame.namesOrigins ? `${eventName(e)}: ${e.origin.slice(0, 16)}` : eventName(e)));
  }));
}

/**
 * The corners of a line that is level across each sample.
 * @type {(frame: Frame, samples: Span[], values: number[], top: number) => string[]}
 */
const steps = (frame, samples, values, top) =>
  samples.flatMap((s, i) =>
    [s.from, s.to].map((at) => `${(across(frame, at) * BOX).toFixed(1)},${((1 - values[i] / top) * BOX).toFixed(1)}`));

/**
 * @template {Span} S
 * @param {Frame} frame
 * @param {S[]} samples
 * @param {Series<S>[]} series
 */
function shapes(frame, samples, series) {
  const zero = samples.map(() => 0);
  let stacked = zero;
  const layers = series.map((one) => {
    const floor = one.shape === "stack" ? stacked : zero;
    const values = samples.map((s, i) => floor[i] + one.value(s));
    if (one.shape === "stack") stacked = values;
    return { one, floor, values };
  });
  const { top, ticks } = scale(Math.max(...layers.flatMap((layer) => layer.values)));

  const drawn = layers.flatMap(({ one, floor, values }) => {
    if (values.every((v, i) => v === floor[i])) return [];
    const edge = steps(frame, samples, values, top);
    const outline = [...edge, ...steps(frame, samples, floor, top).reverse()];
    return [
      (one.shape === "stack" || one.shape === "area") &&
        svg("polygon", { class: `${one.shape} ${one.color}`, points: outline.join(" ") }),
      one.shape !== "stack" && svg("polyline", { class: `${one.shape} ${one.color}`, points: edge.join(" ") }),
    ];
  });
  const grid = ticks.flatMap((tick) => {
    const y = pc(1 - tick / top);
    return [svg("line", { class: "rule", x2: "100%", y1: y, y2: y }), svg("text", { class: "y", x: -7, y, dy: 4 }, compact(tick))];
  });
  return [svg("g", {}, ...grid), svg("svg", { viewBox: `0 0 ${BOX} ${BOX}`, preserveAspectRatio: "none" }, ...drawn)];
}

/**
 * A chart whose legend gives the latest sample, or the one that is pointed at.
 * @template {Span} S
 * @param {string} title
 * @param {"large" | "medium"} size
 * @param {Frame} frame
 * @param {S[]} history
 * @param {Series<S>[]} series
 */
function chart(title, size, frame, history, series) {
  const { cursor } = frame;
  const samples = history.filter((s) => s.to > frame.from);
  const read = cursor === null ? samples.at(-1) : samples.find((s) => s.from <= cursor && cursor <= s.to);
  const x = cursor !== null && pc(across(frame, cursor));

  return el("figure", `chart ${size}`,
    el("figcaption", "", el("h3", "", title), cursor !== null && el("span", "note", `at ${clock(cursor)}`)),
    el("div", "plot", svg("svg", { role: "img", "aria-label": title },
      ...shapes(frame, samples, series),
      eventBands(frame, size === "large"),
      timeAxis(frame),
      x && svg("line", { class: "cursor", x1: x, x2: x, y2: "100%" }))),
    el("ul", "legend", ...series.map((one) =>
      el("li", "", el("i", `${one.shape} ${one.color}`), one.label, el("b", "", read ? (one.text ?? count)(one.value(read)) : NONE)))));
}
