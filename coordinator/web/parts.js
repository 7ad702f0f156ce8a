// Small pieces of markup that several pages share.

import { el, show } from "./dom.js";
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
  // A narrow screen may stack a row's cells, each under its heading.
  for (const row of rows) headings.forEach((heading, index) => row.cells[index]?.setAttribute("data-heading", heading));
  const body = el("tbody", {}, ...rows);
  return el("div", "scroll", el("table", { "aria-label": label }, el("thead", {}, el("tr", {}, ...head)), body));
}

/** @param {[value: string | number, label: string][]} options @param {string | number} chosen */
export function select(options, chosen) {
  const element = el("select", {}, ...options.map(([value, label]) => el("option", { value: String(value) }, label)));
  element.value = String(chosen);
  element.selectedIndex = Math.max(0, element.selectedIndex);
  return element;
}

/**
 * Two buttons that turn the pages of a list. They are hidden while it has only one.
 * @param {[back: string, onward: string]} labels
 * @param {number} size
 * @param {(offset: number) => void} turnTo
 */
export function pager(labels, size, turnTo) {
  const [buttons, place] = [labels.map((label) => el("button", { type: "button" }, label)), note()];
  const element = el("div", { class: "row apart", hidden: "" }, place, el("div", "row", ...buttons));
  return {
    element,
    /** @param {number} offset @param {number} total */
    render(offset, total) {
      element.hidden = offset === 0 && total <= size;
      show(place, `${offset + 1} to ${Math.min(total, offset + size)} of ${total}`);
      const targets = [offset > 0 ? Math.max(0, offset - size) : null, offset + size < total ? offset + size : null];
      targets.forEach((target, index) => {
        buttons[index].ariaDisabled = target === null ? "true" : null;
        buttons[index].onclick = target === null ? null : () => turnTo(target);
      });
    },
  };
}
