// What a service's figures amount to, in words that both pages use.

import { now_s } from "./api.js";
import * as format from "./format.js";
/** @import { Account, ServiceView } from "./types.js" */

/** As in the terminal commands. */
export const STALE_AFTER_S = 5;
const LOW_BUDGET_PCT = 20;
/** Restarts leave small holes in any window. */
const NEARLY_ALL = 0.95;

/** The view as it stands `silent_s` after it was fetched. @param {ServiceView} view @param {number} silent_s */
export function aged(view, silent_s) {
  const age_s = view.age_s + silent_s;
  return { ...view, age_s, stale: view.stale || age_s > STALE_AFTER_S };
}

/** Whether the objective is met over its window or, without one, the last hour. @param {ServiceView} view */
export function verdict(view) {
  if (view.stale) return { text: "Stale", tone: "warn" };
  if (view.rps === null) return { text: "Unknown", tone: "warn" };
  if (view.budget_left_pct === null) return { text: "No traffic", tone: "muted" };
  if (view.budget_left_pct < 0) return { text: "Missed", tone: "bad" };
  const isPartlySeen = view.account && view.account.seen_s < NEARLY_ALL * view.account.window_s;
  return { text: isPartlySeen ? "Met so far" : "Met", tone: "good" };
}

/** Such as "2.0 h of 30 days seen". @param {Account} account */
export function seenOfWindow({ seen_s, window_s }) {
  return `${format.span(seen_s)} of ${format.span(window_s)} seen`;
}

/** @param {ServiceView} view */
export function budget({ budget_left_pct }) {
  if (budget_left_pct === null) return { text: "–", left_pct: 0, tone: "muted" };
  if (budget_left_pct < 0) return { text: "overspent", left_pct: 0, tone: "bad" };
  const tone = budget_left_pct < LOW_BUDGET_PCT ? "warn" : "good";
  return { text: `${format.percent(budget_left_pct, 0)} left`, left_pct: budget_left_pct, tone };
}

/** @param {ServiceView} view */
export function isSlowNow(view) {
  return !view.stale && (view.percentile_s ?? 0) > view.spec.objective.latency_s;
}

/** @param {ServiceView} view */
export function pinInForce({ orders: { pin } }) {
  return pin && pin.until_unix_s > now_s() ? pin : null;
}

/** What an operator has overruled. @param {ServiceView} view */
export function overrulings(view) {
  const pin = pinInForce(view);
  return [
    view.spec.mode === "shadow" && "Shadow mode",
    view.orders.paused && "Paused",
    pin && `Pinned at ${pin.replicas} for ${format.span(pin.until_unix_s - now_s())}`,
    view.thresholds?.pinned && "Thresholds pinned",
    view.orders.schedule.length > 0 && "Scheduled minimum",
  ].filter((text) => typeof text === "string");
}
