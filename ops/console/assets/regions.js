// The regions and the links between them, as a picture and as a table.

import { ask } from "./api.js";
import { badge, card, html, link, svg, table } from "./dom.js";
import { count, short, size, span } from "./format.js";

/**
 * @typedef {{messages: number, bytes: number, oldest_ms: number, ack_lag_ms: number, gap_messages: number}} Lag
 * @typedef {Lag & {region: string, state: string, stuck: string | null, topics: (Lag & {topic: string})[]}} Link
 * @typedef {{name: string, retired: boolean, links: Link[], problems: string[], answered: boolean}} Region
 * @typedef {{from: string, at: number, cause: string}} Failover
 * @typedef {{namespace: string, home: string, term: number, in_sync: string[], last_failover: Failover | null,
 *   unprotected: string | null}} Home
 * @typedef {[x: number, y: number]} Point
 */

const [WIDTH, HEIGHT, RADIUS] = [900, 400, 42];
/** A link that is further behind than this is shown as lagging. */
const LAGGING_MS = 5000;
/** Among more regions than this, links that are well are faint and have no label. */
const UNCROWDED_MAX = 4;
/** The worst first. */
const TONES = ["bad", "warn", "good", "dim"];

/** @param {Link} way */
function tone(way) {
  if (way.state === "retired") return "dim";
  if (way.state === "down") return "bad";
  return way.stuck || Math.max(way.oldest_ms, way.ack_lag_ms) > LAGGING_MS ? "warn" : "good";
}

/**
 * @template {Link} L
 * @param {L[]} ways
 */
function worstFirst(ways) {
  return ways.toSorted((left, right) => TONES.indexOf(tone(left)) - TONES.indexOf(tone(right)));
}

/** @param {Link} way */
function summary(way) {
  const state = way.state === "up" ? "" : `${way.state} · `;
  if (way.messages) return `${state}${short(way.messages)} behind · ${span(way.oldest_ms)}`;
  return state + (way.ack_lag_ms ? `acks ${span(way.ack_lag_ms)} behind` : "level");
}

/**
 * Places regions on an ellipse.
 * @param {number} index
 * @param {number} total
 * @returns {Point}
 */
function place(index, total) {
  if (total === 1) return [WIDTH / 2, HEIGHT / 2];
  const angle = 2 * Math.PI * index / total - (total === 2 ? Math.PI : Math.PI / 2);
  // A triangle has no corner at the bottom, and so can be taller.
  const [middle, reach] = total === 3 ? [235, 185] : [HEIGHT / 2, 150];
  return [WIDTH / 2 + 350 * Math.cos(angle), middle + reach * Math.sin(angle)];
}

/**
 * An arrow that bows to one side, which leaves the other to the link back.
 * @param {Point} from
 * @param {Point} to
 * @param {string} name The region that it leaves.
 * @param {Link} way
 */
function arrow([x0, y0], [x1, y1], name, way) {
  const length = Math.hypot(x1 - x0, y1 - y0);
  const [dx, dy] = [(x1 - x0) / length, (y1 - y0) / length];
  const at = (/** @type {number} */ along, /** @type {number} */ aside) =>
    `${x0 + dx * along + dy * aside} ${y0 + dy * along - dx * aside}`;
  const [start, end] = [RADIUS + 6, length - RADIUS - 6];
  const upright = Math.atan(dy / dx) * 180 / Math.PI;
  return svg(
    "g",
    {
      class: `link ${tone(way)} ${way.state === "up" ? "" : "broken"}`,
      "data-link": `${name} ${way.region}`,
    },
    svg("path", { class: "line", d: `M${at(start, 9)} Q${at(length / 2, 22)} ${at(end - 9, 9)}` }),
    svg("path", { class: "head", d: `M${at(end, 8)} L${at(end - 11, 15)} L${at(end - 12, 4)} Z` }),
    svg("text", { transform: `translate(${at(length / 2, 28)}) rotate(${upright})` }, summary(way)),
  );
}

/**
 * A name that fits its circle. A long one takes two lines, and smaller letters.
 * @param {string} name
 * @param {Point} middle
 */
function nameAt(name, [x, y]) {
  const breaks = [...name.matchAll(/[-_.]/g)].map(({ index }) => index + 1);
  const longer = (/** @type {number} */ at) => Math.max(at, name.length - at);
  const [cut] = name.length > 9 ? breaks.sort((left, right) => longer(left) - longer(right)) : [];
  const lines = cut ? [name.slice(0, cut), name.slice(cut)] : [name];
  // A bold letter is at most about 0.7 of its size wide.
  const fitting = (2 * RADIUS - 10) / (0.7 * longer(cut ?? 0));
  const height = Math.min(cut ? 13 : 18, fitting);
  const line = (/** @type {string} */ text, /** @type {number} */ at) =>
    svg("tspan", { x, y: y + (at - (lines.length - 1) / 2) * height }, text);
  return svg("text", { class: "name", "font-size": height }, ...lines.map(line));
}

