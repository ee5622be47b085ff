// @ts-check
// Keys as text that shows what they are.

/**
 * Writes out the characters that are invisible, or that would reorder the text around them.
 * @type {(text: string) => string}
 */
function visible(text) {
  const escape = (/** @type {string} */ c) => `\\u{${(c.codePointAt(0) ?? 0).toString(16).toUpperCase()}}`;
  const shown = text.replace(/[\p{Cc}\p{Cf}]|(?! )\p{Z}|^ | $/gu, escape) || '""';
  // A letter and an accent that follows it look the same as the one character for both.
  return shown === shown.normalize() ? shown : shown.replace(/\p{M}/gu, escape);
}

/** @type {(key: string | null) => Child} */
const keyText = (key) => (key === null ? "a hidden key" : titled(visible(key), el("code", "key", shorten(key, []))));

const LONGEST_KEY = 72;

/**
 * Leaves the middle out of a long key, but not the places where it first differs from the others.
 * @type {(key: string, others: string[]) => string}
 */
function shorten(key, others) {
  const letters = [...visible(key)];
  if (letters.length <= LONGEST_KEY) return letters.join("");
  const differences = others.filter((other) => other !== key).map((other) => {
    const theirs = [...visible(other)];
    return letters.findIndex((letter, i) => letter !== theirs[i]);
  });
  const kept = (/** @type {number} */ i) =>
    i < 24 || i >= letters.length - 12 || differences.some((at) => Math.abs(at - i) <= 6);
  const text = letters.map((letter, i) => (kept(i) ? letter : kept(i - 1) ? "…" : "")).join("");
  return differences.includes(-1) ? `${text} (${letters.length})` : text; // it is the start of another
}
