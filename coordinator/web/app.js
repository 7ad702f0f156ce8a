// Routes to a page, polls for it, and says when the coordinator is silent.

import { call } from "./api.js";
import { el, show } from "./dom.js";
import { fleetPage } from "./fleet.js";
import * as format from "./format.js";
import { servicePage } from "./service.js";
import { STALE_AFTER_S } from "./standing.js";
import { isAskingForToken } from "./token.js";
/** @import { Page, SystemView } from "./types.js" */

const POLL_MS = 1000;

const [main, connection, trouble] = ["main", "#connection", "#trouble"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);

/** @returns {Page} */
function pageForAddress() {
  const [, cluster, service] = /^#\/services\/([^/]+)\/([^/]+)$/.exec(location.hash) ?? [];
  try {
    return cluster ? servicePage(decodeURIComponent(cluster), decodeURIComponent(service)) : fleetPage();
  } catch (error) {
    if (error instanceof URIError) return fleetPage();
    throw error;
  }
}

/** @param {SystemView | undefined} system */
function systemTroubles(system) {
  return [
    system?.bus_connected === false && "The coordinator has lost the bus. Run simuscale doctor.",
    system?.history_writable === false && "History cannot be written, so charts and the log have gaps. Check the coordinator's disk.",
  ];
}

/** Shows a page and keeps it fresh, until the returned function is called. @param {Page} page */
function open(page) {
  let heard_ms = Date.now();
  let failure = "";
  let isPolling = false;
  let isOpen = true;
  /** @type {SystemView | undefined} */
  let system;

  function render() {
    if (!isOpen) return;
    const silent_s = Math.max(0, Date.now() - heard_ms) / 1e3;
    const isSilent = failure !== "" || silent_s > STALE_AFTER_S;
    const asOf = system ? ` The figures below are from ${format.moment(heard_ms / 1e3)}.` : "";
    const cause = isAskingForToken() ? "Waiting for the token." : failure || "The coordinator does not answer.";
    const troubles = isSilent ? [cause + asOf] : systemTroubles(system);
    show(trouble, ...troubles.map((text) => text && el("p", "notice", text)));
    show(connection, isSilent ? "Not updating" : system ? "Live" : "Connecting");
    connection.className = `badge ${isSilent ? "warn" : system ? "good" : "muted"}`;
    page.render(silent_s);
  }

  // A request that hangs must not stop the figures from ageing.
  async function tick() {
    if (document.hidden) return;
    if (isPolling) return render();
    isPolling = true;
    try {
      [system] = await Promise.all([/** @type {Promise<SystemView>} */ (call("system")), page.refresh()]);
      heard_ms = Date.now();
      failure = "";
    } catch (error) {
      failure = format.problem(error);
    }
    isPolling = false;
    render();
  }

  document.title = `${page.title} · SimuScale`;
  main.replaceChildren(page.element);
  const timer = setInterval(tick, POLL_MS);
  tick();
  return () => {
    isOpen = false;
    clearInterval(timer);
    page.close?.();
  };
}

let close = open(pageForAddress());
main.tabIndex = -1;
addEventListener("hashchange", () => {
  close();
  close = open(pageForAddress());
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
