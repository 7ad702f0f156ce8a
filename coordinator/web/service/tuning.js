// Why the last threshold change won.

import { now_s } from "../api.js";
import { el } from "../dom.js";
import * as format from "../format.js";
import { badge, note, numberCell, table } from "../parts.js";
/** @import { Candidate, ChangeView, ServiceView } from "../types.js" */

const RIVALS_SHOWN = 5;

/** The winner among the candidates nearest to it in cost, cheapest first. @param {ChangeView} change @param {boolean} countsRequests */
function candidateTable({ predicted: winner, candidates }, countsRequests) {
  /** @param {Candidate} candidate */
  const distance = (candidate) => Math.abs(candidate.mean_replicas - winner.mean_replicas);
  const rivals = candidates
    .filter((candidate) => JSON.stringify(candidate.tuning) !== JSON.stringify(winner.tuning))
    .sort((a, b) => distance(a) - distance(b))
    .slice(0, RIVALS_SHOWN);
  const rows = [winner, ...rivals]
    .sort((a, b) => a.mean_replicas - b.mean_replicas)
    .map((candidate) =>
      el(
        "tr",
        candidate === winner ? "chosen" : "",
        el("td", {}, format.thresholds(candidate.tuning), " ", candidate === winner && badge("Chosen", "good")),
        numberCell(format.badShare(candidate.violation_pct, countsRequests)),
        numberCell(format.number(candidate.mean_replicas, 1)),
        numberCell(format.number(candidate.starts_per_hour)),
      ),
    );
  const misses = format.capitalized(format.misses(countsRequests));
  return table("Candidates", [`Nearest of ${candidates.length}, simulated`, misses, "Replicas", "Starts/h"], rows);
}

/** @param {ChangeView} change @param {boolean} countsRequests */
function changeStory(change, countsRequests) {
  /** @param {number | null} value */
  const share = (value) => `${format.badShare(value, countsRequests)} ${format.misses(countsRequests)}`;
  const { predicted, observed, allowed_violation_pct } = change;
  return [
    el(
      "p",
      {},
      `${format.span(now_s() - change.unix_s)} ago, from ${change.from} to `,
      el("strong", {}, change.to),
      `: ${change.cause.explanation}.`,
      allowed_violation_pct !== null &&
        ` The budget left allowed ${share(allowed_violation_pct)}, with caution for a short history.`,
    ),
    change.rolled_back_unix_s !== null && el("p", "warn", `An operator rolled it back ${format.span(now_s() - change.rolled_back_unix_s)} ago.`),
    change.candidates.length > 0 && candidateTable(change, countsRequests),
    el(
      "p",
      {},
      `Predicted on past traffic: ${share(predicted.violation_pct)} with ${format.number(predicted.mean_replicas, 1)} replicas.`,
      ` Observed in the ${format.span(observed.seconds)} that followed: ${share(countsRequests ? observed.slow_pct : observed.violation_pct)} with ${format.number(observed.mean_replicas, 1)}.`,
    ),
  ];
}

/** @param {{text: string, in_use: boolean}[]} rungs */
function ladderTable(rungs) {
  const rows = rungs.map(({ text, in_use }) => el("tr", in_use ? "chosen" : "", el("td", {}, text, " ", in_use && badge("In use", "muted"))));
  return table("Ladder", ["The rung in use, and its neighbours"], rows);
}

/** @param {ServiceView} view */
export function tuningStory({ thresholds, last_change, last_round, spec, account }) {
  if (!thresholds) return [el("p", "muted", `The policy ${spec.policy} has no thresholds to tune.`)];
  return [
    ...(last_change ? changeStory(last_change, Boolean(account)) : [el("p", "muted", "The tuner has not changed them yet.")]),
    thresholds.rungs.length > 0 && ladderTable(thresholds.rungs),
    note(
      `In force: ${thresholds.text}${thresholds.pinned ? ", pinned by an operator" : ""}.`,
      last_round && ` Last round, ${format.span(last_round.age_s)} ago: ${last_round.cause.explanation}.`,
    ),
  ];
}
