// The operator's orders. Each control is built once, so that updates never take its focus.

import { call } from "../api.js";
import { el, show } from "../dom.js";
import * as format from "../format.js";
import * as parse from "../parse.js";
import { badge, note } from "../parts.js";
import { overrulings, pinInForce } from "../standing.js";
/** @import { ServiceView } from "../types.js" */

/** @typedef {{action: string, [field: string]: unknown}} Order */
/** @typedef {(view: ServiceView) => [label: string, order: Order | false]} Offer `false` while it makes no sense. */

const OUTCOME_SHOWN_MS = { good: 6000, other: 20_000 };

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
  if (view.stale) return "Unknown";
  if (pinInForce(view)) return "Pinned";
  if (view.orders.paused) return "Paused";
  return view.writes ? "Scaling" : "Only advising";
}

/** @typedef {ReturnType<typeof outcomeLine>} OutcomeLine */

function outcomeLine() {
  const element = el("p", { class: "small", role: "status" });
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;
  return {
    element,
    /** With a `tone` it is a result, which clears after a while. @param {string} text @param {string} [tone] */
    tell(text, tone) {
      show(element, el("span", tone, text));
      clearTimeout(timer);
      if (tone) timer = setTimeout(() => show(element), tone === "good" ? OUTCOME_SHOWN_MS.good : OUTCOME_SHOWN_MS.other);
    },
  };
}

/** @param {string} path @param {(view: ServiceView) => void} onAnswer */
export function controls(path, onAnswer) {
  /** @type {((view: ServiceView) => void)[]} */
  const renderers = [];
  /** @param {ServiceView} view */
  const render = (view) => renderers.forEach((renderer) => renderer(view));
  const [stopOutcome, otherOutcome] = [outcomeLine(), outcomeLine()];
  /** The orders that are on their way, as JSON. They go one at a time, in the order given. @type {Set<string>} */
  const pending = new Set();
  let queue = Promise.resolve();

  /** @param {string} label @param {Order} order @param {OutcomeLine} outcome */
  function send(label, order, outcome) {
    const key = JSON.stringify(order);
    if (pending.has(key)) return;
    pending.add(key);
    outcome.tell(`${label}: sending…`);
    queue = queue.then(async () => {
      try {
        const view = /** @type {ServiceView} */ (await call(`${path}/orders`, order));
        const result = view.acknowledged ? "acknowledged" : "queued until the autoscaler is heard";
        outcome.tell(`${label}: ${result}.`, view.acknowledged ? "good" : "warn");
        onAnswer(view);
        render(view);
      } catch (error) {
        outcome.tell(format.problem(error), "bad");
      }
      pending.delete(key);
    });
  }

  /** @param {Offer} offer @param {OutcomeLine} [outcome] */
  function button(offer, outcome = otherOutcome) {
    const element = el("button", { type: "button" });
    renderers.push((view) => {
      const [label, order] = offer(view);
      show(element, label);
      // Unlike `disabled`, this leaves the focus where it is.
      element.ariaDisabled = order ? null : "true";
      // By the second click of a double click, the button may offer the opposite.
      element.onclick = order ? (click) => click.detail < 2 && send(label, order, outcome) : null;
    });
    return element;
  }

  const replicas = el("input", { type: "number", required: "" });
  const span = el("input", { class: "short", value: "1h", required: "", title: "Such as 45m, 2h or 3d" });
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
    try {
      send("Pin count", { action: "pin", replicas: replicas.valueAsNumber, for_s: parse.duration(span.value, "Expires in") }, otherOutcome);
    } catch (error) {
      otherOutcome.tell(format.problem(error), "bad");
    }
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
    show(standing, ...(orders.length > 0 ? orders.map((text) => badge(text, "warn")) : [note("Nothing is overruled.")]));
  });

  const pause = button(OFFERS.pause, stopOutcome);
  pause.className = "primary";
  /** @param {string} title @param {string} text @param {HTMLElement} inputs */
  const control = (title, text, inputs) => el("div", "row apart control", el("div", {}, el("strong", {}, title), note(text)), inputs);
  return {
    stop: el("div", "stack", state, el("div", "row", pause, stopOutcome.element)),
    others: el(
      "div",
      "stack",
      el("div", "row apart", standing, otherOutcome.element),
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
