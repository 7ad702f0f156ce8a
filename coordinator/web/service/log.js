// The decision log.

import { el, show } from "../dom.js";
import * as format from "../format.js";
import { badge, select } from "../parts.js";
/** @import { LogEvent } from "../types.js" */

const MAX_SHOWN = 200;

/** @param {LogEvent} event */
function entry({ unix_s, kind, text }) {
  return el("li", {}, el("time", "muted small", format.moment(unix_s)), badge(kind, kind), el("span", {}, format.capitalized(text)));
}

export function decisionLog() {
  /** @type {LogEvent[]} */
  let events = [];
  const kind = select([["", "Everything"], ["scale", "Scaling"], ["thresholds", "Thresholds"], ["condition", "Conditions"], ["order", "Orders"]], "");
  const list = el("ol", { class: "log scroll live", tabindex: "0", "aria-label": "Events, newest first" });
  const empty = el("p", "muted");

  function render(latest = events) {
    events = latest;
    const shown = events.filter((event) => kind.value === "" || event.kind === kind.value).slice(0, MAX_SHOWN);
    show(list, ...shown.map(entry));
    show(empty, shown.length === 0 && "Nothing in this period.");
  }

  kind.addEventListener("change", () => render());
  const head = el("div", "row apart", el("h2", {}, "Decision log"), el("label", "inline", "Show", kind));
  return { element: el("section", { class: "card", "aria-label": "Decision log" }, head, list, empty), render };
}
