// @ts-check
// Building and updating elements. A string only ever becomes a text node or the
// value of an attribute, so keys, names and errors cannot become markup.

/** @typedef {Node | string | false | null} Child */

/**
 * @param {Element} element
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @type {(tag: string, classes: string, ...children: Child[]) => Element} */
const el = (tag, classes, ...children) =>
  fill(document.createElement(tag), classes ? { class: classes } : {}, children);

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: Child[]) => Element} */
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(text: string, element: Element) => Element} */
const titled = (text, element) => fill(element, { title: text }, []);

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Makes old look like next while keeping its nodes, so that an update leaves a
 * selection, a tooltip or a scroll position alone.
 * @param {Element} old
 * @param {Element} next
 */
function patch(old, next) {
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const children = [...next.childNodes];
  while (old.childNodes.length > children.length) old.lastChild?.remove();
  children.forEach((child, i) => {
    const there = old.childNodes[i];
    if (!there) old.append(child);
    else if (there.nodeName !== child.nodeName) there.replaceWith(child);
    else if (there instanceof Element && child instanceof Element) patch(there, child);
    else if (there.nodeValue !== child.nodeValue) there.nodeValue = child.nodeValue;
  });
}

/** @typedef {"" | "good" | "warn" | "bad"} Tone */

/** @type {(text: string, tone: Tone) => Element} */
const badge = (text, tone) => el("span", `badge ${tone}`, text);

/** @type {(kind: string, name: string, ...badges: Child[]) => Element} */
const cardHead = (kind, name, ...badges) =>
  el("header", "", el("h2", "", kind && el("span", "kind", kind), el("span", "name", name)), ...badges);

/** @type {(label: string, value: string, note?: string, tone?: Tone) => Element} */
const fact = (label, value, note = "", tone = "") =>
  el("div", "", el("dt", "", label), el("dd", tone, value), note && el("dd", "note", note));

/** @type {(...facts: Child[]) => Element} */
const facts = (...list) => el("dl", "facts", ...list);
