// A service's past over a chosen period: four charts and the log.

import { call, now_s } from "../api.js";
import { chart } from "../chart.js";
import { el, show } from "../dom.js";
import * as format from "../format.js";
import { note, select } from "../parts.js";
import { decisionLog } from "./log.js";
/** @import { LogEvent, Series, ServiceView } from "../types.js" */

/** @type {[number, string][]} */
const SPANS = [[300, "5 minutes"], [900, "15 minutes"], [3600, "1 hour"], [21_600, "6 hours"], [86_400, "1 day"], [604_800, "7 days"]];
const POINTS = 450;
const MAX_EVENTS = 2000;
const RETRY_MS = 2000;
const LONGEST_PAUSE_S = 60;
/** A service with less history than the chosen period still fills the width, from this much on. */
const LEAST_SHOWN_S = 60;

function makeCharts() {
  return {
    load: chart("Load", format.rate, [{ label: "Requests", colour: "--accent", isFilled: true }]),
    latency: chart("Latency against the objective", format.latency, [
      { label: "Worst second", colour: "--accent" },
      { label: "Objective", colour: "--bad", isDashed: true },
    ]),
    replicas: chart("Replicas", format.short, [
      { label: "Ready", colour: "--accent", isFilled: true, isStepped: true },
      { label: "Decided", colour: "--muted", isDashed: true, isStepped: true },
    ]),
    twin: chart("The twin against reality", format.latency, [
      { label: "Observed", colour: "--accent" },
      { label: "Predicted", colour: "--twin", isDashed: true },
    ]),
  };
}

/** @param {string} path */
export function timeline(path) {
  const [charts, log, span] = [makeCharts(), decisionLog(), select(SPANS, 900)];
  const remark = el("span", "warn");
  /** @type {{series: Series, marks_s: number[], span_s: number} | undefined} */
  let past;
  let due_ms = 0;
  let newestRequest = 0;

  async function refreshNow() {
    const [request, span_s] = [++newestRequest, Number(span.value)];
    due_ms = Infinity;
    try {
      /** @type {[Series, LogEvent[]]} */
      const [series, events] = await Promise.all([
        call(`${path}/history?span_s=${span_s}&limit=${POINTS}`),
        call(`${path}/events?span_s=${span_s}&limit=${MAX_EVENTS}`),
      ]);
      if (request !== newestRequest) return;
      past = { series, span_s, marks_s: events.filter((event) => event.kind === "thresholds").map((event) => event.unix_s) };
      log.render(events);
      show(remark, events.length === MAX_EVENTS && ` Marks and log reach back to ${format.moment(events[MAX_EVENTS - 1].unix_s)}.`);
      due_ms = performance.now() + 1e3 * (Math.min(series.bucket_s, LONGEST_PAUSE_S) - 0.5);
    } catch (error) {
      show(remark, ` Charts and log are not updating. ${format.problem(error)}`);
      due_ms = performance.now() + RETRY_MS;
    }
  }

  /** @param {ServiceView} view */
  function render({ spec: { objective }, last_round }) {
    if (!past) return;
    const { series, marks_s, span_s } = past;
    const { unix_s, twin } = series;
    const to_s = now_s();
    const frame = { from_s: Math.max(to_s - span_s, Math.min(unix_s[0] ?? to_s, to_s - LEAST_SHOWN_S)), to_s, marks_s };
    const error = last_round?.twin ? `, recent error ${format.percent(100 * last_round.twin.error, 0)}` : "";
    charts.load.draw(frame, [unix_s, series.rps], "requests per second");
    charts.latency.draw(frame, [unix_s, series.percentile_s, unix_s.map(() => objective.latency_s)], `p${objective.percentile}`);
    charts.replicas.draw(frame, [unix_s, series.ready_replicas, series.decided_replicas], "");
    charts.twin.draw(
      frame,
      [twin.unix_s, twin.observed_mean_s, twin.predicted_mean_s],
      twin.unix_s.length > 0 ? `mean latency${error}` : "not yet compared",
    );
  }

  span.addEventListener("change", refreshNow);
  const key = note(el("span", "mark-key", "▼"), " marks a threshold change.", remark);
  return {
    charts: el(
      "div",
      "stack",
      el("div", "row apart", key, el("label", "inline", "Period", span)),
      el("div", "pair live", ...Object.values(charts).map((one) => one.element)),
    ),
    log: log.element,
    refreshNow,
    refreshIfDue() {
      if (performance.now() >= due_ms) refreshNow();
    },
    render,
    close: () => Object.values(charts).forEach((one) => one.close()),
  };
}
