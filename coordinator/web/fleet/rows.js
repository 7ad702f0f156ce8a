// The rows of the overview's tables.

import { servicePath } from "../api.js";
import { el } from "../dom.js";
import * as format from "../format.js";
import { badge, bar, note, numberCell } from "../parts.js";
import { STALE_AFTER_S, budget, isSeen, latencyTone, overrulings, seenOfWindow, verdict } from "../standing.js";
/** @import { AbsentService, NodeView, ServiceView } from "../types.js" */

export const SERVICE_HEADINGS = ["Service", "State", "Latency", "Budget", "Load", "Replicas", "What is going on", "Age"];
export const NODE_HEADINGS = ["Node", "Labels", "CPU", "Memory", "Age"];

/** @param {number} age_s */
function ageCell(age_s) {
  return numberCell(age_s > STALE_AFTER_S ? badge(`${format.span(age_s)}, stale`, "warn") : format.span(age_s));
}

/** @param {ServiceView} view */
function figureCells(view) {
  const [{ objective }, left] = [view.spec, budget(view)];
  return [
    numberCell(
      el("span", latencyTone(view), format.latency(view.stale ? null : view.percentile_s)),
      note(`${view.account ? `${objective.percentile}%` : `p${objective.percentile}`} ≤ ${format.latency(objective.latency_s)}`),
    ),
    numberCell(left.text, bar("Budget left", left.left_pct, left.tone), view.account && note(`burn rate ${format.burnRate(view.account.burn_rate_1h)}`)),
    numberCell(isSeen(view) ? format.rate(view.rps) : "unknown"),
    numberCell(String(view.replicas.ready), note(isSeen(view) ? `${view.desired_replicas} wanted` : "last known")),
  ];
}

/** @param {ServiceView | AbsentService} service */
export function serviceRow(service) {
  const view = "spec" in service && service;
  const [state, { problems }] = [verdict(service), service.health];
  const link = el("a", { class: "service-link", href: `#/${servicePath(service.cluster, service.service)}` }, service.service);
  const story = problems.length > 0 || !view ? problems : [`${format.capitalized(view.reason.explanation)}.`];
  return el(
    "tr",
    `is-${state.tone} ${view && view.stale ? "stale" : ""}`,
    el("td", "name", link, note(service.cluster)),
    el("td", "state", badge(state.text, state.tone), view && view.account && note(seenOfWindow(view.account))),
    ...(view ? figureCells(view) : [1, 2, 3, 4].map(() => numberCell("–"))),
    el("td", "why", el("div", "row", ...(view ? overrulings(view) : []).map((flag) => badge(flag, "warn"))), story.join(" ")),
    view ? ageCell(view.age_s) : numberCell("–"),
  );
}

/** @param {NodeView} node */
export function nodeRow(node) {
  /** @param {string} label @param {number | null} used @param {number} all */
  const usage = (label, used, all) => used !== null && all > 0 && bar(label, (100 * used) / all, "muted");
  return el(
    "tr",
    node.age_s > STALE_AFTER_S ? "stale" : "",
    el("td", {}, node.name, note(node.cluster)),
    el("td", "muted", Object.entries(node.labels).map((label) => label.join("=")).join(", ") || "–"),
    numberCell(
      `${format.number(node.used_cpu_cores, 1)} of ${format.short(node.cpu_cores)} cores`,
      usage("CPU in use", node.used_cpu_cores, node.cpu_cores),
    ),
    numberCell(
      `${format.gibibytes(node.used_memory_bytes)} of ${format.gibibytes(node.memory_bytes)} GiB`,
      usage("Memory in use", node.used_memory_bytes, node.memory_bytes),
    ),
    ageCell(node.age_s),
  );
}
