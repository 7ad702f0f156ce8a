// The first things that an operator wants to know about a service.

import { now_s } from "../api.js";
import { el } from "../dom.js";
import * as format from "../format.js";
import { bar, note } from "../parts.js";
import { budget, isSlowNow, verdict } from "../standing.js";
/** @import { ServiceView } from "../types.js" */

/** @param {ServiceView} view */
export function notices(view) {
  /** @param {string} name @param {string} text */
  const notice = (name, text) => el("p", "notice", el("strong", {}, `${name}: `), text);
  return [
    view.stale && notice("Stale", `the newest decision is ${format.span(view.age_s)} old, and so is every figure here.`),
    ...view.conditions.map((condition) => notice(condition.name, `${condition.explanation}.`)),
    ...view.notes.map((text) => notice("Note", text)),
  ];
}

/** @param {ServiceView} view */
export function objectiveAnswer(view) {
  const { objective } = view.spec;
  const [met, left] = [verdict(view), budget(view)];
  return [
    el("p", `figure ${met.tone}`, met.text, view.budget_left_pct !== null && el("small", {}, ` budget ${left.text}`)),
    bar("Budget left", left.left_pct, left.tone),
    el(
      "p",
      {},
      `p${objective.percentile} ${view.stale ? "was" : "is"} `,
      el("strong", isSlowNow(view) ? "bad" : "", format.latency(view.percentile_s)),
      ` against ${format.latency(objective.latency_s)}.`,
      view.failed_rps > 0 && el("span", "bad", ` Failing: ${format.rate(view.failed_rps)}.`),
    ),
    view.last_hour.violation_pct !== null &&
      note(
        `Violated in ${format.percent(view.last_hour.violation_pct)} of the last ${format.span(view.last_hour.seconds)};`,
        ` the budget is ${format.short(100 * objective.budget)}%.`,
      ),
  ];
}

/** @param {ServiceView} view */
export function countAnswer(view) {
  const { desired_replicas, proposed_replicas, last_scale } = view;
  const states = Object.entries(view.replicas).filter(([state, count]) => count > 0 || state === "ready");
  const unit = `${view.writes ? "wanted" : "recommended"}; ${states.map(([state, count]) => `${count} ${state}`).join(", ")}`;
  return [
    el("p", "figure", String(desired_replicas), el("small", {}, ` ${unit}`)),
    el(
      "p",
      {},
      `${format.capitalized(view.reason.explanation)}.`,
      proposed_replicas !== desired_replicas && ` The policy alone would go to ${proposed_replicas}.`,
    ),
    note(last_scale ? `${format.span(now_s() - last_scale.unix_s)} ago, ${last_scale.text}.` : "It has not scaled yet."),
  ];
}
