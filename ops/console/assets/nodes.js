// The region's brokers and storage nodes, and the ledgers that lack copies.

import { ask } from "./api.js";
import { badge, card, figures, html, table } from "./dom.js";
import { count } from "./format.js";

/**
 * @typedef {object} Status
 * @property {string} region
 * @property {string} version
 * @property {{address: string, partitions: number}[]} brokers
 * @property {{id: string, address: string, zone: string | null, state: string, ledgers: number}[]} storage_nodes
 * @property {number} ledgers
 * @property {number} under_replicated_ledgers
 * @property {{ledger: string, label: string, copies: number, replicas: number}[]} under_replicated
 */

const TONES = new Map([["up", "good"], ["full", "warn"], ["leaving", "warn"], ["left", "dim"], [
  "given-up",
  "dim",
]]);

/** @returns {import("./app.js").Page} */
export function nodes() {
  return {
    async load() {
      /** @type {Status} */
      const status = await ask("nodes");
      const brokers = status.brokers.map(({ address, partitions }) => [address, count(partitions)]);
      const storage = status.storage_nodes.map(({ id, address, zone, state, ledgers }) => [
        id,
        address || "in its broker",
        zone ?? "–",
        badge(state, TONES.get(state) ?? "bad"),
        count(ledgers),
      ]);
      const lacking = status.under_replicated.map(({ ledger, label, copies, replicas }) => [
        ledger,
        label,
        `${copies} of ${replicas}`,
      ]);
      const summary = figures({
        Version: status.version,
        Ledgers: count(status.ledgers),
        "Under-replicated": count(status.under_replicated_ledgers),
      });
      return [
        html("h1", {}, `Nodes of ${status.region}`),
        card("", summary),
        card("Brokers", table(["Address", "#Loaded partitions"], brokers, "None.")),
        card("Storage nodes", table(["Id", "Address", "Zone", "State", "#Ledgers"], storage, "None.")),
        lacking.length > 0 && card("Under-replicated", table(["Ledger", "Of", "#Copies"], lacking, "")),
      ];
    },
  };
}
