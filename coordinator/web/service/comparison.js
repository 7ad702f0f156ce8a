// Simulations of a service's recent traffic, and the table that compares policies in them.

import { call } from "../api.js";
import { el } from "../dom.js";
import * as format from "../format.js";
import { badge, note, numberCell, table } from "../parts.js";
/** @import { Answer, Saving, Simulated } from "../types.js" */

/** @typedef {{name: string, isSimulated: boolean, isOurs?: boolean, misses: string, isOverBudget: boolean, mean_replicas: number}} Run */

/** @type {Promise<unknown>} */
let queue = Promise.resolve();

/**
 * The coordinator runs one simulation at a time, so ours take turns.
 * @param {string} path
 * @param {object} question
 * @returns {Promise<Answer>}
 */
export function simulate(path, question) {
  const answer = queue.then(() => call(`${path}/what-if`, question));
  queue = answer.catch(() => {});
  return answer;
}

/** Today's run or what was observed, our simulated run if that is what counts, and the two others. @param {Answer} answer @returns {Run[]} */
function runs({ observed, today, is_ours_observed, counts_requests, budget_pct, simulated: [ours, fixed, hpa] }) {
  /** @param {{violation_pct: number | null, slow_pct: number | null}} run */
  const badPct = (run) => (counts_requests ? run.slow_pct : run.violation_pct);
  /** @param {string} name @param {Simulated} run */
  const simulated = (name, run) => ({
    name,
    isSimulated: true,
    misses: format.badShare(badPct(run), counts_requests),
    isOverBudget: run.budget_spent > 1,
    mean_replicas: run.mean_replicas,
  });
  const first = today
    ? simulated("SimuScale as it is today", today)
    : {
        name: is_ours_observed ? "SimuScale" : "What ran",
        isSimulated: false,
        isOurs: is_ours_observed,
        misses: format.badShare(badPct(observed), counts_requests),
        isOverBudget: (badPct(observed) ?? 0) > budget_pct,
        mean_replicas: observed.mean_replicas,
      };
  return [
    first,
    ...(is_ours_observed ? [] : [{ ...simulated(today ? "SimuScale with the change" : "SimuScale", ours), isOurs: true }]),
    simulated(`Fixed count of ${fixed.policy.replace("fixed:", "")}`, fixed),
    simulated(`Kubernetes HPA at ${hpa.policy.replace("hpa:", "")} CPU`, hpa),
  ];
}

/** @param {Saving} saving */
export function worth({ replica_hours, replica_hours_per_30_days }) {
  const [now, month] = [format.number(Math.abs(replica_hours), 2), format.number(Math.abs(replica_hours_per_30_days))];
  return `That is ${now} replica-hours ${replica_hours < 0 ? "more" : "saved"}, or ${month} in 30 days at the same pace.`;
}

/** @param {string} label @param {Answer} answer */
export function comparison(label, answer) {
  /** @param {Run} run */
  const row = (run) =>
    el(
      "tr",
      run.isOurs ? "chosen" : "",
      el("td", {}, run.name, " ", badge(run.isSimulated ? "simulated" : "observed", "muted")),
      numberCell(format.number(run.mean_replicas, 1)),
      numberCell(run.misses, run.isOverBudget && el("p", "bad small", "over budget")),
    );
  return [
    el("p", {}, answer.verdict.join(" "), answer.saving && ` ${worth(answer.saving)}`),
    table(label, ["Policy", "Mean replicas", format.capitalized(format.misses(answer.counts_requests))], runs(answer).map(row)),
    note(
      `${format.number(answer.requests)} requests over the last ${format.span(answer.observed.seconds)}, with a budget of ${format.short(answer.budget_pct)}%.`,
      " The fixed count is the least that keeps the objective, picked in hindsight, or else the maximum.",
    ),
  ];
}
