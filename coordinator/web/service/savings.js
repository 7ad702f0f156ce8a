// What happened, against what a fixed count and a stock HPA would have done with the same traffic.

import { el, show } from "../dom.js";
import * as format from "../format.js";
import { note } from "../parts.js";
import { comparison, simulate, worth } from "./comparison.js";
/** @import { Answer } from "../types.js" */

const RETRY_MS = 3000;
const LEAST_PAUSE_MS = 10_000;
/** An open page keeps the coordinator's simulator busy for at most one part in this many. */
const PAUSE_PER_WORK = 20;

/** @param {Answer} answer */
function summarize({ saving, verdict, observed, is_ours_observed }) {
  const isSure = saving && Math.round(saving.low_pct) > 0;
  return [
    isSure ? el("p", "figure good", format.percent(saving.pct, 0), el("small", {}, " fewer replicas")) : el("p", "figure muted", "No claim"),
    el("p", {}, verdict[0]),
    saving && note(`${worth(saving)} Last ${format.span(observed.seconds)}; ${is_ours_observed ? "the other policy is" : "both are"} simulated.`),
  ];
}

/** @param {string} path */
export function savings(path) {
  const [summary, details] = [el("div", "stack live"), el("div", "stack live")];
  /** @type {Answer | undefined} */
  let answer;
  let answered_s = 0;
  let failure = "";
  let due_ms = 0;
  return {
    summary,
    details,
    async refreshIfDue() {
      const began_ms = performance.now();
      if (began_ms < due_ms) return;
      due_ms = Infinity;
      try {
        answer = await simulate(path, {});
        [answered_s, failure] = [Date.now() / 1e3, ""];
        due_ms = began_ms + Math.max(LEAST_PAUSE_MS, PAUSE_PER_WORK * (performance.now() - began_ms));
      } catch (error) {
        failure = format.problem(error);
        due_ms = performance.now() + RETRY_MS;
      }
    },
    render() {
      if (!answer) {
        for (const part of [summary, details]) show(part, el("p", "muted", failure || "Simulating…"));
        return;
      }
      const asOf = `As of ${format.moment(answered_s)}. ${failure}`;
      show(summary, ...summarize(answer), failure && el("p", "warn small", asOf));
      show(details, ...comparison("Savings", answer), note(asOf));
    },
  };
}
