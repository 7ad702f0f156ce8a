// Simulations of a service's recent traffic, and how we compare with the peers in them.

import { call } from "../api.js";
import { el } from "../dom.js";
import * as format from "../format.js";
import { badge, note, numberCell, table } from "../parts.js";
/** @import { Answer } from "../types.js" */

/** @typedef {{name: string, isSimulated: boolean, violation_pct: number | null, slow_pct: number | null, mean_replicas: number}} Run */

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

/** @param {Answer} answer @param {boolean} isOursObserved @returns {{ours: Run, peers: Run[]}} */
export function runs({ observed, simulated: [ours, fixed, hpa] }, isOursObserved) {
  return {
    ours: { ...(isOursObserved ? observed : ours), name: "SimuScale", isSimulated: !isOursObserved },
    peers: [
      { ...fixed, name: `Fixed count of ${fixed.policy.replace("fixed:", "")}`, isSimulated: true },
      { ...hpa, name: "Stock HPA", isSimulated: true },
    ],
  };
}

/** @param {Run} run @param {Answer} answer */
function badPct(run, answer) {
  return answer.counts_requests ? run.slow_pct : run.violation_pct;
}

/** @param {Run} run @param {Answer} answer */
export function isOverBudget(run, answer) {
  return (badPct(run, answer) ?? 0) > answer.budget_pct;
}

/** How many replicas we use beside a peer, such as "12% fewer". @param {Run} ours @param {Run} peer */
export function difference(ours, peer) {
  if (peer.mean_replicas === 0) return ours.mean_replicas === 0 ? "as many" : "more";
  const saved_pct = Math.round(100 * (1 - ours.mean_replicas / peer.mean_replicas));
  return saved_pct === 0 ? "as many" : `${Math.abs(saved_pct)}% ${saved_pct > 0 ? "fewer" : "more"}`;
}

/** @param {string} label @param {Answer} answer @param {Run} ours @param {Run[]} others */
export function comparison(label, answer, ours, others) {
  /** @param {Run} run */
  const row = (run) =>
    el(
      "tr",
      run === ours ? "chosen" : "",
      el("td", {}, run.name, " ", badge(run.isSimulated ? "simulated" : "observed", "muted")),
      numberCell(isOverBudget(run, answer) && badge("over budget", "bad"), " ", format.badShare(badPct(run, answer), answer.counts_requests)),
      numberCell(format.number(run.mean_replicas, 1)),
      numberCell(run !== ours && difference(ours, run)),
    );
  return [
    table(label, ["Policy", format.capitalized(format.misses(answer.counts_requests)), "Replicas", "We use"], [ours, ...others].map(row)),
    note(
      `${format.number(answer.requests)} requests over the last ${format.span(answer.observed.seconds)}, with a budget of ${format.short(answer.budget_pct)}%.`,
      " The fixed count is the least within the budget, picked in hindsight, or else the maximum.",
      ` The stock HPA is ${answer.simulated[2].policy}.`,
    ),
  ];
}
