// A service's past over a chosen period: the charts and the log.

import { keepSetting, setting } from "../address.js";
import { call, now_s } from "../api.js";
import { chart } from "../chart.js";
import { el, show } from "../dom.js";
import * as format from "../format.js";
import { note, select } from "../parts.js";
import { burnRates } from "./burn.js";
import { decisionLog } from "./log.js";
/** @import { EventPage, Series, ServiceView } from "../types.js" */

/** @type {[number, string][]} */
const SPANS = [[300, "5 minutes"], [900, "15 minutes"], [3600, "1 hour"], [21_600, "6 hours"], [86_400, "1 day"], [604_800, "7 days"], [2_592_000, "30 days"]];
const USUAL_SPAN_S = 900;
const POINTS = 450;
/** More marks than this would hide the lines. */
const MAX_MARKS = 60;
const BURN_POINTS = 30;
const RETRY_MS = 2000;
const LONGEST_PAUSE_S = 60;
/** A service with less history than the chosen period still fills the width, from this much on. */
const LEAST_SHOWN_S = 60;

/** @param {(unix_s: number) => void} onPick */
function makeCharts(onPick) {
  /** @type {(...settings: [string, (value: number) => string, import("../chart.js").Line[]]) => ReturnType<typeof chart>} */
  const make = (...settings) => chart(...settings, onPick);
  return {
    load: make("Load", format.rate, [{ label: "Requests", colour: "--accent", isFilled: true }]),
    latency: make("Latency against the objective", format.latency, [
      { label: "Worst second", colour: "--accent" },
      { label: "Objective", colour: "--bad", isDashed: true },
    ]),
    replicas: make("Replicas", format.short, [
      { label: "Ready", colour: "--accent", isFilled: true, isStepped: true },
      { label: "Wanted", colour: "--muted", isDashed: true, isStepped: true },
    ]),
    burn: make("How fast the budget burns", (rate) => `${Number(rate.toPrecision(2))}×`, [
      { label: "Recently", colour: "--accent" },
      { label: "Over the period", colour: "--muted" },
      { label: "Just lasts", colour: "--bad", isDashed: true },
    ]),
    twin: make("The simulation against reality", format.latency, [
      { label: "Observed", colour: "--accent" },
      { label: "Predicted", colour: "--twin", isDashed: true },
    ]),
  };
}

/** The error of the very points that are drawn. @param {Series["twin"]} twin */
function twinCaption({ observed_mean_s, predicted_mean_s }) {
  const errors = observed_mean_s.map((observed_s, at) => Math.abs(predicted_mean_s[at] - observed_s) / Math.max(observed_s, 1e-6));
  if (errors.length === 0) return "not yet compared";
  return `mean latency; off by ${format.percent((100 * errors.reduce((all, one) => all + one)) / errors.length, 0)} on average`;
}

/** @param {string} path */
export function timeline(path) {
  const span = select(SPANS, SPANS.find(([span_s]) => String(span_s) === setting("period"))?.[0] ?? USUAL_SPAN_S);
  const log = decisionLog(path, () => Number(span.value));
  const charts = makeCharts(log.seek);
  const [marksKey, remark] = [el("span", {}), el("span", "warn")];
  /** @type {{series: Series, marks_s: number[], span_s: number} | undefined} */
  let past;
  let due_ms = 0;
  let newestRequest = 0;

  async function refreshNow() {
    const [request, span_s] = [++newestRequest, Number(span.value)];
    due_ms = Infinity;
    log.refresh();
    try {
      /** @type {[Series, EventPage]} */
      const [series, changes] = await Promise.all([
        call(`${path}/history?span_s=${span_s}&limit=${POINTS}`),
        call(`${path}/log?span_s=${span_s}&limit=${MAX_MARKS}&kind=thresholds`),
      ]);
      if (request !== newestRequest) return;
      const marks_s = changes.total <= MAX_MARKS ? changes.events.map((event) => event.unix_s) : [];
      past = { series, span_s, marks_s };
      show(marksKey, ...(marks_s.length > 0 ? [el("span", "mark-key", " ▼"), " marks a change of the thresholds."] : []));
      show(remark);
      due_ms = performance.now() + 1e3 * (Math.min(series.bucket_s, LONGEST_PAUSE_S) - 0.5);
    } catch (error) {
      show(remark, ` The charts are not updating. ${format.problem(error)}`);
      due_ms = performance.now() + RETRY_MS;
    }
  }

  /** @param {ServiceView} view */
  function render({ spec: { objective }, account }) {
    if (!past) return;
    const { series, marks_s, span_s } = past;
    const { unix_s, twin } = series;
    const to_s = now_s();
    const first_s = Math.min(unix_s[0] ?? to_s, twin.unix_s[0] ?? to_s);
    // The frame holds every point that was fetched, even once the oldest has aged out of the period.
    const frame = { from_s: Math.min(first_s, to_s - Math.min(span_s, LEAST_SHOWN_S)), to_s, marks_s };
    const burn = [BURN_POINTS, Infinity].map((points) => burnRates(series, { budget: objective.budget, countsRequests: Boolean(account) }, points));
    charts.load.draw(frame, [unix_s, series.rps], "requests per second");
    charts.latency.draw(frame, [unix_s, series.percentile_s, unix_s.map(() => objective.latency_s)], `p${objective.percentile}`);
    charts.replicas.draw(frame, [unix_s, series.ready_replicas, series.decided_replicas], "");
    charts.burn.draw(frame, [unix_s, ...burn, unix_s.map(() => 1)], `recently: over ${format.span(BURN_POINTS * series.bucket_s)}`);
    charts.twin.draw(frame, [twin.unix_s, twin.observed_mean_s, twin.predicted_mean_s], twinCaption(twin));
  }

  span.addEventListener("change", () => {
    keepSetting("period", span.value);
    log.rewind();
    refreshNow();
  });
  const key = note("Click a chart to find that moment in the log.", marksKey, remark);
  charts.twin.element.classList.add("live");
  return {
    charts: el(
      "div",
      "stack",
      el("div", "row apart", key, el("label", "inline", "Period", span)),
      el("div", "pair live", ...[charts.load, charts.latency, charts.replicas, charts.burn].map((one) => one.element)),
    ),
    twinChart: charts.twin.element,
    log: log.element,
    refreshNow,
    refreshIfDue() {
      if (performance.now() >= due_ms) refreshNow();
    },
    render,
    close: () => Object.values(charts).forEach((one) => one.close()),
  };
}
