// A form that replays the recent traffic under another objective, budget or load.

import { el, show } from "../dom.js";
import * as format from "../format.js";
import * as parse from "../parse.js";
import { note } from "../parts.js";
import { comparison, simulate } from "./comparison.js";
/** @import { ServiceView } from "../types.js" */

function field() {
  return el("input", { class: "short", autocomplete: "off" });
}

/** An empty field leaves its setting as it is. @param {HTMLInputElement} input @param {(text: string) => number} read */
function valueOf(input, read) {
  return input.value.trim() === "" ? undefined : read(input.value);
}

/** @param {string} path */
export function whatIf(path) {
  const [latency, allowance, load] = [field(), field(), field()];
  const allowanceLabel = el("span", {});
  let countsRequests = false;
  const most = el("input", { type: "number", min: "1", max: "5000" });
  const submit = el("button", "primary", "Simulate");
  const form = el(
    "form",
    "row",
    el("label", {}, "Latency", latency),
    el("label", {}, allowanceLabel, allowance),
    el("label", {}, "Load (×)", load),
    el("label", {}, "Most replicas", most),
    submit,
  );
  const result = el(
    "div",
    { class: "stack", role: "status" },
    note("Replays up to an hour of this service's traffic in simulation. An empty field stays as it is, and the service is not touched."),
  );
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    show(result, note("Simulating…"));
    try {
      const answer = await simulate(path, {
        latency_s: valueOf(latency, (text) => parse.duration(text, "Latency", "ms")),
        [countsRequests ? "target_pct" : "budget_pct"]: valueOf(allowance, (text) => parse.number(text, countsRequests ? "Target" : "Budget")),
        load_factor: valueOf(load, (text) => parse.number(text, "Load")),
        max_replicas: most.value === "" ? undefined : most.valueAsNumber,
      });
      show(result, el("p", {}, el("strong", {}, answer.question ? `With ${answer.question}:` : "With nothing changed:")), ...comparison("What if", answer));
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
      latency.placeholder = format.latency(spec.objective.latency_s);
      allowance.placeholder = countsRequests ? String(spec.objective.percentile) : format.short(100 * spec.objective.budget);
      load.placeholder = "1";
      most.placeholder = String(spec.max_replicas);
    },
  };
}
