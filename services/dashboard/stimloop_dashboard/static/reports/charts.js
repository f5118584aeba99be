// Draws each figure as it scrolls into view. Plotly blocks the main thread, and so Stop, for longer
// than S7 allows. While a station may be armed it is neither loaded nor run, unless overridden.

import { getCssVariable } from "../canvas.js";
import { createElement, getById } from "../dom.js";

// After the first, Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLORS = [getCssVariable("accent"), "#d55e00", "#56b4e9", "#cc79a7", "#e69f00", "#009e73"];
const CONFIG = { displayModeBar: false, showSendToCloud: false, responsive: true };
const AXIS = {
  automargin: true,
  fixedrange: true,
  gridcolor: getCssVariable("rule"),
  zerolinecolor: getCssVariable("edge"),
};
const POLL_INTERVAL_MS = 1000;
const pendingPlots = new Set();
const overrideButton = createElement("button", { class: "small" }, "Draw them now");
const deferredNotice = createElement(
  "p",
  { class: "notice", role: "status" },
  "Charts wait while a station may be armed, since drawing can delay Stop. ",
  overrideButton,
);
let drawQueue = Promise.resolve();
let isOverridden = false;
let plotlyPromise;

async function areAllStationsDisarmed() {
  const stations = await fetch("/api/stations")
    .then((response) => response.json())
    .catch(() => null);
  return Array.isArray(stations) && stations.every(({ armed }) => armed === false);
}

async function waitUntilDrawingAllowed() {
  while (!isOverridden && !(await areAllStationsDisarmed())) {
    if (!deferredNotice.isConnected) getById("main").prepend(deferredNotice);
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
  deferredNotice.remove();
}

async function prepareToDraw() {
  await waitUntilDrawingAllowed();
  if (window.Plotly) return;
  await (plotlyPromise ??= new Promise((resolve) => {
    const script = createElement("script", { src: "/static/plotly.min.js" });
    script.onload = script.onerror = resolve;
    document.head.append(script);
  }));
  await waitUntilDrawingAllowed();
}

function drawPlot(plot) {
  if (!window.Plotly || !pendingPlots.delete(plot)) return;
  const { data, layout } = JSON.parse(plot.nextElementSibling.textContent);
  for (const trace of data) {
    const color =
      typeof trace.tone === "string"
        ? getCssVariable(trace.tone)
        : COLORS[trace.tone % COLORS.length];
    trace.marker = { ...trace.marker, color };
  }
  const themedLayout = {
    showlegend: false,
    font: { family: getCssVariable("font"), size: 12, color: getCssVariable("quiet") },
    margin: { l: 44, r: 12, t: 10, b: 30 },
    legend: { orientation: "h", traceorder: "normal", yanchor: "bottom", y: 1.02, x: 0 },
    ...layout,
    xaxis: { ...AXIS, ...layout.xaxis },
    yaxis: { ...AXIS, ...layout.yaxis },
  };
  Plotly.newPlot(plot, data, themedLayout, CONFIG);
}

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter(({ isIntersecting }) => isIntersecting)) {
      observer.unobserve(target);
      // One task per plot, so that key events are handled between plots.
      drawQueue = drawQueue.then(async () => {
        if (!pendingPlots.has(target)) return;
        await prepareToDraw();
        await new Promise((resolve) => setTimeout(resolve));
        drawPlot(target);
      });
    }
  },
  { rootMargin: "400px" },
);

function observePlots(root) {
  for (const plot of root.querySelectorAll(".plot")) {
    pendingPlots.add(plot);
    observer.observe(plot);
  }
}

export function replaceCharts(oldRoot, newRoot) {
  for (const plot of oldRoot.querySelectorAll(".plot")) {
    observer.unobserve(plot);
    if (!pendingPlots.delete(plot)) Plotly.purge(plot);
  }
  oldRoot.replaceWith(newRoot);
  observePlots(newRoot);
}

addEventListener("beforeprint", () => {
  for (const plot of document.querySelectorAll(".plot")) {
    if (plot.checkVisibility()) drawPlot(plot);
    // With a view box, the style sheet can scale a drawing to the paper.
    for (const svg of plot.querySelectorAll(".main-svg")) {
      svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
    }
  }
});
addEventListener("afterprint", () =>
  document.querySelectorAll(".main-svg").forEach((svg) => svg.removeAttribute("viewBox")),
);
document.querySelector("[data-print]")?.addEventListener("click", () => {
  isOverridden = true;
  prepareToDraw().then(() => print());
});
overrideButton.onclick = () => (isOverridden = true);
observePlots(document);
if (pendingPlots.size) drawQueue = prepareToDraw(); // Preload: the browser's Print command cannot await the script.
