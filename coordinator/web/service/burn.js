// How fast the budget burned, from a service's history.

/** @import { Column, Series } from "../types.js" */

/**
 * At each point: the share of misses among the last `points`, as a multiple of the budget.
 * @param {Series} series
 * @param {{budget: number, countsRequests: boolean}} objective
 * @param {number} points
 * @returns {Column}
 */
export function burnRates(series, { budget, countsRequests }, points) {
  const judged = (countsRequests ? series.judged_requests : series.judged_seconds).map((count) => count ?? 0);
  const missed = judged.map((count, at) => (countsRequests ? (series.slow_requests[at] ?? 0) : (count * (series.violation_pct[at] ?? 0)) / 100));
  /** @param {number[]} column @param {number} at */
  const sum = (column, at) => column.slice(Math.max(0, at + 1 - points), at + 1).reduce((all, one) => all + one, 0);
  return judged.map((_, at) => (budget > 0 && series.rps[at] !== null && sum(judged, at) > 0 ? sum(missed, at) / sum(judged, at) / budget : null));
}
