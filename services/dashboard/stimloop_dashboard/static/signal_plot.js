// Plots the last seconds of the exercise's signal, with each repetition marked.

import { createRedrawScheduler, drawLine, getCssVariable } from "./canvas.js";
import { formatDuration } from "./dom.js";
import { getVerdictStyle } from "./repetitions.js";

const MAX_WINDOW_S = 20;
const PIXELS_PER_S = 34;
const REDRAW_INTERVAL_MS = 100; // The plot scrolls under 4 px in that time, and the services may share this CPU.
const MAX_GAP_S = 0.5;
const MARGIN = { left: 44, right: 8, top: 26, bottom: 22 };

export class SignalPlot {
  #points = [];
  #getEvents;
  #redrawTimer = null;
  redraw;

  /** `getEvents` returns the session's events. */
  constructor(canvas, getEvents) {
    this.#getEvents = getEvents;
    this.redraw = createRedrawScheduler(canvas, (...args) => this.#draw(...args));
  }

  clear() {
    this.#points = [];
    this.redraw();
  }

  add(points) {
    const [latestTime] = points.at(-1);
    this.#points = [...this.#points, ...points].filter(([t]) => t > latestTime - MAX_WINDOW_S);
    this.#redrawTimer ??= setTimeout(() => {
      this.#redrawTimer = null;
      this.redraw();
    }, REDRAW_INTERVAL_MS);
  }

  #draw(context, width, height) {
    const windowS = Math.min(MAX_WINDOW_S, width / PIXELS_PER_S);
    const end = Math.max(windowS, this.#points.at(-1)?.[0] ?? 0);
    const points = this.#points.filter(([t]) => t >= end - windowS);
    const ticks = computeTicks(points.map(([, value]) => value).filter((value) => value !== null));
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const toX = (t) => MARGIN.left + Math.max(0, 1 - (end - t) / windowS) * (right - MARGIN.left);
    const toY = (v) =>
      bottom - ((v - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - MARGIN.top);

    context.font = `700 14px ${getCssVariable("font")}`;
    for (const { verdict, stimulation } of this.#getEvents()) {
      if (!verdict || verdict.end < end - windowS) continue;
      const { tone, symbol } = getVerdictStyle(verdict);
      const [from, to] = [toX(verdict.start), toX(verdict.end)];
      context.fillStyle = getCssVariable(`${tone}-wash`);
      context.fillRect(from + 1, 0, to - from - 2, bottom);
      context.fillStyle = getCssVariable(tone);
      const pulse = stimulation === "withheld" ? "" : " ▲";
      if (to - from > 20) context.fillText(symbol + pulse, (from + to) / 2, MARGIN.top / 2);
    }

    context.font = `12px ${getCssVariable("font")}`;
    context.fillStyle = getCssVariable("quiet");
    context.strokeStyle = getCssVariable("rule");
    context.lineWidth = 1;
    for (let t = Math.ceil((end - windowS) / 5) * 5; t <= end; t += 5) {
      if (toX(t) < right - 8) context.fillText(formatDuration(t), toX(t), bottom + 14);
    }
    context.textAlign = "right";
    for (const tick of ticks) {
      drawLine(context, [MARGIN.left, toY(tick)], [right, toY(tick)]);
      context.fillText(Number(tick.toPrecision(6)), MARGIN.left - 8, toY(tick));
    }

    context.strokeStyle = getCssVariable("accent");
    context.lineWidth = 2.5;
    context.beginPath();
    let previousTime = -Infinity;
    for (const [t, value] of points) {
      if (value !== null)
        context[t - previousTime > MAX_GAP_S ? "moveTo" : "lineTo"](toX(t), toY(value));
      previousTime = value === null ? -Infinity : t;
    }
    context.stroke();
  }
}

/** Returns round axis ticks that cover `values`. They span at least 0.5, to keep noise small. */
export function computeTicks(values) {
  const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 0];
  const padding = Math.max(0, 0.5 - (high - low)) / 2;
  const minStep = (high - low + 2 * padding) / 4;
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = [1, 2.5, 5, 10].map((factor) => factor * power).find((size) => size >= minStep);
  const [first, last] = [Math.floor((low - padding) / step), Math.ceil((high + padding) / step)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}
