import { shape } from "./svg.js";
import { tickLabel } from "./times.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} tone
 * @property {"area" | "line" | "limit"} shape areas are stacked
 * @property {(number | null)[]} values one for each step
 * @property {number[]} [calls] for a rate, the calls in each step; an undivided span has all of its own in its first
 *
 * @typedef {object} Chart
 * @property {string} unit
 * @property {number} start_ms
 * @property {number} end_ms
 * @property {number} step_ms
 * @property {[number, number][]} undivided the spans of several steps that are known only as a whole
 * @property {Series[]} series
 *
 * @typedef {[number, string]} Mark when the configuration changed, and how
 */

export const MARGIN = { left: 40, right: 4, top: 8, bottom: 20 };
const TICKS_MS = [30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400, 172_800].map((s) => s * 1000);
const HATCHES = new Map([["warn", 45], ["bad", -45]]);
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {Element} plot */
export function read(plot) {
  const group = plot.closest("[data-marks]");
  /** @type {Chart} */
  const chart = JSON.parse(plot.getAttribute("data-chart") ?? "");
  /** @type {Mark[]} */
  const marks = JSON.parse(group?.getAttribute("data-marks") ?? "[]");
  const steps = chart.series[0]?.values.length ?? 0;
  const span = Math.max(steps - 1, 1) * chart.step_ms;
  /** @param {number} ms */
  const x = (ms) => MARGIN.left + Math.min((ms - chart.start_ms) / span, 1) * (plot.clientWidth - MARGIN.left - MARGIN.right);
  return { chart, marks, steps, span, x, moment: group?.getAttribute("data-moment") };
}

/**
 * The span that one value of a chart describes, for a time in it.
 * @param {Chart} chart
 * @param {number} time the start of a step
 */
export function spanAt(chart, time) {
  const [start, end] = chart.undivided.find(([start, end]) => start <= time && time < end) ?? [time, time + chart.step_ms];
  return { start, end: Math.min(end, chart.end_ms), index: (start - chart.start_ms) / chart.step_ms };
}

/** @param {Element} plot */
export function draw(plot) {
  const { chart, marks, span, x, moment } = read(plot);
  const [width, height] = [plot.clientWidth, plot.clientHeight];
  const layers = stack(chart.series);
  const ticks = valueTicks(highestOf(layers), chart.unit === "sockets" ? 1 : 0.001);
  const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
  /** @param {number} value */
  const y = (value) => bottom - (value / Math.max(...ticks)) * (bottom - top);

  const svg = shape("svg", {});
  for (const [tone, angle] of HATCHES) {
    const tile = { id: `hatch-${tone}`, width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: `rotate(${angle})` };
    svg.append(shape("pattern", tile, shape("line", { class: "hatch", y2: 5 })));
  }
  for (const tick of ticks) {
    svg.append(shape("line", { class: "grid", x1: MARGIN.left, x2: width - MARGIN.right, y1: y(tick), y2: y(tick) }));
    svg.append(shape("text", { x: MARGIN.left - 6, y: y(tick) + 4, "text-anchor": "end" }, compact.format(tick)));
  }
  const tickMs = TICKS_MS.find((ms) => (ms / span) * width > 70) ?? span;
  const zone = new Date(chart.start_ms).getTimezoneOffset() * 60_000;
  for (let time = Math.ceil((chart.start_ms - zone) / tickMs) * tickMs + zone; x(time) < width - 26; time += tickMs) {
    svg.append(shape("text", { x: x(time), y: height - 4, "text-anchor": "middle" }, tickLabel(new Date(time), tickMs)));
  }
  for (const { series, tops, floors } of layers) {
    /** @type {(values: (number | null)[]) => (index: number) => string} */
    const point = (values) => (index) => `${x(chart.start_ms + index * chart.step_ms).toFixed(1)},${y(values[index] ?? 0).toFixed(1)}`;
    const outlines = runs(tops).map((run) => {
      const edge = `M${run.map(point(tops)).join("L")}`;
      // So that a lone value shows: an area gets some width, and a line of no length is a dot.
      return series.shape === "area" ? `${edge}h1L${run.toReversed().map(point(floors)).join("L")}Z` : `${edge}h0`;
    });
    svg.append(shape("path", { class: `${series.shape} ${series.tone}`, d: outlines.join("") }));
    if (series.shape === "area" && HATCHES.has(series.tone)) svg.append(shape("path", { fill: `url(#hatch-${series.tone})`, d: outlines.join("") }));
  }
  for (const [time] of marks) svg.append(shape("path", { class: "change", d: `M${x(time)},${bottom}V${top}l-3.5,-6h7l-3.5,6` }));
  if (moment) {
    const { start, end } = spanAt(chart, Number(moment));
    svg.append(shape("rect", { class: "moment", x: x(start), width: Math.max(x(end - chart.step_ms) - x(start), 0.1), y: top, height: bottom - top }));
  }
  plot.replaceChildren(svg);
}

/**
 * A limit far above the traffic is left off the top, or it would flatten everything.
 * @param {ReturnType<typeof stack>} layers
 */
function highestOf(layers) {
  /** @param {boolean} limits */
  const highest = (limits) => Math.max(0, ...layers.filter(({ series }) => (series.shape === "limit") === limits).flatMap(({ tops }) => tops.map((top) => top ?? 0)));
  const [traffic, limit] = [highest(false), highest(true)];
  return traffic > 0 && limit > 20 * traffic ? traffic : Math.max(traffic, limit);
}

/**
 * Each series with its upper and lower edge.
 * @param {Series[]} allSeries
 */
function stack(allSeries) {
  /** @type {number[]} */
  const level = [];
  return allSeries.map((series) => {
    const floors = series.values.map((_, index) => (series.shape === "area" ? (level[index] ?? 0) : 0));
    const tops = series.values.map((value, index) => (value === null ? null : value + (floors[index] ?? 0)));
    if (series.shape === "area") tops.forEach((top, index) => (level[index] = top ?? level[index] ?? 0));
    return { series, tops, floors };
  });
}

/**
 * The indexes of each unbroken stretch of values.
 * @param {(number | null)[]} values
 */
function runs(values) {
  /** @type {number[][]} */
  const found = [];
  values.forEach((value, index) => {
    if (value === null) return;
    if (index === 0 || values[index - 1] === null) found.push([]);
    found.at(-1)?.push(index);
  });
  return found;
}

/**
 * Round values from zero to just above `highest`.
 * @param {number} highest
 * @param {number} leastStep
 */
function valueTicks(highest, leastStep) {
  const rough = Math.max((highest || 1) / 4, leastStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  return Array.from({ length: Math.floor(highest / step) + 2 }, (_, index) => index * step);
}
