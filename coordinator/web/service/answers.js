// The first things that an operator wants to know about a service.

import { now_s } from "../api.js";
import { el } from "../dom.js";
import * as format from "../format.js";
import { bar, note } from "../parts.js";
import { budget, latencyTone, seenOfWindow, verdict } from "../standing.js";
/** @import { Account, ServiceView } from "../types.js" */

/** @param {ServiceView} view */
export function notices(view) {
  const tone = verdict(view).tone === "bad" ? "bad" : "";
  const age = view.stale && `The newest decision is ${format.span(view.age_s)} old, and so is every figure here.`;
  const lines = [...view.health.problems, age].map((text) => text && el("p", {}, text));
  return [lines.some(Boolean) && el("div", `notice ${tone}`, ...lines)];
}

/** @param {Account} account @param {number} target_pct */
function accountLines(account, target_pct) {
  const { good_pct, requests, burn_rate_1h, burn_rate_5m } = account;
  return [
    good_pct !== null &&
      el("p", {}, el("strong", {}, format.goodShare(good_pct)), ` of ${format.number(requests)} requests were good; the target is ${target_pct}%.`),
    note(`${seenOfWindow(account)}. Burn rate: ${format.burnRate(burn_rate_1h)} over an hour, ${format.burnRate(burn_rate_5m)} over 5 min.`),
  ];
}

/** @param {ServiceView} view */
export function objectiveAnswer(view) {
  const { objective } = view.spec;
  const [met, left] = [verdict(view), budget(view)];
  return [
    el("p", `figure ${met.tone}`, met.text, view.budget_left_pct !== null && el("small", {}, ` budget ${left.text}`)),
    bar("Budget left", left.left_pct, left.tone),
    view.rps === null && el("p", {}, "No request is being timed, so the load and the latency are unknown."),
    view.rps !== null && el(
      "p",
      {},
      `p${objective.percentile} ${view.stale ? "was" : "is"} `,
      el("strong", latencyTone(view), format.latency(view.percentile_s)),
      ` against ${format.latency(objective.latency_s)}.`,
      view.failed_rps > 0 && el("span", "bad", ` Failing: ${format.rate(view.failed_rps)}.`),
    ),
    ...(view.account ? accountLines(view.account, objective.percentile) : []),
    !view.account &&
      view.last_hour.violation_pct !== null &&
      note(
        `Too slow in ${format.percent(view.last_hour.violation_pct)} of the last ${format.span(view.last_hour.seconds)};`,
        ` the budget is ${format.short(100 * objective.budget)}%.`,
      ),
  ];
}

/** @param {ServiceView} view */
export function countAnswer(view) {
  const { desired_replicas, proposed_replicas, last_scale, capacity, clumps } = view;
  const states = Object.entries(view.replicas).filter(([state, count]) => count > 0 || state === "ready");
  const unit = `${view.writes ? "wanted" : "recommended"}; ${states.map(([state, count]) => `${count} ${state}`).join(", ")}`;
  return [
    el("p", "figure", String(desired_replicas), el("small", {}, ` ${unit}`)),
    el(
      "p",
      {},
      `${format.capitalized(view.reason.explanation)}.`,
      view.needed_replicas
        ? ` The load needs about ${view.needed_replicas}.`
        : proposed_replicas !== desired_replicas && ` The policy alone would go to ${proposed_replicas}.`,
    ),
    note(last_scale ? `${format.span(now_s() - last_scale.unix_s)} ago, ${last_scale.text}.` : "It has not scaled lately."),
    capacity.pace
      ? note(`Answers are streams, which are judged on their first byte. A replica carries ${capacity.slots} of them at once.`)
      : capacity.shares_cores &&
        note(`A replica's requests share ${capacity.slots === 1 ? "one core" : `${capacity.slots} cores`}, so they slow each other down.`),
    clumps && note(`${format.percent(clumps.share_pct, 0)} of the requests come in clumps of about ${format.number(clumps.mean_requests)}.`),
  ];
}
