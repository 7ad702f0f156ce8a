// A form that replays the recent traffic under another objective, budget or load.

import { el, show } from "../dom.js";
import * as format from "../format.js";
import { note } from "../parts.js";
import { comparison, runs, simulate } from "./comparison.js";
/** @import { ServiceView } from "../types.js" */

/** @param {number} min @param {number} max @param {string} [step] */
function numberInput(min, max, step = "any") {
  return el("input", { type: "number", min: String(min), max: String(max), step });
}

/** An empty field leaves its setting as it is. @param {HTMLInputElement} input @param {number} [scale] */
function valueOf(input, scale = 1) {
  return input.value === "" ? undefined : input.valueAsNumber * scale;
}

/** @param {string} path */
export function whatIf(path) {
  const [latency, allowance, load] = [numberInput(0.1, 600_000), numberInput(0, 100), numberInput(0.01, 100)];
  const allowanceLabel = el("span", {});
  let countsRequests = false;
  const most = numberInput(1, 5000, "1");
  const submit = el("button", "primary", "Simulate");
  const form = el(
    "form",
    "row",
    el("label", {}, "Latency (ms)", latency),
    el("label", {}, allowanceLabel, allowance),
    el("label", {}, "Load (×)", load),
    el("label", {}, "Most replicas", most),
    submit,
  );
  const result = el(
    "div",
    { class: "stack", role: "status" },
    note("Replays up to an hour of this service's traffic on its twin. An empty field stays as it is, and the service is not touched."),
  );
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    show(result, note("Simulating…"));
    try {
      const answer = await simulate(path, {
        latency_s: valueOf(latency, 1e-3),
        [countsRequests ? "target_pct" : "budget_pct"]: valueOf(allowance),
        load_factor: valueOf(load),
        max_replicas: valueOf(most),
      });
      const { ours, peers } = runs(answer, false);
      show(result, ...comparison("What if", answer, ours, peers));
    } catch (error) {
      show(result, el("p", "bad", format.problem(error)));
    }
    submit.ariaDisabled = null;
  });
  return {
    element: el("div", "stack", form, result),
    /** @param {ServiceView} view */
    render({ spec, account }) {
      countsRequests = Boolean(account);
      show(allowanceLabel, countsRequests ? "Target (%)" : "Budget (%)");
      latency.placeholder = format.short(1e3 * spec.objective.latency_s);
      allowance.placeholder = countsRequests ? String(spec.objective.percentile) : format.short(100 * spec.objective.budget);
      load.placeholder = "1";
      most.placeholder = String(spec.max_replicas);
    },
  };
}
