// The decision log, in pages.

import { call, now_s } from "../api.js";
import { el, show } from "../dom.js";
import * as format from "../format.js";
import { badge, pager, select } from "../parts.js";
/** @import { EventPage, LogEvent } from "../types.js" */

const PAGE_EVENTS = 50;

/** @param {LogEvent} event @param {boolean} isSought */
function entry({ unix_s, kind, text }, isSought) {
  const parts = [el("time", "muted small", format.moment(unix_s)), badge(kind, kind), el("span", {}, format.capitalized(text))];
  return el("li", isSought ? { "aria-current": "time" } : {}, ...parts);
}

/** @param {string} path @param {() => number} span_s The period that is chosen. */
export function decisionLog(path, span_s) {
  /** Empty on the newest page, which alone follows new events. @type {{until_unix_s?: number, offset?: number, at_unix_s?: number}} */
  let place = {};
  let newestRequest = 0;
  const kind = select([["", "Everything"], ["scale", "Scaling"], ["thresholds", "Thresholds"], ["condition", "Conditions"], ["order", "Orders"]], "");
  const list = el("ol", { class: "log scroll live", tabindex: "0", "aria-label": "Events, newest first" });
  const remark = el("p", "muted");
  const pages = pager(["Newer", "Older"], PAGE_EVENTS, (offset) => goTo(offset > 0 ? { until_unix_s: place.until_unix_s ?? now_s(), offset } : {}));
  const head = el("div", "row apart", el("h2", {}, "Decision log"), el("label", "inline", "Show", kind));
  const element = el("section", { class: "card", "aria-label": "Decision log" }, head, remark, list, pages.element);

  async function load() {
    const [request, { at_unix_s }] = [++newestRequest, place];
    const asked = { span_s: span_s(), limit: PAGE_EVENTS, ...place, ...(kind.value && { kind: kind.value }) };
    try {
      /** @type {EventPage} */
      const { events, offset, total } = await call(`${path}/log?${new URLSearchParams(Object.entries(asked).map(([key, value]) => [key, String(value)]))}`);
      if (request !== newestRequest) return;
      const sought = events.find((event) => event.unix_s <= (at_unix_s ?? 0));
      show(list, ...events.map((event) => entry(event, event === sought)));
      const where = at_unix_s && `${sought ? "The last entry up to" : "Nothing happened before"} ${format.moment(at_unix_s)}${sought ? " is marked" : ""}.`;
      show(remark, total === 0 ? "Nothing in this period." : where || null);
      pages.render(offset, total);
    } catch (error) {
      show(remark, el("span", "warn", `The log is not updating. ${format.problem(error)}`));
    }
  }

  /** @param {typeof place} next */
  async function goTo(next) {
    place = next;
    await load();
    list.scrollTo(0, 0);
  }

  kind.addEventListener("change", () => goTo({}));
  return {
    element,
    refresh: () => place.until_unix_s === undefined && load(),
    rewind: () => goTo({}),
    /** @param {number} at_unix_s */
    async seek(at_unix_s) {
      await goTo({ at_unix_s });
      element.scrollIntoView({ block: "nearest" });
    },
  };
}
