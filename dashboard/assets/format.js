// @ts-check
// Numbers and times as text.

const NONE = "–";
const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const briefFormat = new Intl.NumberFormat("en", { notation: "compact" });
const wholeFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const clockFormat = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const dayFormat = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** @type {(n: number) => string} */
const compact = (n) => compactFormat.format(n);

/** @type {(n: number) => string} */
const brief = (n) => briefFormat.format(n);

/** @type {(n: number) => string} */
const count = (n) => (n >= 1e6 ? compact(n) : wholeFormat.format(n));

/** @type {(n: number, noun: string, plural?: string) => string} */
const counted = (n, noun, plural = noun + "s") => `${count(n)} ${n === 1 ? noun : plural}`;

/**
 * Never rounds up to 100%, which would hide the misses that matter.
 * @type {(share: number) => string}
 */
const percent = (share) => `${Math.floor(share * 1000) / 10}%`;

/** @type {(at: number) => string} */
const clock = (at) => clockFormat.format(at);

/** @type {(at: number, now: number) => string} */
const moment = (at, now) => (now - at < 12 * 3600e3 ? clock(at) : `${dayFormat.format(at)}, ${clock(at)}`);

/** @param {number} ms */
function duration(ms) {
  const round = (/** @type {number} */ n) => (n < 10 ? Number(n.toPrecision(2)) : Math.round(n));
  if (ms < 999.5) return `${round(ms)} ms`;
  if (ms < 120e3) return `${round(ms / 1e3)} s`;
  if (ms < 7200e3) return `${Math.round(ms / 60e3)} min`;
  if (ms < 48 * 3600e3) return `${Math.round(ms / 3600e3)} h`;
  return `${Math.round(ms / 86400e3)} days`;
}

/**
 * To the second, for the length of an event.
 * @param {number} ms
 */
function exactDuration(ms) {
  const seconds = Math.round(ms / 1e3);
  if (seconds < 60) return duration(ms);
  const parts = /** @type {const} */ ([[Math.floor(seconds / 3600), "h"], [Math.floor(seconds / 60) % 60, "min"], [seconds % 60, "s"]]);
  return parts.filter(([n]) => n > 0).map((part) => part.join(" ")).join(" ");
}

/** @param {number} n */
function bytes(n) {
  if (n < 1 << 10) return `${n} B`;
  return n < 1 << 20 ? `${Math.round(n / (1 << 10))} KiB` : `${(n / (1 << 20)).toFixed(1)} MiB`;
}

/** @type {(numbers: number[]) => number} */
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/** @type {(n: number, span: Span) => number} */
const perSecond = (n, span) => (n * 1000) / (span.to - span.from);
