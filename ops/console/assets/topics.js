// A page of one namespace's topics, each with its rate.

import { ask } from "./api.js";
import { named, sparkline } from "./chart.js";
import { address, card, html, link, table } from "./dom.js";
import { count, rate, size } from "./format.js";

/**
 * @typedef {object} Totals
 * @property {number} partitions
 * @property {number} published
 * @property {number} messages
 * @property {number} bytes
 * @property {number} subscriptions
 * @property {number} backlog
 * @property {string[]} regions
 * @typedef {{name: string, totals: Totals | null, problem: string | null}} Row
 */

/**
 * @param {string[]} namespaces
 * @param {string} chosen
 */
function chooser(namespaces, chosen) {
  const select = html("select", {}, ...namespaces.map((name) => html("option", { value: name }, name)));
  select.value = chosen;
  select.addEventListener("change", () => location.hash = address("topics", { namespace: select.value }));
  return html("form", {}, html("label", {}, "Namespace", select));
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./app.js").Page}
 */
export function topics(parameters) {
  /** @type {Map<string, import("./chart.js").Series>} */
  const rates = new Map();
  /** @type {string[]} */
  let namespaces = [];

  /** @param {Row} row */
  function cells({ name, totals, problem }) {
    const title = link(name.split("/").at(-1) ?? name, "topic", { name });
    if (!totals) return [title, html("span", { class: "bad" }, problem)];
    const series = named(rates, name);
    series.addGrowth(totals.published);
    const numbers = [totals.partitions, totals.messages, totals.subscriptions, totals.backlog].map(count);
    return [
      title,
      sparkline(series),
      rate(series.latest),
      ...numbers,
      size(totals.bytes),
      totals.regions.join(", "),
    ];
  }

  return {
    async load() {
      if (namespaces.length === 0) namespaces = await ask("namespaces");
      const usual = namespaces.find((name) => name === "public/default") ?? namespaces.at(0);
      const namespace = parameters.get("namespace") ?? usual;
      if (!namespace) return [html("h1", {}, "Topics"), card("", "There is no namespace that you may see.")];
      const after = parameters.get("after");
      /** @type {{topics: Row[], more: boolean}} */
      const { topics, more } = await ask("topics", after ? { namespace, after } : { namespace });
      const headings = ["Topic", "Published", "#Rate", "#Partitions", "#Messages", "#Subscriptions"];
      return [
        html("h1", {}, "Topics"),
        chooser(namespaces, namespace),
        card("", table([...headings, "#Backlog", "#Size", "Regions"], topics.map(cells), "No topics yet.")),
        html(
          "div",
          { class: "pages" },
          after && link("First page", "topics", { namespace }),
          more && link("Next page", "topics", { namespace, after: topics[topics.length - 1].name }),
        ),
      ];
    },
  };
}
