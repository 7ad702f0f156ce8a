// The operator's orders. Each control is built once, so that updates never take its focus.

import { call } from "../api.js";
import { el, show } from "../dom.js";
import * as format from "../format.js";
import { badge, note, select } from "../parts.js";
import { overrulings, pinInForce } from "../standing.js";
/** @import { ServiceView } from "../types.js" */

/** @typedef {{action: string, [field: string]: unknown}} Order */
/** @typedef {(view: ServiceView) => [label: string, order: Order | false]} Offer `false` while it makes no sense. */

/** @type {[number, string][]} */
const PIN_SPANS = [[300, "5 minutes"], [3600, "1 hour"], [28_800, "8 hours"], [86_400, "1 day"], [604_800, "7 days"]];

/** @type {Record<string, Offer>} */
const OFFERS = {
  pause: ({ orders }) => (orders.paused ? ["Resume scaling", { action: "resume" }] : ["Pause scaling", { action: "pause" }]),
  unpin: (view) => ["Unpin count", pinInForce(view) !== null && { action: "unpin" }],
  mode: ({ spec }) => {
    const mode = spec.mode === "shadow" ? "active" : "shadow";
    return [`Switch to ${mode}`, { action: "mode", mode }];
  },
  configuredMode: ({ orders }) => ["Use configured mode", orders.mode !== null && { action: "mode", mode: null }],
  rollBack: ({ thresholds }) => ["Roll back", (thresholds?.version ?? 0) > 0 && { action: "roll-back-thresholds" }],
  pinThresholds: ({ thresholds }) =>
    thresholds?.pinned
      ? ["Unpin thresholds", { action: "unpin-thresholds" }]
      : ["Pin thresholds", thresholds !== null && { action: "pin-thresholds" }],
};

/** @param {ServiceView} view */
function headline(view) {
  if (pinInForce(view)) return "Pinned";
  if (view.orders.paused) return "Paused";
  return view.writes ? "Scaling" : "Only advising";
}

/** @param {string} path @param {(view: ServiceView) => void} onAnswer */
export function controls(path, onAnswer) {
  /** @type {((view: ServiceView) => void)[]} */
  const renderers = [];
  /** @param {ServiceView} view */
  const render = (view) => renderers.forEach((renderer) => renderer(view));
  const [stopOutcome, otherOutcome] = [1, 2].map(() => el("p", { class: "small", role: "status" }));
  let isSending = false;

  /** @param {string} label @param {Order} order @param {HTMLElement} outcome */
  async function send(label, order, outcome) {
    if (isSending) return;
    isSending = true;
    show(outcome, `${label}: sending…`);
    try {
      const view = /** @type {ServiceView} */ (await call(`${path}/orders`, order));
      const result = view.acknowledged ? "acknowledged" : "queued until the autoscaler is heard";
      show(outcome, el("span", view.acknowledged ? "good" : "warn", `${label}: ${result}.`));
      onAnswer(view);
      render(view);
    } catch (error) {
      show(outcome, el("span", "bad", format.problem(error)));
    }
    isSending = false;
  }

  /** @param {Offer} offer @param {HTMLElement} [outcome] */
  function button(offer, outcome = otherOutcome) {
    const element = el("button", { type: "button" });
    renderers.push((view) => {
      const [label, order] = offer(view);
      show(element, label);
      // Unlike `disabled`, this leaves the focus where it is.
      element.ariaDisabled = order ? null : "true";
      element.onclick = order ? () => send(label, order, outcome) : null;
    });
    return element;
  }

  const replicas = el("input", { type: "number", required: "" });
  const span = select(PIN_SPANS, 3600);
  const pinForm = el(
    "form",
    "row",
    el("label", {}, "Replicas", replicas),
    el("label", {}, "Expires in", span),
    el("button", {}, "Pin count"),
    button(OFFERS.unpin),
  );
  pinForm.addEventListener("submit", (event) => {
    event.preventDefault();
    send("Pin count", { action: "pin", replicas: replicas.valueAsNumber, for_s: Number(span.value) }, otherOutcome);
  });

  const [state, standing] = [el("div", "stack live"), el("div", "row")];
  renderers.push((view) => {
    [replicas.min, replicas.max] = [String(view.spec.min_replicas), String(view.spec.max_replicas)];
    const orders = overrulings(view);
    const others = orders.filter((text) => text !== headline(view));
    show(
      state,
      el("p", `figure ${headline(view) === "Scaling" ? "" : "warn"}`, headline(view)),
      el("p", {}, others.length > 0 ? `${others.join(". ")}.` : "A pause keeps the count as it is, until you resume."),
      !view.acknowledged && note("The autoscaler has yet to acknowledge the latest change."),
    );
    show(standing, ...(orders.length > 0 ? orders.map((text) => badge(text, "warn")) : [note("No order is in force.")]));
  });

  const pause = button(OFFERS.pause, stopOutcome);
  pause.className = "primary";
  /** @param {string} title @param {string} text @param {HTMLElement} inputs */
  const control = (title, text, inputs) => el("div", "row apart control", el("div", {}, el("strong", {}, title), note(text)), inputs);
  return {
    stop: el("div", "stack", state, el("div", "row", pause, stopOutcome)),
    others: el(
      "div",
      "stack",
      el("div", "row apart", standing, otherOutcome),
      control("Count", "Holds a count until the pin expires.", pinForm),
      control(
        "Mode",
        "In shadow mode, decisions are recorded and not applied.",
        el("div", "row", button(OFFERS.mode), button(OFFERS.configuredMode)),
      ),
      control(
        "Thresholds",
        "Rolling back restores those before the last change, and pins them.",
        el("div", "row", button(OFFERS.rollBack), button(OFFERS.pinThresholds)),
      ),
    ),
    render,
  };
}
