// What a service's figures amount to, in words that both pages use.

import { now_s } from "./api.js";
import * as format from "./format.js";
/** @import { Account, Health, ServiceView, State } from "./types.js" */

/** As in the terminal commands. */
export const STALE_AFTER_S = 5;
const LOW_BUDGET_PCT = 20;

/** Each state's name and tone, from the most pressing to the least. @type {Record<State, [text: string, tone: string]>} */
const STATES = {
  down: ["Down", "bad"],
  failing: ["Failing now", "bad"],
  missed: ["Missed", "bad"],
  unknown: ["Unknown", "warn"],
  attention: ["Needs attention", "warn"],
  starting: ["Starting", "warn"],
  "not-scaled": ["Not scaled", "warn"],
  "met-so-far": ["Met so far", "good"],
  met: ["Met", "good"],
  "no-traffic": ["No traffic", "muted"],
};

/** The view as it stands `silent_s` after it was fetched. @param {ServiceView} view @param {number} silent_s @returns {ServiceView} */
export function aged(view, silent_s) {
  const age_s = view.age_s + silent_s;
  const stale = view.stale || age_s > STALE_AFTER_S;
  return { ...view, age_s, stale, health: stale ? { ...view.health, state: "unknown" } : view.health };
}

/** `rank` sorts trouble first, and leaves the order of all else alone. @param {{health: Health, stale?: boolean}} service */
export function verdict({ health: { state }, stale }) {
  const [text, tone] = STATES[state];
  const isTrouble = tone === "bad" || tone === "warn";
  return { text: stale ? "Stale" : text, tone, isTrouble, rank: Object.keys(STATES).indexOf(isTrouble ? state : "met") };
}

/** @returns {[State, string][]} */
export function stateNames() {
  return Object.entries(STATES).map(([state, [text]]) => [/** @type {State} */ (state), text]);
}

/** Whether its figures tell of the present. @param {ServiceView} view */
export function isSeen(view) {
  return !view.stale && view.rps !== null;
}

/** Such as "2.0 h of 30 days seen". @param {Account} account */
export function seenOfWindow({ seen_s, window_s }) {
  return `${format.span(seen_s)} of ${format.span(window_s)} seen`;
}

/** @param {ServiceView} view */
export function budget({ budget_left_pct, health }) {
  if (budget_left_pct === null) return { text: "–", left_pct: 0, tone: "muted" };
  if (budget_left_pct < 0) return { text: "overspent", left_pct: 0, tone: "bad" };
  // What is left of the budget is no good news while the service fails or is not seen.
  const tone = budget_left_pct < LOW_BUDGET_PCT ? "warn" : verdict({ health }).isTrouble ? "muted" : "good";
  return { text: `${format.percent(budget_left_pct, 0)} left`, left_pct: budget_left_pct, tone };
}

/** @param {ServiceView} view */
export function latencyTone(view) {
  if (view.stale || (view.percentile_s ?? 0) <= view.spec.objective.latency_s) return "";
  return view.health.state === "failing" ? "bad" : "warn";
}

/** @param {ServiceView} view */
export function pinInForce({ orders: { pin } }) {
  return pin && pin.until_unix_s > now_s() ? pin : null;
}

/** What an operator has overruled. @param {ServiceView} view */
export function overrulings(view) {
  const pin = pinInForce(view);
  return [
    view.orders.mode ? `Switched to ${view.orders.mode} mode` : view.spec.mode === "shadow" && "Shadow mode",
    view.orders.paused && "Paused",
    pin && `Pinned at ${pin.replicas} for ${format.span(pin.until_unix_s - now_s())}`,
    view.thresholds?.pinned && "Thresholds pinned",
    view.orders.schedule.length > 0 && "Scheduled minimum",
  ].filter((text) => typeof text === "string");
}
