// Routes to a page, polls for it, and says when the coordinator is silent.

import { route } from "./address.js";
import { call } from "./api.js";
import { el, show } from "./dom.js";
import { fleetPage } from "./fleet.js";
import * as format from "./format.js";
import { servicePage, unknownPage } from "./service.js";
import { STALE_AFTER_S } from "./standing.js";
import { isAskingForToken } from "./token.js";
/** @import { Page, SystemView } from "./types.js" */

const POLL_MS = 1000;
const KEEP_SCROLL_ON = ["scrollend", "click"];

const [main, connection, trouble] = ["main", "#connection", "#trouble"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);

/** @returns {Page} */
function pageForAddress() {
  const [, cluster, service] = /^services\/([^/]+)\/([^/]+)\/?$/.exec(route()) ?? [];
  try {
    if (cluster) return servicePage(decodeURIComponent(cluster), decodeURIComponent(service));
  } catch (error) {
    if (!(error instanceof URIError)) throw error;
  }
  return route() === "" ? fleetPage() : unknownPage();
}

/** Shows a page and keeps it fresh, until the returned function is called. @param {Page} page */
function open(page) {
  let heard_ms = Date.now();
  let failure = "";
  let isPolling = false;
  let isOpen = true;
  /** @type {SystemView | undefined} */
  let system;
  /** A page can be scrolled to where it was left only once it has its figures. @type {number | undefined} */
  let scrollTo_px = history.state?.scroll_px;

  function render() {
    if (!isOpen) return;
    const silent_s = Math.max(0, Date.now() - heard_ms) / 1e3;
    const isSilent = failure !== "" || silent_s > STALE_AFTER_S;
    const asOf = system ? ` The figures below are from ${format.moment(heard_ms / 1e3)}.` : "";
    const cause = isAskingForToken() ? "Waiting for the token." : failure || "The coordinator does not answer.";
    const troubles = isSilent ? [cause + asOf] : (system?.problems ?? []);
    show(trouble, ...troubles.map((text) => el("p", "notice bad", text)));
    const [state, tone] = troubles.length > 0 ? [isSilent ? "Not updating" : "Incomplete", "bad"] : system ? ["Live", "good"] : ["Connecting", "muted"];
    show(connection, state);
    connection.className = `badge ${tone}`;
    page.render(silent_s, system);
    if (system && scrollTo_px !== undefined) {
      scrollTo(0, scrollTo_px);
      scrollTo_px = undefined;
    }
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
  const keepScroll = () => scrollTo_px === undefined && history.replaceState({ scroll_px: scrollY }, "");
  // A click may follow a link before the scrolling has been reported.
  for (const event of KEEP_SCROLL_ON) addEventListener(event, keepScroll);
  tick();
  return () => {
    isOpen = false;
    clearInterval(timer);
    for (const event of KEEP_SCROLL_ON) removeEventListener(event, keepScroll);
    page.close?.();
  };
}

history.scrollRestoration = "manual";
let close = open(pageForAddress());
main.tabIndex = -1;
addEventListener("hashchange", () => {
  close();
  close = open(pageForAddress());
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
