// This node's supervision tree.

import { ask } from "./api.js";
import { badge, card, html } from "./dom.js";
import { count } from "./format.js";

/** @typedef {{kind: string, name: string, failures: number, children: Actor[], more: number}} Actor */

/** The levels that are open at first. */
const OPEN_LEVELS = 2;

/** @returns {import("./app.js").Page} */
export function actors() {
  /** @type {Map<string, boolean>} What the user has opened and closed, by path. */
  const chosen = new Map();

  /**
   * @param {Actor} actor
   * @param {string[]} above
   * @returns {HTMLElement}
   */
  function branch({ kind, name, failures, children, more }, above) {
    const failed = failures > 0 && badge(`${count(failures)} failed below`, "bad");
    const title = [html("b", {}, kind), html("span", { class: "dim" }, name), failed];
    if (children.length + more === 0) return html("div", {}, ...title);
    const path = [...above, kind, name];
    const key = JSON.stringify(path);
    const items = children.map((child) => html("li", {}, branch(child, path)));
    const summary = html("summary", {}, ...title, badge(count(children.length + more), "dim"));
    const rest = more > 0 && html("li", { class: "dim" }, `and ${count(more)} more`);
    const details = html("details", {}, summary, html("ul", {}, ...items, rest));
    details.open = chosen.get(key) ?? (above.length / 2 < OPEN_LEVELS && kind !== "listener");
    summary.addEventListener("click", () => chosen.set(key, !details.open));
    return details;
  }

  return {
    async load() {
      const tree = html("div", { class: "tree" }, branch(await ask("actors"), []));
      return [html("h1", {}, "Actors of this node"), card("", tree)];
    },
  };
}
