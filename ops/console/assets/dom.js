// Builds elements. Every string becomes a text node, so no name or payload is ever parsed as markup.

/** @typedef {Node | string | null | false} Child */
/** @typedef {Record<string, string | number>} Attributes */

/**
 * Spells out the characters that would hide or reorder text.
 * @param {string} text
 */
function printable(text) {
  const hidden = /[^\P{Cc}\n\t]|[\u2028-\u202e\u2066-\u2069]/gu;
  return text.replace(hidden, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) {
    if (child) element.append(typeof child === "string" ? printable(child) : child);
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function card(title, ...children) {
  return html("section", {}, title && html("h2", {}, title), ...children);
}

/**
 * A heading that starts with # is that of a column of numbers.
 * @param {string[]} headings
 * @param {Child[][]} rows
 * @param {string} empty What is said in place of a table with no rows.
 */
export function table(headings, rows, empty) {
  if (rows.length === 0) return html("p", { class: "dim" }, empty);
  const style = headings.map((heading) => ({ class: heading.startsWith("#") ? "number" : "" }));
  const head = headings.map((heading, at) => html("th", style[at], heading.replace("#", "")));
  const body = rows.map((row) => html("tr", {}, ...row.map((cell, at) => html("td", style[at], cell))));
  return html("table", {}, html("thead", {}, html("tr", {}, ...head)), html("tbody", {}, ...body));
}

/** @param {Record<string, Child>} values */
export function figures(values) {
  const pairs = Object.entries(values).map(([name, value]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, value))
  );
  return html("dl", { class: "figures" }, ...pairs);
}

/**
 * @param {string} text
 * @param {string} tone
 */
export function badge(text, tone) {
  return html("span", { class: `badge ${tone}` }, text);
}

/**
 * The address of one of the console's pages.
 * @param {string} page
 * @param {Record<string, string>} parameters
 */
export function address(page, parameters) {
  return `#${page}?${new URLSearchParams(parameters)}`;
}

/**
 * @param {string} text
 * @param {string} page
 * @param {Record<string, string>} parameters
 */
export function link(text, page, parameters) {
  return html("a", { href: address(page, parameters) }, text);
}

/**
 * @param {(fields: Record<string, string>) => void} submit
 * @param {Child[]} children
 */
export function form(submit, ...children) {
  const element = html("form", {}, ...children);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    submit(Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value)])));
  });
  return element;
}
