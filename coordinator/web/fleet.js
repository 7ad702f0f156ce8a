// The overview: every service and node.

import { call, servicePath } from "./api.js";
import { el, show } from "./dom.js";
import * as format from "./format.js";
import { badge, bar, card, note, numberCell, table } from "./parts.js";
import { STALE_AFTER_S, aged, budget, isSlowNow, overrulings, seenOfWindow, verdict } from "./standing.js";
/** @import { NodeView, Page, ServiceView } from "./types.js" */

/** More rows than this would make each update slow; the filter finds the rest. */
const MAX_ROWS = 200;

/** @param {number} age_s */
function ageCell(age_s) {
  return numberCell(age_s > STALE_AFTER_S ? badge(`${format.span(age_s)}, stale`, "warn") : format.span(age_s));
}

/** @param {ServiceView} view */
function serviceRow(view) {
  const { objective } = view.spec;
  const [met, left] = [verdict(view), budget(view)];
  const link = el("a", { class: "service-link", href: `#/${servicePath(view.cluster, view.service)}` }, view.service);
  const flags = [...overrulings(view), ...view.conditions.map((condition) => condition.name)];
  return el(
    "tr",
    view.stale ? "stale" : "",
    el("td", {}, link, note(view.cluster)),
    el("td", {}, badge(met.text, met.tone), view.account && note(seenOfWindow(view.account))),
    numberCell(
      el("span", isSlowNow(view) ? "bad" : "", format.latency(view.percentile_s)),
      note(`${view.account ? `${objective.percentile}%` : `p${objective.percentile}`} ≤ ${format.latency(objective.latency_s)}`),
    ),
    numberCell(left.text, bar("Budget left", left.left_pct, left.tone), view.account && note(`burn rate ${format.burnRate(view.account.burn_rate_1h)}`)),
    numberCell(format.rate(view.rps)),
    numberCell(String(view.replicas.ready), note(`${view.desired_replicas} wanted`)),
    el("td", "why", el("div", "row", ...flags.map((flag) => badge(flag, "warn"))), format.capitalized(view.reason.explanation)),
    ageCell(view.age_s),
  );
}

/** @param {NodeView} node */
function nodeRow(node) {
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

/** @param {ServiceView[]} services @param {NodeView[]} nodes */
function totals(services, nodes) {
  /** @param {string} title @param {string} figure @param {string} unit @param {string} [tone] */
  const total = (title, figure, unit, tone = "") => card(title, el("p", `figure ${tone}`, figure, el("small", {}, ` ${unit}`)));
  /** @param {string} text */
  const counted = (text) => services.filter((view) => verdict(view).text === text).length;
  const fresh = services.filter((view) => !view.stale);
  /** @param {(view: ServiceView) => number} figure */
  const sum = (figure) => (fresh.length > 0 ? fresh.reduce((soFar, view) => soFar + figure(view), 0) : null);
  const tone = counted("Missed") > 0 ? "bad" : counted("Stale") + counted("Unknown") > 0 ? "warn" : "";
  return [
    total("Objectives met", String(counted("Met") + counted("Met so far")), `of ${services.length}`, tone),
    total("Load", format.number(sum((view) => view.rps ?? 0)), "requests/s"),
    total("Replicas", format.number(sum((view) => view.replicas.ready)), "ready"),
    total("Nodes", String(nodes.filter((node) => node.age_s <= STALE_AFTER_S).length), `of ${nodes.length} reporting`),
  ];
}

/**
 * @template T
 * @param {string} label
 * @param {string[]} headings
 * @param {T[]} items
 * @param {(item: T) => HTMLTableRowElement} row
 * @param {string} whenEmpty
 */
function listing(label, headings, items, row, whenEmpty) {
  return card(
    label,
    items.length > 0 ? table(label, headings, items.slice(0, MAX_ROWS).map(row)) : el("p", "muted", whenEmpty),
    items.length > MAX_ROWS && note(`The first ${MAX_ROWS} of ${items.length}. Filter to find the others.`),
  );
}

/** @returns {Page} */
export function fleetPage() {
  /** @type {[ServiceView[], NodeView[]] | undefined} */
  let fetched;
  let silence_s = 0;
  const filter = el("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name" });
  const body = el("div", "page fleet");

  function render(silent_s = silence_s) {
    silence_s = silent_s;
    if (!fetched) return;
    const services = fetched[0].map((view) => aged(view, silent_s));
    const nodes = fetched[1].map((node) => ({ ...node, age_s: node.age_s + silent_s }));
    const wanted = filter.value.trim().toLowerCase();
    /** @param {string} cluster @param {string} name */
    const matches = (cluster, name) => `${cluster}/${name}`.toLowerCase().includes(wanted);
    show(
      body,
      el("div", "answers", ...totals(services, nodes)),
      listing(
        "Services",
        ["Service", "Objective", "Latency", "Budget", "Load", "Replicas", "Why this count", "Age"],
        services.filter((view) => matches(view.cluster, view.service)),
        serviceRow,
        wanted ? "No service matches." : "No autoscaler has been heard yet. If one is running, simuscale doctor says why.",
      ),
      listing(
        "Nodes",
        ["Node", "Labels", "CPU", "Memory", "Age"],
        nodes.filter((node) => matches(node.cluster, node.name)),
        nodeRow,
        wanted ? "No node matches." : "No node agent reports.",
      ),
    );
  }

  filter.addEventListener("input", () => render());
  return {
    title: "Fleet",
    element: el("div", "page", el("div", "row apart", el("h1", {}, "Fleet"), filter), body),
    async refresh() {
      fetched = await Promise.all([call("services"), call("nodes")]);
    },
    render,
  };
}
