// A page of one partition's messages. Reading them moves no subscription.

import { ask } from "./api.js";
import { address, badge, form, html, link, table } from "./dom.js";
import { count, size, time } from "./format.js";

/**
 * @typedef {{form: "text" | "hex" | "decoded", shown: string, bytes: number, cut: boolean} | null} Excerpt
 * @typedef {object} Message
 * @property {number} offset
 * @property {string} id
 * @property {number} publish_time
 * @property {Excerpt} key
 * @property {Excerpt} value
 * @property {[Excerpt, Excerpt][]} headers
 * @property {number} more_headers
 * @property {string | null} problem
 * @typedef {{messages: Message[], start: number, end: number, older: number | null, newer: number | null}} Found
 */

/** @param {Excerpt} excerpt */
function inline(excerpt) {
  if (!excerpt) return html("span", { class: "dim" }, "null");
  const note = excerpt.form !== "text" && badge(excerpt.form, "dim");
  const rest = excerpt.cut && html("span", { class: "dim" }, `… ${size(excerpt.bytes)} in all`);
  return html("span", {}, note, note && " ", excerpt.shown, rest);
}

/** @param {Message} message */
function cells({ offset, id, publish_time, key, value, headers, more_headers, problem }) {
  const pairs = headers.map(([name, value]) => html("div", {}, inline(name), ": ", inline(value)));
  return [
    count(offset),
    html("pre", {}, time(publish_time), html("div", { class: "dim" }, id)),
    html("pre", {}, inline(key)),
    html("pre", {}, ...pairs, more_headers > 0 && `and ${more_headers} more`),
    html("pre", {}, problem ? html("span", { class: "bad" }, problem) : inline(value)),
  ];
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./app.js").Page}
 */
export function messages(parameters) {
  const place = { topic: parameters.get("topic") ?? "", partition: parameters.get("partition") ?? "0" };
  const from = parameters.get("from");
  return {
    still: true,
    async load() {
      /** @type {Found} */
      const { messages, start, end, older, newer } = await ask("messages", from ? { ...place, from } : place);
      const field = (/** @type {string} */ name, /** @type {string} */ value) =>
        html("input", { name, value, type: "number", min: 0, placeholder: "newest" });
      const page = (/** @type {string} */ text, /** @type {number | null} */ offset) =>
        offset !== null && link(text, "messages", { ...place, from: String(offset) });
      const found = table(
        ["#Offset", "Time and id", "Key", "Headers", "Value"],
        messages.map(cells),
        "None here.",
      );
      return [
        html("h1", {}, link(place.topic, "topic", { name: place.topic }), " messages"),
        form(
          (fields) => location.hash = address("messages", { ...place, ...fields }),
          html("label", {}, "Partition", field("partition", place.partition)),
          html("label", {}, "From offset", field("from", from ?? "")),
          html("button", {}, "Show"),
          html(
            "span",
            { class: "dim" },
            start < end && `It holds offsets ${count(start)} to ${count(end - 1)}.`,
          ),
        ),
        html("section", { class: "messages" }, found),
        html(
          "div",
          { class: "pages" },
          page("Oldest", older === null ? null : start),
          page("Older", older),
          page("Newer", newer),
          newer !== null && link("Newest", "messages", place),
        ),
      ];
    },
  };
}
