// The overview: every service and node, trouble first.

import { keepSetting, setting } from "./address.js";
import { call } from "./api.js";
import { el, show } from "./dom.js";
import { NODE_HEADINGS, SERVICE_HEADINGS, nodeRow, serviceRow } from "./fleet/rows.js";
import * as format from "./format.js";
import { card, pager, select, table } from "./parts.js";
import { STALE_AFTER_S, aged, isSeen, stateNames, verdict } from "./standing.js";
/** @import { AbsentService, NodeView, Page, ServiceView, SystemView } from "./types.js" */

/** More rows than this would make each update slow. */
const PAGE_ROWS = 100;

/** @param {ServiceView[]} views @param {AbsentService[]} absent @param {NodeView[]} nodes @param {Set<string>} heardClusters */
function totals(views, absent, nodes, heardClusters) {
  /** @param {string} title @param {string} figure @param {string} unit @param {string} [tone] */
  const total = (title, figure, unit, tone = "") => card(title, el("p", `figure ${tone}`, figure, el("small", {}, ` ${unit}`)));
  const states = [...views, ...absent].map(verdict);
  const tone = ["bad", "warn"].find((worst) => states.some((state) => state.tone === worst));
  const seen = views.filter(isSeen);
  const unseen = states.length - seen.length;
  /** @param {string} title @param {(view: ServiceView) => number} figure @param {string} unit */
  const sum = (title, figure, unit) => {
    if (unseen > 0 && seen.length === 0) return total(title, "Unknown", "", "warn");
    const text = format.number(seen.reduce((soFar, view) => soFar + figure(view), 0));
    return total(title, text, unseen > 0 ? `${unit}, without ${unseen} not seen` : unit);
  };
  // Nodes are heard through their autoscaler.
  const known = nodes.filter((node) => heardClusters.has(node.cluster));
  const reporting = known.filter((node) => node.age_s <= STALE_AFTER_S).length;
  return [
    total("In trouble", String(states.filter((state) => state.isTrouble).length), `of ${states.length} services`, tone),
    sum("Load", (view) => view.rps ?? 0, "requests/s"),
    sum("Replicas", (view) => view.replicas.ready, "ready"),
    heardClusters.size === 0
      ? total("Nodes", "Unknown", "", "warn")
      : total("Nodes", String(reporting), `of ${known.length} reporting`, reporting < known.length ? "warn" : ""),
  ];
}

/**
 * A table in pages.
 * @template T
 * @param {string} label
 * @param {string[]} headings
 * @param {(item: T) => HTMLTableRowElement} row
 * @param {() => void} onTurn
 */
function listing(label, headings, row, onTurn) {
  const key = `${label.toLowerCase()}-from`;
  const body = el("div", {});
  const pages = pager(["Previous", "Next"], PAGE_ROWS, (offset) => {
    keepSetting(key, offset > 0 ? String(offset) : "");
    onTurn();
    body.parentElement?.scrollIntoView();
  });
  return {
    element: card(label, body, pages.element),
    rewind: () => keepSetting(key, ""),
    /** @param {T[]} items @param {string} whenEmpty */
    render(items, whenEmpty) {
      const asked = parseInt(setting(key));
      const offset = asked > 0 && asked < items.length ? asked : 0;
      show(body, items.length > 0 ? table(label, headings, items.slice(offset, offset + PAGE_ROWS).map(row)) : el("p", "muted", whenEmpty));
      pages.render(offset, items.length);
    },
  };
}

/** @returns {Page} */
export function fleetPage() {
  /** @type {[ServiceView[], NodeView[]] | undefined} */
  let fetched;
  /** @type {SystemView | undefined} */
  let system;
  let silent_s = 0;
  const filter = el("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", value: setting("name") });
  const state = select([["", "Every state"], ["trouble", "Any trouble"], ...stateNames()], setting("state"));
  state.ariaLabel = "Filter by state";
  const tiles = el("div", "answers");
  const [serviceList, nodeList] = [listing("Services", SERVICE_HEADINGS, serviceRow, render), listing("Nodes", NODE_HEADINGS, nodeRow, render)];
  serviceList.element.classList.add("services");
  const body = el("div", { class: "page fleet", hidden: "" }, tiles, serviceList.element, nodeList.element);

  function render() {
    if (!fetched || !system) return;
    const views = fetched[0].map((view) => aged(view, silent_s));
    const nodes = fetched[1].map((node) => ({ ...node, age_s: node.age_s + silent_s }));
    const heard = system.clusters.filter((cluster) => cluster.age_s + silent_s <= STALE_AFTER_S);
    const wanted = filter.value.trim().toLowerCase();
    /** @param {string} cluster @param {string} name */
    const matches = (cluster, name) => `${cluster}/${name}`.toLowerCase().includes(wanted);
    const services = [...views, ...system.absent_services]
      .filter((service) => matches(service.cluster, service.service))
      .filter((service) => (state.value === "trouble" ? verdict(service).isTrouble : ["", service.health.state].includes(state.value)))
      .sort((a, b) => verdict(a).rank - verdict(b).rank);
    body.hidden = false;
    show(tiles, ...totals(views, system.absent_services, nodes, new Set(heard.map((cluster) => cluster.name))));
    const whyNone = heard.length > 0 ? "No service is configured." : "No autoscaler has been heard yet. If one is running, simuscale doctor says why.";
    serviceList.render(services, wanted || state.value ? "No service matches." : whyNone);
    const whyNoNode = heard.some((cluster) => cluster.nodes > 0) ? "Other shards show the nodes." : "No node agent is heard.";
    nodeList.render(nodes.filter((node) => matches(node.cluster, node.name)), wanted ? "No node matches." : whyNoNode);
  }

  for (const [name, input] of Object.entries({ name: filter, state })) {
    input.addEventListener("input", () => {
      keepSetting(name, input.value);
      for (const list of [serviceList, nodeList]) list.rewind();
      render();
    });
  }
  return {
    title: "Fleet",
    element: el("div", "page", el("div", "row apart", el("h1", {}, "Fleet"), el("div", "row filters", filter, state)), body),
    async refresh() {
      fetched = await Promise.all([call("services"), call("nodes")]);
    },
    render(...latest) {
      [silent_s, system] = latest;
      render();
    },
  };
}
