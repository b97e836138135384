// One topic: its rates, subscriptions, consumers and partitions.

import { ask } from "./api.js";
import { chart, named, Series } from "./chart.js";
import { badge, card, figures, html, link, table } from "./dom.js";
import { count, rate, short, size, span } from "./format.js";

/**
 * @typedef {{name: string, active: boolean, unacked: number}} Consumer
 * @typedef {object} Subscription
 * @property {string} name
 * @property {string | null} kind
 * @property {number} backlog
 * @property {number | null} backlog_age_ms
 * @property {number} delayed
 * @property {number} consumers
 * @property {{consumers: Consumer[]}[]} partitions
 * @typedef {object} Partition
 * @property {number} index
 * @property {string} owner
 * @property {number} start_offset
 * @property {number} end_offset
 * @property {number} bytes
 * @property {{name: string}[]} producers
 * @property {{copies: {under_replicated: boolean}}[]} ledgers
 */

/** @param {Subscription} subscription */
function consumerRows({ name, partitions }) {
  const byName = Map.groupBy(partitions.flatMap(({ consumers }) => consumers), (consumer) => consumer.name);
  return [...byName].map(([consumer, shares]) => [
    consumer,
    name,
    count(shares.filter(({ active }) => active).length),
    count(shares.reduce((sum, { unacked }) => sum + unacked, 0)),
  ]);
}

/**
 * @param {string} topic
 * @param {Partition} partition
 */
function partitionRow(topic, { index, owner, start_offset, end_offset, bytes, producers, ledgers }) {
  const lacking = ledgers.filter(({ copies }) => copies.under_replicated).length;
  return [
    String(index),
    owner,
    count(start_offset),
    count(end_offset),
    size(bytes),
    count(producers.length),
    lacking ? badge(`${lacking} under-replicated`, "warn") : badge("complete", "good"),
    link("Browse", "messages", { topic, partition: String(index) }),
  ];
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./app.js").Page}
 */
export function topic(parameters) {
  const name = parameters.get("name") ?? "";
  const published = new Series();
  /** @type {Map<string, Series>[]} */
  const [acked, backlogs] = [new Map(), new Map()];
  return {
    async load() {
      /** @type {{totals: import("./topics.js").Totals, partitions: Partition[], subscriptions: Subscription[]}} */
      const { totals, partitions, subscriptions } = await ask("topic", { name });
      published.addGrowth(totals.published);
      for (const subscription of subscriptions) {
        named(acked, subscription.name).addGrowth(totals.published - subscription.backlog);
        named(backlogs, subscription.name).add(subscription.backlog);
      }
      /** @type {(all: Map<string, Series>, prefix: string) => [string, Series][]} */
      const each = (all, prefix) => subscriptions.map(({ name }) => [prefix + name, named(all, name)]);
      const rows = subscriptions.map((row) => [
        row.name,
        row.kind ?? "–",
        count(row.backlog),
        span(row.backlog_age_ms),
        count(row.delayed),
        rate(named(acked, row.name).latest),
        row.kind === "group" ? "–" : count(row.consumers),
      ]);
      // Only a group's coordinator knows its members.
      const hasGroups = subscriptions.some(({ kind }) => kind === "group");
      const summary = figures({
        Published: rate(published.latest),
        Messages: count(totals.messages),
        Size: size(totals.bytes),
        Backlog: count(totals.backlog),
        Regions: totals.regions.join(", ") || "this one",
      });
      return [
        html("h1", {}, name),
        card("", summary),
        html(
          "div",
          { class: "side-by-side" },
          card("Messages a second", chart([["published", published], ...each(acked, "acked by ")], rate, 0)),
          card("Backlog", chart(each(backlogs, ""), (value) => short(value ?? 0), 1)),
        ),
        card(
          "Subscriptions",
          table(["Name", "Type", "#Backlog", "#Oldest", "#Delayed", "#Acked", "#Consumers"], rows, "None."),
        ),
        card(
          "Consumers",
          table(
            ["Name", "Subscription", "#Partitions", "#Unacked"],
            subscriptions.flatMap(consumerRows),
            hasGroups ? "" : "None.",
          ),
          hasGroups && html("p", { class: "dim" }, "geminga group describe lists the members of a group."),
        ),
        card(
          "Partitions",
          table(
            [
              "Partition",
              "Owner",
              "#First offset",
              "#Next offset",
              "#Size",
              "#Producers",
              "Copies",
              "Messages",
            ],
            partitions.map((partition) => partitionRow(name, partition)),
            "",
          ),
        ),
      ];
    },
  };
}
