// Numbers as people read them.

const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} number */
export function count(number) {
  return number.toLocaleString("en");
}

/** @param {number} number */
export function short(number) {
  return number < 10 ? String(Math.round(number * 10) / 10) : SHORT.format(number);
}

/** @param {number | undefined} perSecond */
export function rate(perSecond) {
  return perSecond === undefined ? "…" : `${short(perSecond)}/s`;
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/** @param {number | null} milliseconds */
export function span(milliseconds) {
  if (milliseconds === null) return "–";
  /** @type {[number, string][]} */
  const units = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];
  const [length, unit] = units.find(([length]) => milliseconds >= length) ?? [1, "ms"];
  return `${short(milliseconds / length)} ${unit}`;
}

/**
 * A producer's clock may say anything, also what a date cannot hold.
 * @param {number} milliseconds
 */
export function time(milliseconds) {
  return new Date(milliseconds).toJSON() ?? String(milliseconds);
}
