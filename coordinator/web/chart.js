// A time chart in the theme's colours, with marks, whose cursor also follows the arrow keys.

import { el, show } from "./dom.js";
import * as format from "./format.js";
import uPlot from "./vendor/uPlot.esm.js";

/** @typedef {{label: string, colour: string, isFilled?: boolean, isDashed?: boolean, isStepped?: boolean}} Line */
/** @typedef {{from_s: number, to_s: number, marks_s: number[]}} Frame */

const HEIGHT_PX = 170;
const TICK_STEPS_S = [5, 10, 15, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400, 172_800, 345_600];
const FONT = "11px system-ui, sans-serif";

/** Read at each draw, so that a chart follows a change of theme. @param {string} name @param {string} [alpha] */
function themed(name, alpha = "") {
  return () => getComputedStyle(document.documentElement).getPropertyValue(name) + alpha;
}

/** @param {uPlot} plot @param {number[]} marks_s */
function drawMarks(plot, marks_s) {
  const { ctx, bbox } = plot;
  const size = 3.5 * devicePixelRatio;
  ctx.save();
  for (const x of marks_s.map((unix_s) => Math.round(plot.valToPos(unix_s, "x", true)))) {
    if (x < bbox.left || x > bbox.left + bbox.width) continue;
    ctx.fillStyle = themed("--twin", "24")();
    ctx.fillRect(x, bbox.top, devicePixelRatio, bbox.height);
    ctx.fillStyle = themed("--twin")();
    ctx.fill(new Path2D(`M${x + devicePixelRatio / 2} ${bbox.top} l${size} ${-1.5 * size} h${-2 * size} z`));
  }
  ctx.restore();
}

/** @param {number} unix_s @param {number} step_s The time between two ticks. */
function tickLabel(unix_s, step_s) {
  const time = format.clock(unix_s);
  return time === "00:00:00" ? format.day(unix_s) : time.slice(0, step_s < 60 ? 8 : 5);
}

/** Without a cursor, the legend shows the newest value. @param {(value: number) => string} asText @returns {uPlot.Series.Value} */
function legendValue(asText) {
  return (plot, pointed, series, index) => {
    const value = index === null ? plot.data[series]?.at(-1) : pointed;
    return typeof value === "number" ? asText(value) : "–";
  };
}

/** @param {Line} line @param {(value: number) => string} asText @returns {uPlot.Series} */
function seriesFor(line, asText) {
  return {
    label: line.label,
    value: legendValue(asText),
    stroke: themed(line.colour),
    fill: line.isFilled ? themed(line.colour, "1c") : undefined,
    dash: line.isDashed ? [5 * devicePixelRatio, 4 * devicePixelRatio] : undefined,
    paths: line.isStepped ? uPlot.paths.stepped?.({ align: 1 }) : undefined,
    width: 1.5,
    points: { show: (plot) => plot.data[0].length === 1 },
  };
}

/** @param {uPlot} plot @param {KeyboardEvent} event */
function moveCursor(plot, event) {
  const last = plot.data[0].length - 1;
  const at = plot.cursor.idx ?? last;
  const wanted = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
  if (wanted === undefined || last < 0) return;
  event.preventDefault();
  plot.setCursor({ left: Math.max(0, plot.valToPos(plot.data[0][Math.max(0, Math.min(last, wanted))], "x")), top: 0 });
}

/** @param {string} title @param {(value: number) => string} asText @param {Line[]} lines @param {(unix_s: number) => void} onPick */
export function chart(title, asText, lines, onPick) {
  /** @type {Frame} */
  let frame = { from_s: 0, to_s: 1, marks_s: [] };
  const holder = el("div", { tabindex: "0", role: "group", "aria-label": `${title} chart; arrow keys read its values, and Enter finds that moment in the log` });
  const axis = { font: FONT, stroke: themed("--muted"), ticks: { show: false }, grid: { stroke: themed("--line"), width: 1 } };
  const plot = new uPlot(
    {
      width: 300,
      height: HEIGHT_PX,
      padding: [10, 22, 0, 0],
      cursor: { y: false, drag: { x: false, click: () => {} }, sync: { key: "service" } },
      legend: { markers: { dash: (_, series) => (lines[series - 1]?.isDashed ? "dashed" : "solid") } },
      scales: { x: { range: () => [frame.from_s, frame.to_s] }, y: { range: (_, _min, max) => [0, 1.1 * max || 1] } },
      axes: [
        {
          ...axis,
          grid: { show: false },
          size: 26,
          space: 70,
          incrs: TICK_STEPS_S,
          values: (_, ticks, _axis, _space, step_s) => ticks.map((tick) => tickLabel(tick, step_s)),
        },
        { ...axis, size: 54, values: (_, ticks) => ticks.map((tick) => (tick === 0 ? "0" : asText(tick))) },
      ],
      series: [{ label: "At", value: legendValue(format.moment) }, ...lines.map((line) => seriesFor(line, asText))],
      hooks: { draw: [(drawn) => drawMarks(drawn, frame.marks_s)] },
    },
    [[], ...lines.map(() => [])],
    holder,
  );
  const resizing = new ResizeObserver(() => holder.clientWidth > 0 && plot.setSize({ width: holder.clientWidth, height: HEIGHT_PX }));
  resizing.observe(holder);
  /** @param {number} left_px */
  const pick = (left_px) => left_px >= 0 && plot.data[0].length > 0 && onPick(plot.posToVal(left_px, "x"));
  plot.over.addEventListener("click", (click) => pick(click.clientX - plot.over.getBoundingClientRect().left));
  holder.addEventListener("keydown", (event) => (event.key === "Enter" ? pick(plot.cursor.left ?? -1) : moveCursor(plot, event)));
  holder.addEventListener("blur", () => plot.setCursor({ left: -10, top: -10 }));
  const caption = el("span", "muted small");
  return {
    element: el("section", { class: "card chart", "aria-label": title }, el("div", "row apart", el("h2", {}, title), caption), holder),
    /** @param {Frame} next @param {uPlot.AlignedData} data @param {string} text */
    draw(next, data, text) {
      frame = next;
      show(caption, text);
      plot.setData(data);
      plot.setLegend({ idx: plot.cursor.idx ?? undefined });
    },
    close() {
      resizing.disconnect();
      plot.destroy();
    },
  };
}
