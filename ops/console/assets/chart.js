// Series of samples that the page gathers while it is open, and their charts.

import { html, svg } from "./dom.js";
import { short } from "./format.js";

const WINDOW_MS = 120_000;
const COLOURS = 6;

export class Series {
  /** @type {[number, number][]} Times and values, oldest first. */
  points = [];
  /** @type {[number, number] | null} */
  #total = null;

  /** @param {number} value */
  add(value) {
    const now = performance.now();
    this.points = this.points.filter(([time]) => now - time <= WINDOW_MS);
    this.points.push([now, value]);
  }

  /**
   * Adds the rate at which a total has grown. One that falls, as after a seek, has a rate of 0.
   * @param {number} total
   */
  addGrowth(total) {
    const now = performance.now();
    if (this.#total) this.add(Math.max(total - this.#total[1], 0) * 1000 / (now - this.#total[0]));
    this.#total = [now, total];
  }

  get latest() {
    return this.points.at(-1)?.[1];
  }
}

/**
 * The series of that name, which is added if it is new.
 * @param {Map<string, Series>} all
 * @param {string} name
 */
export function named(all, name) {
  const series = all.get(name) ?? new Series();
  all.set(name, series);
  return series;
}

/**
 * The time axis starts short, so that a page that was just opened shows something.
 * @param {Series[]} all
 */
function extent(all) {
  const points = all.flatMap((series) => series.points);
  const end = Math.max(0, ...points.map(([time]) => time));
  const length = Math.max(10_000, ...points.map(([time]) => end - time));
  const highest = Math.max(1, ...points.map(([, value]) => value));
  const step = 10 ** Math.floor(Math.log10(highest));
  return { end, length, top: Math.ceil(highest / step) * step };
}

/**
 * @param {Series[]} all
 * @param {{left: number, right: number, upper: number, lower: number}} box
 * @param {number} firstColour
 */
function lines(all, { left, right, upper, lower }, firstColour) {
  const { end, length, top } = extent(all);
  return all.map((series, at) => {
    const places = series.points.map(([time, value]) =>
      `${right - (end - time) / length * (right - left)},${lower - value / top * (lower - upper)}`
    );
    return svg("polyline", { class: `series-${firstColour + at}`, points: places.join(" ") });
  });
}

/** @param {Series} series */
export function sparkline(series) {
  const drawn = lines([series], { left: 1, right: 129, upper: 2, lower: 22 }, 0);
  return svg("svg", { class: "spark", viewBox: "0 0 130 24", "aria-hidden": "true" }, ...drawn);
}

/**
 * @param {[string, Series][]} labelled Those beyond the number of colours are left out.
 * @param {(value: number | undefined) => string} show
 * @param {number} firstColour Lets two charts give the same thing the same colour.
 */
export function chart(labelled, show, firstColour) {
  const shown = labelled.slice(0, COLOURS - firstColour);
  const all = shown.map(([, series]) => series);
  const { length, top } = extent(all);
  const box = { left: 44, right: 516, upper: 8, lower: 138 };
  const grid = [0, 0.5, 1].flatMap((part) => {
    const y = box.lower - part * (box.lower - box.upper);
    return [
      svg("line", { x1: box.left, x2: box.right, y1: y, y2: y }),
      svg("text", { x: box.left - 6, y: y + 4, "text-anchor": "end" }, short(part * top)),
    ];
  });
  const axis = [
    svg("text", { x: box.left, y: 154 }, `${Math.round(length / 1000)} s ago`),
    svg("text", { x: box.right, y: 154, "text-anchor": "end" }, "now"),
  ];
  const legend = shown.map(([label, series], at) =>
    html("span", { class: `series-${firstColour + at}` }, `● ${label} ${show(series.latest)}`)
  );
  const more = labelled.length > shown.length && `and ${labelled.length - shown.length} more`;
  return html(
    "div",
    {},
    svg(
      "svg",
      { class: "chart", viewBox: "0 0 520 160", role: "img" },
      ...grid,
      ...axis,
      ...lines(all, box, firstColour),
    ),
    html("div", { class: "legend" }, ...legend, more),
  );
}