/**
 * What a region is to the namespaces that have a home, as a label beside its circle.
 * @param {string} name
 * @param {Home[]} homes
 * @param {Point} middle
 */
function posts(name, homes, [x, y]) {
  const own = homes.filter(({ home }) => home === name);
  const backed = homes.filter(({ home, in_sync }) => home !== name && in_sync.includes(name));
  const some = (/** @type {Home[]} */ list) =>
    list.length === 1 ? list[0].namespace : `${list.length} namespaces`;
  const isExposed = own.some(({ unprotected }) => unprotected);
  const parts = [
    own.length > 0 && `home of ${some(own)}${isExposed ? ", unprotected" : ""}`,
    backed.length > 0 && `in sync for ${some(backed)}`,
  ].filter(Boolean);
  // The top region has the links below it and the edge above it, so its label is at its side.
  const where = y < RADIUS * 2
    ? { x: x + RADIUS + 12, y: y - 18, class: "post aside" }
    : { x, y: y + RADIUS + 18, class: "post" };
  return parts.length > 0
    ? svg("text", { ...where, class: `${where.class} ${isExposed ? "exposed" : ""}` }, parts.join(" · "))
    : null;
}

/** @param {Home[]} homes */
function homesCard(homes) {
  const rows = homes.map(({ namespace, home, term, in_sync, last_failover: last, unprotected }) => [
    namespace,
    home,
    count(term),
    in_sync.join(", "),
    last && `from ${last.from}, ${new Date(last.at).toLocaleString()} (${last.cause})`,
    badge(unprotected ? "unprotected" : "protected", unprotected ? "warn" : "good"),
    unprotected,
  ]);
  const headings = ["Namespace", "Home", "#Term", "In sync", "Last failover", "State", "Why"];
  return card("Namespaces that have a home", table(headings, rows, ""));
}

/**
 * @param {string} here
 * @param {Region[]} all
 * @param {Home[]} homes
 * @param {(Link & {from: string})[]} ways The first is drawn on top.
 */
function picture(here, all, homes, ways) {
  const places = new Map(all.map((region, index) => [region.name, place(index, all.length)]));
  const arrows = ways.toReversed().map((way) => {
    const [from, to] = [places.get(way.from), places.get(way.region)];
    return from && to ? arrow(from, to, way.from, way) : null;
  });
  const circles = all.map(({ name, retired, answered }, index) => {
    const [x, y] = place(index, all.length);
    const [note, colour] = retired ? ["retired", "dim"] : answered ? ["", "series-0"] : ["no answer", "bad"];
    const caption = name === here ? "here" : note;
    return svg(
      "g",
      { class: `${colour} ${name === here ? "here" : ""}`, "data-region": name },
      svg("circle", { cx: x, cy: y, r: RADIUS }),
      nameAt(name, [x, y - (caption ? 7 : 0)]),
      svg("text", { class: "caption", x, y: y + 16 }, caption),
      posts(name, homes, [x, y]),
    );
  });
  const label = { role: "img", "aria-label": "The regions and their links" };
  const kind = all.length > UNCROWDED_MAX ? "map crowded" : "map";
  return svg("svg", { class: kind, viewBox: `0 0 ${WIDTH} ${HEIGHT}`, ...label }, ...arrows, ...circles);
}

/** @returns {import("./app.js").Page} */
export function regions() {
  return {
    async load() {
      /** @type {{here: string, regions: Region[], homes: Home[]}} */
      const { here, regions, homes } = await ask("regions");
      const ways = worstFirst(
        regions.flatMap(({ name, links }) => links.map((way) => ({ from: name, ...way }))),
      );
      const links = ways.map((way) => [
        `${way.from} → ${way.region}`,
        badge(way.state, tone(way)),
        count(way.messages),
        size(way.bytes),
        span(way.oldest_ms),
        span(way.ack_lag_ms),
        count(way.gap_messages),
        way.stuck,
      ]);
      const behind = ways.flatMap((way) =>
        way.topics.map((row) => [
          link(row.topic, "topic", { name: row.topic }),
          `${way.from} → ${way.region}`,
          count(row.messages),
          span(row.oldest_ms),
          span(row.ack_lag_ms),
        ])
      );
      const problems = regions.flatMap(({ name, problems }) =>
        problems.map((problem) => html("p", { class: "warn" }, `${name}: ${problem}`))
      );
      const headings = ["Link", "State", "#Messages", "#Bytes", "#Oldest", "#Ack lag", "#Gaps", "Held up by"];
      return [
        html("h1", {}, "Regions"),
        card("", picture(here, regions, homes, ways), ...problems),
        homes.length > 0 && homesCard(homes),
        card("Not yet confirmed by the other region", table(headings, links, "This region stands alone.")),
        behind.length > 0 &&
        card(
          "Topics furthest behind",
          table(["Topic", "Link", "#Messages", "#Oldest", "#Ack lag"], behind, ""),
        ),
      ];
    },
  };
}
