// What happened, against what a fixed count and a stock HPA would have done with the same traffic.

import { el, show } from "../dom.js";
import * as format from "../format.js";
import { note } from "../parts.js";
import { comparison, difference, isOverBudget, runs, simulate } from "./comparison.js";
/** @import { Answer, ServiceView } from "../types.js" */

const RETRY_MS = 3000;
const LEAST_PAUSE_MS = 10_000;
/** An open page keeps the coordinator's simulator busy for at most one part in this many. */
const PAUSE_PER_WORK = 20;

/** @param {Answer} answer @param {boolean} writes */
function summarize(answer, writes) {
  const { ours, peers } = runs(answer, writes);
  const lines = peers.map((peer) => {
    const text = difference(ours, peer);
    const isFairWin = text.endsWith("fewer") && !isOverBudget(ours, answer);
    return el(
      "p",
      {},
      el("strong", isFairWin ? "good" : "", format.capitalized(text)),
      ` ${text === "as many" ? "as" : "than"} a ${peer.name.charAt(0).toLowerCase()}${peer.name.slice(1)}`,
      isOverBudget(peer, answer) && ", which is over budget",
    );
  });
  return [
    el("p", "figure", format.number(ours.mean_replicas, 1), el("small", {}, " replicas on average")),
    el("div", {}, ...lines),
    note(
      isOverBudget(ours, answer) && el("span", "bad", "SimuScale is over budget. "),
      `Last ${format.span(answer.observed.seconds)}. ${writes ? "Both peers are" : "All three are"} simulated.`,
    ),
  ];
}

/** @param {Answer} answer @param {boolean} writes */
function detail(answer, writes) {
  const { ours, peers } = runs(answer, writes);
  // While we write nothing, what was observed is someone else's doing.
  const actual = writes ? [] : [{ ...answer.observed, name: "What ran", isSimulated: false }];
  return comparison("Savings", answer, ours, [...actual, ...peers]);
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
    /** @param {ServiceView} view */
    render({ writes }) {
      if (!answer) {
        for (const part of [summary, details]) show(part, el("p", "muted", failure || "Simulating…"));
        return;
      }
      const asOf = `As of ${format.moment(answered_s)}. ${failure}`;
      show(summary, ...summarize(answer, writes), failure && el("p", "warn small", asOf));
      show(details, ...detail(answer, writes), note(asOf));
    },
  };
}
