// The page of one service.

import { Refusal, call, servicePath } from "./api.js";
import { el, show } from "./dom.js";
import * as format from "./format.js";
import { card } from "./parts.js";
import { countAnswer, notices, objectiveAnswer } from "./service/answers.js";
import { controls } from "./service/controls.js";
import { savings } from "./service/savings.js";
import { timeline } from "./service/timeline.js";
import { tuningStory } from "./service/tuning.js";
import { whatIf } from "./service/what-if.js";
import { aged } from "./standing.js";
/** @import { Page, ServiceView } from "./types.js" */

/** @param {ServiceView} view */
function settings({ cluster, spec, age_s }) {
  const range = `${spec.min_replicas} to ${spec.max_replicas} replicas`;
  return `Cluster ${cluster} · policy ${spec.policy} · ${range} · as of ${format.span(age_s)} ago`;
}

const NO_SUCH_PAGE = "This link leads to no page or service. It may have been cut short.";

/** @param {string} name */
function heading(name) {
  return el("h1", {}, el("a", { href: "#/" }, "Fleet"), el("span", "muted", " / "), name);
}

/** @returns {Page} */
export function unknownPage() {
  const element = el("div", "page", heading("Not found"), el("p", "notice", NO_SUCH_PAGE));
  return { title: "Not found", element, async refresh() {}, render() {} };
}

/** @param {string} cluster @param {string} service @returns {Page} */
export function servicePage(cluster, service) {
  const path = servicePath(cluster, service);
  /** @type {ServiceView | undefined} */
  let fetched;
  let whyMissing = "";

  const [objective, count, tuning] = [1, 2, 3].map(() => el("div", "stack live"));
  const [subtitle, raised] = [el("p", "muted"), el("div", "stack")];
  const [past, saved, asked] = [timeline(path), savings(path), whatIf(path)];
  const orders = controls(path, (view) => {
    fetched = view;
    past.refreshNow();
  });
  const body = el(
    "div",
    { class: "page", hidden: "" },
    el(
      "div",
      "answers",
      card("Is the objective met?", objective),
      card("Why this count?", count),
      card("What has it saved?", saved.summary),
      card("How do I stop it?", orders.stop),
    ),
    past.charts,
    el("div", "pair", past.log, card("Overrule", orders.others)),
    el("div", "pair", card("Savings", saved.details), card("What if…", asked.element)),
    el("div", "pair", card("Why the thresholds last changed", tuning), past.twinChart),
  );
  const element = el("div", "page", el("div", "row apart", heading(service), subtitle), raised, body);

  return {
    title: service,
    element,
    async refresh() {
      try {
        fetched = /** @type {ServiceView} */ (await call(path));
      } catch (error) {
        if (!(error instanceof Refusal && [400, 404].includes(error.status))) throw error;
        [fetched, whyMissing] = [undefined, error.status === 404 ? format.problem(error) : NO_SUCH_PAGE];
        return;
      }
      past.refreshIfDue();
      saved.refreshIfDue();
    },
    render(silent_s) {
      const view = fetched && aged(fetched, silent_s);
      body.hidden = !view;
      show(subtitle, view && settings(view));
      show(raised, ...(view ? notices(view) : [whyMissing && el("p", "notice", whyMissing)]));
      if (!view) return;
      element.classList.toggle("stale", view.stale);
      show(objective, ...objectiveAnswer(view));
      show(count, ...countAnswer(view));
      show(tuning, ...tuningStory(view));
      for (const part of [past, saved, asked, orders]) part.render(view);
    },
    close: past.close,
  };
}
