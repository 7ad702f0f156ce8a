// Figures as text. An unknown figure is a dash, never a zero.

const UNKNOWN = "–";

/** @param {number | null} value @param {number} [digits] */
export function number(value, digits = 0) {
  return value?.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits }) ?? UNKNOWN;
}

/** @param {number | null} value @param {number} [digits] */
export function percent(value, digits = 1) {
  return value === null ? UNKNOWN : `${number(value, digits)}%`;
}

/** Budgets of requests are small, so their shares need more digits. @param {number | null} value @param {boolean} countsRequests */
export function badShare(value, countsRequests) {
  return percent(value, countsRequests ? 3 : 1);
}

/** Rounded down, so that a share that misses its target never reads as the target. @param {number} value */
export function goodShare(value) {
  return percent(Math.floor(value * 1e3 + 1e-6) / 1e3, 3);
}

/** What an objective's budget is spent on. @param {boolean} countsRequests */
export function misses(countsRequests) {
  return countsRequests ? "slow requests" : "slow seconds";
}

/** @param {number | null} value */
export function burnRate(value) {
  return value === null ? UNKNOWN : `${number(value, 2)}×`;
}

/** Without trailing zeros, and without the noise of binary fractions. @param {number} value */
export function short(value) {
  return String(Number(value.toPrecision(4)));
}

/** @param {number | null} seconds */
export function latency(seconds) {
  if (seconds === null) return UNKNOWN;
  return seconds < 1 ? `${Number((seconds * 1e3).toPrecision(3))} ms` : `${Number(seconds.toPrecision(3))} s`;
}

/** @param {number | null} rps */
export function rate(rps) {
  return rps === null ? UNKNOWN : `${rps < 10 ? Number(rps.toPrecision(2)) : number(rps)}/s`;
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 120) return `${number(Math.max(0, seconds))} s`;
  if (seconds < 7200) return `${number(seconds / 60)} min`;
  return seconds < 172_800 ? `${number(seconds / 3600, 1)} h` : `${number(seconds / 86_400)} days`;
}

/** @param {number | null} bytes */
export function gibibytes(bytes) {
  return number(bytes === null ? null : bytes / 2 ** 30, 1);
}

/** @param {number} unix_s */
export function day(unix_s) {
  return new Date(unix_s * 1e3).toLocaleDateString("en", { month: "short", day: "numeric" });
}

/** The local time of day. @param {number} unix_s */
export function clock(unix_s) {
  return new Date(unix_s * 1e3).toTimeString().slice(0, 8);
}

/** The local time, with the day unless it is today. @param {number} unix_s */
export function moment(unix_s) {
  return day(unix_s) === day(Date.now() / 1e3) ? clock(unix_s) : `${day(unix_s)} ${clock(unix_s)}`;
}

/** @param {string} text */
export function capitalized(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {import("./types.js").Tuning} tuning */
export function thresholds(tuning) {
  if (tuning.policy !== "demand") return `threshold ${latency(tuning.threshold_s)}`;
  const hold = `hold ${number(tuning.hold_s)}s`;
  // A candidate's ladder comes with one rung only.
  const rung = tuning.ladder?.rungs[0];
  if (!rung) return `headroom ${number(tuning.headroom, 2)}, ${hold}`;
  const rps = number(rung.up_to_rps, [100, 10].filter((least) => rung.up_to_rps < least).length);
  return `${rung.replicas} ${rung.replicas === 1 ? "replica" : "replicas"} up to ${rps} requests/s, ${hold}`;
}

/** @param {unknown} error */
export function problem(error) {
  return `${capitalized(error instanceof Error ? error.message : String(error)).replace(/\.$/, "")}.`;
}
