// Small pieces of markup that several pages share.

import { el } from "./dom.js";
/** @import { Child } from "./dom.js" */

/** @param {string} title @param {Child[]} children */
export function card(title, ...children) {
  return el("section", { class: "card", "aria-label": title }, el("h2", {}, title), ...children);
}

/** @param {string} text @param {string} tone */
export function badge(text, tone) {
  return el("span", `badge ${tone}`, text);
}

/** @param {Child[]} children */
export function note(...children) {
  return el("p", "muted small", ...children);
}

/** @param {string} label @param {number} percent @param {string} tone */
export function bar(label, percent, tone) {
  return el("progress", { class: `bar ${tone}`, max: "100", value: String(Math.max(0, percent)), "aria-label": label });
}

/** A cell that is aligned as a number. @param {Child[]} children */
export function numberCell(...children) {
  return el("td", "number", ...children);
}

/**
 * A table that scrolls sideways when it must. Each heading is aligned like the column below it.
 * @param {string} label
 * @param {string[]} headings
 * @param {HTMLTableRowElement[]} rows
 */
export function table(label, headings, rows) {
  const head = headings.map((heading, index) =>
    el("th", { scope: "col", class: rows[0]?.cells[index]?.classList.contains("number") ? "number" : "" }, heading),
  );
  const body = el("tbody", {}, ...rows);
  return el("div", "scroll", el("table", { "aria-label": label }, el("thead", {}, el("tr", {}, ...head)), body));
}

/** @param {[value: string | number, label: string][]} options @param {string | number} chosen */
export function select(options, chosen) {
  const element = el("select", {}, ...options.map(([value, label]) => el("option", { value: String(value) }, label)));
  element.value = String(chosen);
  return element;
}
