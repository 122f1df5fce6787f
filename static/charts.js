// Keeps every chart drawn, with one cursor across all of them. A click picks a moment.

import { MARGIN, draw, read, spanAt } from "./chart.js";
import { shape } from "./svg.js";
import { localTime } from "./times.js";

const amount = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en");

/** @type {{ plot: Element, share: number } | undefined} the pointer, from 0 to 1 along a plot */
let pointed;
/** @type {string | undefined} the view of the moment under the pointer when its button went down */
let pressed;

const plots = () => document.querySelectorAll("[data-chart]");

export function drawCharts() {
  plots().forEach(draw);
  showCursor();
}

/** @param {Element} plot */
function stepAtPointer(plot) {
  const drawn = read(plot);
  const index = Math.round((pointed?.share ?? 0) * (drawn.steps - 1));
  return { ...drawn, time: drawn.chart.start_ms + index * drawn.chart.step_ms };
}

/** @param {{ start: number, end: number }} span */
function spanInWords({ start, end }) {
  const from = localTime(new Date(start));
  return end - start > 1000 ? `${from} to ${localTime(new Date(end))}` : from;
}

function showCursor() {
  document.querySelectorAll(".cursor, .readout").forEach((old) => old.remove());
  if (!pointed) return;
  for (const plot of plots()) {
    const { x, time } = stepAtPointer(plot);
    plot.querySelector("svg")?.append(shape("line", { class: "cursor", x1: x(time), x2: x(time), y1: MARGIN.top, y2: plot.clientHeight - MARGIN.bottom }));
  }
  const { chart, marks, x, time } = stepAtPointer(pointed.plot);
  const span = spanAt(chart, time);
  const values = chart.series.flatMap(({ name, values, calls }) => {
    const value = values[span.index];
    const count = span.end - span.start > 1000 ? calls?.[span.index] : undefined;
    const inAll = count ? `, ${whole.format(count)} in all` : "";
    return typeof value === "number" ? [`${name}: ${amount.format(value)} ${chart.unit}${inAll}`] : [];
  });
  const changes = marks.filter(([at]) => Math.abs(x(at) - x(time)) < 6).map(([, what]) => `▼ ${what}`);
  const readout = document.createElement("div");
  readout.className = `readout ${pointed.share > 0.5 ? "left" : "right"}`;
  [spanInWords(span), ...values, ...changes.slice(-3)].forEach((text, line) => {
    readout.appendChild(document.createElement(line === 0 ? "strong" : "span")).textContent = text;
  });
  pointed.plot.append(readout);
}

/** @param {MouseEvent} event */
function point({ target, clientX }) {
  const plot = target instanceof Element ? target.closest("[data-chart]") : null;
  if (!plot) return (pointed = undefined);
  const { left, width } = plot.getBoundingClientRect();
  const share = (clientX - left - MARGIN.left) / (width - MARGIN.left - MARGIN.right);
  pointed = { plot, share: Math.min(Math.max(share, 0), 1) };
}

/** The frozen view that lists the calls under the pointer, scrolled to that list. */
function viewAtPointer() {
  const frozen = pointed?.plot.closest("[data-frozen]")?.getAttribute("data-frozen");
  return pointed && frozen ? `${frozen}&moment=${stepAtPointer(pointed.plot).time}#picker` : undefined;
}

/** The slider's value is a Unix time, so it is shown, and read aloud, as the span that it picks. */
function describeSlider() {
  const [slider, output, plot] = ["#moment", "output[for=moment]", "[data-chart]"].map((css) => document.querySelector(css));
  if (!(slider instanceof HTMLInputElement) || !output || !plot) return;
  output.textContent = spanInWords(spanAt(read(plot).chart, slider.valueAsNumber));
  slider.setAttribute("aria-valuetext", output.textContent);
}

export function watchPointer() {
  addEventListener("resize", drawCharts);
  document.addEventListener("pointermove", (event) => {
    point(event);
    showCursor();
  });
  // A live chart moves on while the button is held, so the moment is the one that was pressed.
  document.addEventListener("pointerdown", (event) => {
    point(event);
    pressed = viewAtPointer();
  });
  document.addEventListener("click", (event) => {
    point(event);
    const view = pointed && (pressed ?? viewAtPointer());
    pressed = undefined;
    if (view) location.assign(view);
  });
  document.getElementById("moment")?.addEventListener("input", describeSlider);
  describeSlider();
}
